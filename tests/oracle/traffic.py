"""Seeded random traffic: late, resent, withdrawn, malformed, expiring and decaying.

It has masses and raw values, alone or several in a report, and its frames use each setting that
keeps state.

Times fall on a coarse grid, so that arrivals, expiries and decay checks often share an instant.
"""

import json
import random
from collections import defaultdict
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

from tests.oracle.values import random_value

START_MS = 1_700_000_000_000
"""Long past, so that a worker fires every timer as soon as it has read the input."""


def scores(*features, names=("idle", "running", "worn"), **settings):
    """A `scores` model, with a random shape for each of some features."""
    rng = random.Random(repr(settings))

    def shape():
        rows = {name: [rng.uniform(-2, 2) for _ in range(4)] for name in names}
        return {"at": [-0.5, 0.7, 2, 5], "scores": rows}

    return {"kind": "scores", **settings} | {feature: shape() for feature in features}


FRAMES = {
    "vehicle": {
        "hypotheses": ["car", "truck", "bus"],
        "ttl": 20,
        "dedupe_window": 6,
        "sources": {
            "cam-*": {"reliability": 0.8, "half_life": 4},
            "cam-2": {"half_life": 1.000003, "ttl": 8, "keep": 2},
            "radar": {"keep": 3, "ttl": 5},
            "votes": {"keep": "all", "reliability": 0.7, "ttl": 10},
            "muted": {"reliability": 0},
        },
    },
    "room": {
        "hypotheses": ["occupied", "empty"],
        "ttl": "never",
        "max_skew": 2,
        "conflict": {"measure": "conflict", "warn": 0.4, "limit": 0.8, "fallback": "abstain"},
        "decision": {"margin": 0.2},
        "sources": {"cam-1": {"half_life": 2}, "votes": {"keep": "all", "reliability": 0.5}},
    },
    "alert": {
        "hypotheses": ["benign", "scan", "worm", "théft", "insider"],
        "ttl": 3,
        "rule": "discounted",
        "decision": {"criterion": "interval_dominance", "hysteresis": 0.1},
        "sources": {"r*": {"keep": 2, "reliability": 0.95}, "cam-*": {"group": "cameras"}},
    },
    "valve": {
        "hypotheses": ["open", "shut", "stuck"],
        "ttl": 6,
        "conflict": {"fallback": "none"},
        "sources": {"[rvw]*": {"keep": "all", "ttl": 60}},  # undiscounted, so it can contradict
    },
    "lane": {
        "hypotheses": ["car", "truck", "bus"],
        "ttl": 40,
        "publish_mass": True,
        "decision": {"hysteresis": 0.3, "min_belief": 0.1},
        "sources": {
            "loop": {
                "stuck_after": 1,
                "model": {
                    "kind": "states",
                    "states": {
                        "on": {"car": 0.7, "bus": 0.1},
                        "off": "truck|bus",
                        "2": {"bus": 1},
                        "idle": "*",
                        "nan": {"truck": 0.2},
                    },
                },
            },
            "axles": {
                "keep": "all",
                "reliability": 0.5,
                "model": {
                    "kind": "bins",
                    "edges": [3, 4.5],
                    "masses": [{"car|bus": 0.6}, "truck|bus", {"truck": 1}],
                },
            },
            "height": {
                "stuck_after": 0.5,
                "keep": 2,
                "group": "lasers",
                "model": {"kind": "sigmoid", "threshold": 2.4, "scale": 0.2, "below": "car"},
            },
            "length": {
                "group": "lasers",
                "half_life": 30,
                "model": {
                    "kind": "gaussian",
                    "mean": {"car": 4.4, "truck": 10, "bus": 12},
                    "deviation": {"car": 0.6, "truck": 3, "bus": 1.5},
                },
            },
            "microphone": {
                "ttl": 10,
                "model": {
                    "kind": "confusion",
                    "matrix": {
                        "car": {"petrol": 80, "diesel": 15, "electric": 5},
                        "truck|bus": {"petrol": 0.05, "diesel": 0.95},
                    },
                },
            },
            "camera": {
                "stuck_after": 2,
                "group": "vision",
                "model": {"kind": "label", "labels": {"sedan": "car", "heavy": "truck|bus"}},
            },
            "network": {"group": "vision", "model": {"kind": "probabilities", "certainty": 0.9}},
            "scale": {"model": scores("reading", "mean", names=("car", "truck|bus"), window=9)},
            "operator": {"stuck_after": 0.25, "reliability": 0.9},
        },
    },
    "photo": {
        "hypotheses": ["duck", "goose", "swan"],
        "ttl": 30,
        "learn": True,
        "decision": {"hysteresis": 0.1},
        "sources": {
            "ann": {"model": "label", "stuck_after": 3},
            "bob": {"model": {"kind": "label", "confidence": 0.6}, "keep": 2, "group": "twins"},
            "eve": {"model": "probabilities", "half_life": 20, "group": "twins"},
            "neck": {
                "reliability": 0.8,
                "model": {
                    "kind": "sigmoid",
                    "threshold": 40,
                    "scale": 10,
                    "above": "goose|swan",
                    "below": "*",
                },
            },
            "crowd": {
                "keep": "all",
                "reliability": 0.3,
                "model": {"kind": "gaussian", "mean": {"duck": 1, "goose|swan": 5}, "deviation": 2},
            },
        },
    },
    "pump": {
        "hypotheses": ["idle", "running", "worn"],
        "ttl": 30,
        "conflict": {"veto": False, "fallback": "none"},
        "decision": {
            "prior": {"idle": 0.6, "running": 0.35, "worn": 0.05},
            "miss_cost": {"idle": 2, "worn": 7},
            "hysteresis": 0.2,
        },
        "sources": {
            "flow": {
                "range": [-1, 9],
                "healthy": {"mean": 3, "deviation": 2, "noise": 0.0173, "silent_after": 2},
                "model": scores(
                    "reading", "mean", "change", "rise", window=4, baseline=10, usual=[1, 2.5]
                ),
            },
            "switch": {
                "model": scores(
                    "reading", "mean", "change", window=3, holds=True, states=["off", "on"]
                )
            },
            "level": {
                "keep": 2,
                "range": [-2, 20],
                "health": "report",
                "healthy_across": {"mean": 3, "deviation": 2, "noise": 0.0173},
                "model": scores(
                    "reading", "rise", window=5, baseline=400, usual=[0.5, 3], holds=True
                ),
            },
            "inlet": {"ttl": 60, "range": [-9, 99], "model": scores("reading")},
            "outlet": {
                "ttl": 60,
                "range": [-9, 99],
                "reliability": 0.9,
                "model": scores("reading"),
            },
        },
        "joint": {
            "sources": ["outlet", "flow", "inlet"],
            "mean": {"idle": [1, 1, 1], "running": [3, 4, 2], "worn": [4, 2, 5]},
            "deviation": [1.5, 2, 1],
            "correlation": [[1, 0.3, 0.8], [0.3, 1, -0.1], [0.8, -0.1, 1]],
            "outlier": 3,
            "sharpness": 0.7,
        },
    },
}
SOURCES = ["cam-1", "cam-2", "radar", "votes", "muted", "walk-in", 17]
ODD_ENTITIES = [7, "7", " padded ", 'q"uo\\te\n', "é🚌", "x" * 256]

FAULTS = [
    {"frame": "weather"},
    {"entity": ""},
    {"entity": None},
    {"entity": "é" * 129},
    {"source": 1.5},
    {"source": True},
    {"time": "yesterday"},
    {"time": "2023-11-14T22:13:20"},
    {"time": 4_000_000_000},
    {"time": -1},
    {"mass": None},
    {"mass": [0.5]},
    {"mass": {"unicorn": 0.5}},
    {"mass": {"": 0.5}},
    {"mass": {"*": 0.5}},
    {"mass": {"*": 1.03}},
    {"mass": {"*": -1}},
    {"mass": {"*": "1"}},
    {"mass": {"*": float("nan")}},
]
GARBAGE = [b"", b"null", b"[]", b"{}", b"\xff\xfe", b'{"entity":"e0",', b"car"]


class Entry(NamedTuple):
    """An entry of the evidence stream."""

    id: str
    arrival_us: int
    data: bytes


def random_mass(rng, names):
    if rng.random() < 0.15:
        return {rng.choice(names): rng.choice([1, 0.9, 0.9, 0.5])}
    mass = {}
    left = 1000
    for _ in range(rng.randint(1, 4)):
        key = rng.choice(["|", " | "]).join(rng.sample(names, rng.choice([1, 1, 1, 2])))
        share = rng.randint(0, left)
        left -= share
        mass[rng.choice([key, key, key.upper()])] = share / 1000
    if rng.random() < 0.3:
        mass["*"] = max(0, left + rng.choice([0, 0, -15, 15])) / 1000
    return mass


def spell_time(rng, time_us):
    zone = timezone(timedelta(minutes=rng.choice([0, 330, -480])))
    moment = datetime.fromtimestamp(0, zone) + timedelta(microseconds=time_us)
    return rng.choice([time_us / 1e6, time_us / 1e6, time_us / 1000, moment.isoformat()])


def has_models(frame):
    return any("model" in table for table in frame.get("sources", {}).values())


def random_source(rng, frame):
    """A frame with sensor models gets reports from the sources that it names, and one more."""
    return rng.choice([*frame["sources"], "walk-in"] if has_models(frame) else SOURCES)


def random_evidence(rng, frame, source):
    """A report's `mass` or `value`."""
    names = frame["hypotheses"]
    table = frame.get("sources", {}).get(source, {})
    if rng.random() < 0.1:
        return rng.choice([{"mass": {}}, {"value": None}, {"value": "unavailable"}])
    if "model" not in table:
        return {"value": names[0]} if rng.random() < 0.01 else {"mass": random_mass(rng, names)}
    # A source with a model can send masses too. Under `stuck_after` it does not, since the docs
    # do not say when a mass and a value are the same reading.
    if "stuck_after" not in table and rng.random() < 0.1:
        return {"mass": random_mass(rng, names)}
    return {"value": random_value(rng, table["model"], names)}


def source_and_evidence(rng, frame, last_sent):
    """A report's `source`, and its `mass` or `value`.

    `last_sent` has each source's last evidence for this entity. One with `stuck_after` often
    repeats it.
    """
    source = random_source(rng, frame)
    can_stick = "stuck_after" in frame.get("sources", {}).get(source, {})
    repeats = can_stick and source in last_sent and rng.random() < 0.6
    if not repeats:
        last_sent[source] = random_evidence(rng, frame, source)
    return {"source": source} | last_sent[source]


def several_readings(rng, frame, last_sent):
    """A report's `values`, from some of a frame's sources. Any may be unusable."""
    values = {}
    for _ in range(rng.randint(1, 6)):
        single = source_and_evidence(rng, frame, last_sent)
        if "value" in single:
            values[str(single["source"])] = single["value"]
    return {"values": values}


def random_report(rng, frames, entities, arrival_us, last_sent, is_plain):
    frame = rng.choice([*frames, next(iter(frames))])
    entity = rng.choice(entities)
    report = {"frame": frame, "entity": entity}
    is_several = not is_plain and has_models(frames[frame]) and rng.random() < 0.3
    evidence = several_readings if is_several else source_and_evidence
    report |= evidence(rng, frames[frame], last_sent[frame, entity])
    if rng.random() < 0.7:
        late_ms = rng.choice([0, 0, 0, 250, 500, 1000, 3000, 5000, 12_000, -500, -2000])
        late_us = late_ms * 1000 + rng.choice([0, 0, 0, rng.randrange(1000)])
        report["time"] = spell_time(rng, arrival_us - late_us)
    if rng.random() < 0.5 and ("time" in report or not is_plain):
        report["id"] = f"r{rng.getrandbits(40)}"
        if not is_plain:
            report |= rng.choice([{}, {"id": "serial-51"}]) | rng.choice(
                [{}, {}, {"stamped": True}]
            )
    if rng.random() < 0.05:
        report["note"] = {"ignored": [1, None, "}"]}
    if rng.random() < 0.05:
        report |= rng.choice(FAULTS)
    return dict(rng.sample(list(report.items()), len(report)))


def traffic(seed, count, frames=FRAMES, entity_count=4, is_plain=False):
    """Stream entries, with ids that fix their arrival times.

    With `is_plain`, a report has one source, and its id is unique and comes with a time, and
    no source says that it is offline. All releases treat those alike.
    """
    rng = random.Random(seed)
    entities = [f"e{number}" for number in range(entity_count)] * 8 + ODD_ENTITIES
    entries = []
    last_sent = defaultdict(dict)
    arrival_ms = START_MS
    for number in range(count):
        arrival_ms += 25_000 if rng.random() < 0.004 else rng.choice([0, 0, 0, 0, 0, 250])
        if entries and rng.random() < 0.12:
            data = rng.choice(entries[-rng.choice([3, 30, 300]) :]).data
        elif rng.random() < 0.01:
            data = rng.choice(GARBAGE)
        else:
            report = random_report(rng, frames, entities, arrival_ms * 1000, last_sent, is_plain)
            if is_plain and report.get("value") == "unavailable":
                report["value"] = None
            data = json.dumps(report, ensure_ascii=rng.random() < 0.5).encode()
        entries.append(Entry(f"{arrival_ms}-{number}", arrival_ms * 1000, data))
    return entries

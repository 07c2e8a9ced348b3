"""Seeded random traffic: late, resent, withdrawn, malformed, expiring and decaying.

Times fall on a coarse grid, so that arrivals, expiries and looks often share an instant.
"""

import json
import random
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

START_MS = 1_700_000_000_000
"""Long past, so that a worker fires every timer as soon as it has read the input."""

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
        "sources": {"r*": {"keep": 2, "reliability": 0.95}},
    },
    "valve": {
        "hypotheses": ["open", "shut", "stuck"],
        "ttl": 6,
        "conflict": {"fallback": "none"},
        "sources": {"[rvw]*": {"keep": "all", "ttl": 60}},  # undiscounted, so it can contradict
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
    id: str
    arrival_us: int
    data: bytes


def random_mass(rng, names):
    if rng.random() < 0.15:
        return {rng.choice(names): rng.choice([1, 0.9, 0.9, 0.5])}
    mass, left = {}, 1000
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


def random_report(rng, frames, entities, arrival_us):
    frame = rng.choice([*frames, next(iter(frames))])
    report = {"frame": frame, "entity": rng.choice(entities), "source": rng.choice(SOURCES)}
    if rng.random() < 0.1:
        report |= rng.choice([{"mass": {}}, {"value": None}])
    else:
        report["mass"] = random_mass(rng, frames[frame]["hypotheses"])
    if rng.random() < 0.7:
        late_ms = rng.choice([0, 0, 0, 250, 500, 1000, 3000, 5000, 12_000, -500, -2000])
        late_us = late_ms * 1000 + rng.choice([0, 0, 0, rng.randrange(1000)])
        report["time"] = spell_time(rng, arrival_us - late_us)
    if rng.random() < 0.5:
        report["id"] = f"r{rng.getrandbits(40)}"
    if rng.random() < 0.05:
        report["note"] = {"ignored": [1, None, "}"]}
    if rng.random() < 0.05:
        report |= rng.choice(FAULTS)
    return dict(rng.sample(list(report.items()), len(report)))


def traffic(seed, count, frames=FRAMES, entity_count=4):
    """Stream entries, with ids that fix their arrival times."""
    rng = random.Random(seed)
    entities = [f"e{number}" for number in range(entity_count)] * 8 + ODD_ENTITIES
    entries, arrival_ms = [], START_MS
    for number in range(count):
        arrival_ms += 25_000 if rng.random() < 0.004 else rng.choice([0, 0, 0, 0, 0, 250])
        if entries and rng.random() < 0.12:
            data = rng.choice(entries[-rng.choice([3, 30, 300]) :]).data
        elif rng.random() < 0.01:
            data = rng.choice(GARBAGE)
        else:
            report = random_report(rng, frames, entities, arrival_ms * 1000)
            data = json.dumps(report, ensure_ascii=rng.random() < 0.5).encode()
        entries.append(Entry(f"{arrival_ms}-{number}", arrival_ms * 1000, data))
    return entries

"""Seeded random traffic in which sources fail and recover, in every way that health knows."""

import json
import random

from tests.oracle.traffic import START_MS

_SWITCH = {"kind": "states", "states": {"on": {"busy": 0.93}, "off": {"idle": 0.87}}}
_METER = {"kind": "sigmoid", "threshold": 5, "scale": 2.1, "above": "busy"}
_METERS = ["a", "b", "c", "d"]


def _limits(name):
    weights = {other: 0.31 for other in _METERS if other != name}
    limits = {"noise": 0.113, "above": 0.71, "below": 0.83, "weights": weights}
    runs = {"repeats": 7, "repeats_at": {"0": 3}, "steady": 41, "rests": [[0, 0], [30, 31]]}
    return {"mean": 5, "deviation": 1.7} | limits | runs


def _meters(key, **timing):
    meter = {"model": _METER, "range": [-20, 40]}
    return {name: meter | {key: _limits(name) | timing} for name in _METERS}


FRAMES = {
    "rooms": {
        "hypotheses": ["busy", "idle"],
        "ttl": 9000,
        "sources": {
            "a": {"model": _SWITCH, "keep": 2},
            "b": {"model": _METER, "range": [-20, 40], "group": "meters"},
            "c": {"model": _METER, "group": "meters", "health": "report"},
            "d": {"model": _SWITCH, "reliability": 0.95},
            "e": {"model": _SWITCH, "half_life": 30_000},
            "f": {"model": _SWITCH, "health": "off", "reliability": 0.5},
        },
    },
    "halls": {
        "hypotheses": ["busy", "idle"],
        "ttl": 200,
        "sources": {
            name: {"model": _SWITCH, "reliability": reliability}
            for name, reliability in zip("abcd", [0.9, 0.29, 1, 0.8], strict=True)
        },
    },
    "machines": {
        "hypotheses": ["busy", "idle"],
        "ttl": 50,
        "sources": _meters("healthy", interval=7, silent_after=45)
        | {"e": {"model": _SWITCH, "healthy": {"noise": 0.09, "repeats_at": {"on": 40}}}},
    },
    "tracks": {
        "hypotheses": ["busy", "idle"],
        "ttl": 50,
        "sources": {name: {"model": _SWITCH} for name in "abcd"},
    },
    "parts": {"hypotheses": ["busy", "idle"], "ttl": 50, "sources": _meters("healthy_across")},
}
_SECONDS_A_ROUND = {"rooms": 1500, "halls": 40, "machines": 10, "tracks": 5, "parts": 5}
FAULTS = ["stuck", "silent", "contrary", "absurd", "jitter", "noise", "offset", "offline"]


def _reading(rng, model, is_busy, fault, stuck_at):
    if fault == "offline":
        return "unavailable"
    if model is _SWITCH:
        is_wrong = fault in ("contrary", "offset") or rng.random() < (fault == "noise") / 2 + 0.01
        is_on = stuck_at > 5 if fault in ("stuck", "jitter") else is_busy != is_wrong
        return "on" if is_on else "off"
    level = (7 if is_busy != (fault == "contrary") else 3) + rng.gauss(0, 0.1)
    broken = {
        "stuck": stuck_at,
        "absurd": -127,
        "jitter": stuck_at + rng.gauss(0, 0.02),
        "noise": level + rng.gauss(0, 4),
        "offset": level + 12,
    }
    return round(broken.get(fault, level), 3)


def failing(frame, faults, rounds, seed=0):
    """Entries in which one source after another has one of the faults, for so many rounds each."""
    rng = random.Random(seed)
    sources = FRAMES[frame]["sources"]
    time_ms = START_MS
    entries = []
    for number in range(rounds * (len(faults) + 1)):
        if number % rounds == 0:
            fault = [None, *faults][number // rounds]
            broken, stuck_at = list(sources)[number // rounds % 4], rng.choice([2.5, 8.5])
        time_ms += round(_SECONDS_A_ROUND[frame] * 1000 * rng.uniform(0.97, 1.03))
        is_busy = number // 6 % 2 == 0
        values = {
            name: _reading(
                rng, table["model"], is_busy, fault if name == broken else None, stuck_at
            )
            for name, table in sources.items()
            if not (name == broken and fault == "silent") and rng.random() > 0.01
        }
        if rng.random() < 0.02:
            values[rng.choice(list(values))] = None if number % 2 else "unavailable"
        entity = f"e{number}" if frame in ("tracks", "parts") else "e"
        names = rng.sample(list(values), len(values))
        cut = rng.choice([0] * 7 + [2])
        for part in filter(None, [names[:cut], names[cut:]]):
            report = {"entity": entity, "time": time_ms / 1000}
            report["values"] = {name: values[name] for name in part}
            entries.append((len(entries), time_ms * 1000, json.dumps(report).encode()))
    return entries

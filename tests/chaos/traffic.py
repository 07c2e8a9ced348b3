"""The frames of a chaos run, and the random reports that it sends."""

import copy
import random
import re
from collections import defaultdict

from tests.oracle import traffic as oracle_traffic
from tests.oracle.mutes import random_mute
from workers.keys import shard_of

TTL_SECONDS = 8

FRAMES = {
    "track": {
        "hypotheses": ["car", "truck", "bus", "van", "bike"],
        "ttl": TTL_SECONDS,
        "sources": {
            "cam-*": {"reliability": 0.9, "half_life": 6},
            "radar": {"keep": 2, "ttl": 5},
            "votes": {"keep": "all", "reliability": 0.6},
        },
    },
    # These are sent to the wrong shard. Nothing in the frame depends on how long forwarding takes,
    # and a report that was delivered twice would change every later result.
    "poll": {
        "hypotheses": ["yes", "no"],
        "ttl": "never",
        "sources": {"*": {"keep": "all", "reliability": 0.1}},
    },
    # Its camera is wrong in spells, so each shard reaches a verdict across entities, and ends it.
    "junction": {
        "hypotheses": ["car", "bus"],
        "ttl": TTL_SECONDS,
        "sources": {"*": {"model": "label", "reliability": 0.9}},
    },
    # Every kind of sensor model, `stuck_after`, groups and hysteresis.
    "lane": oracle_traffic.FRAMES["lane"] | {"ttl": TTL_SECONDS},
    # `learn`: a report that was lost or learned from twice would change its shard's later results.
    "photo": oracle_traffic.FRAMES["photo"] | {"ttl": TTL_SECONDS},
}

TUNED = {f"tuned_{name}": FRAMES[name] for name in ("track", "lane", "photo")}
"""Copies that reloads change. The oracle knows nothing of reloads, so it checks the originals."""


def retuned(rng):
    """All the frames, with new reliabilities, thresholds and a new ttl in `TUNED`."""
    frames = copy.deepcopy(TUNED)
    for frame in frames.values():
        for source in rng.sample(list(frame["sources"].values()), 2):
            source["reliability"] = rng.randint(20, 99) / 100
        frame.setdefault("decision", {})["min_belief"] = rng.randint(5, 60) / 100
    frames["tuned_track"]["ttl"] = rng.randint(TTL_SECONDS // 2, TTL_SECONDS)
    return FRAMES | frames


def to_tuned(report):
    """Move every second entity to its frame's copy. The oracle's `track` and `lane` are odd."""
    if f"tuned_{report['frame']}" in TUNED and report["entity"][-1] in "02468":
        report["frame"] = f"tuned_{report['frame']}"


is_sampled = re.compile(
    rb'\{"frame":"(photo"|lane","entity":"\w*37"|\w+","entity":"\w*137")',
).match
"""Whether a report or a result, as JSON, is of an entity that the slow oracle checks too.

Those are one entity in a thousand, one in a hundred of `lane`, and all of `photo`, since under
`learn` each result depends on the other entities of its shard.
"""

_TRACK_SOURCES = ["cam-1", "cam-2", "radar", "votes", "gate"]
_POLLS = 2000
_SPELL_REPORTS = 10_000
_TURNOVER = {"photo": (2000, 10), "lane": (400, 100), "track": (15, 2000)}
"""The arguments of `Traffic._entity`."""


class Traffic:
    """Makes reports. Some are late, withdrawals or malformed, and some have no id."""

    def __init__(self, seed, shards):
        self._rng = random.Random(seed)
        self._shards = shards
        self._masses = [self._track_mass() for _ in range(1000)]
        self._last_sent = defaultdict(dict)

    def report(self, serial, now_seconds):
        """(The shard to send it to, the report). Its `frame` and `entity` come first."""
        rng = self._rng
        chance = rng.random()
        if chance < 0.05:
            report = self._poll() | {"serial": serial}
            return (shard_of(report["entity"], self._shards) + 1) % self._shards, report
        if chance < 0.06:
            report = self._sensed("photo", self._entity(serial, *_TURNOVER["photo"]))
        elif chance < 0.16:
            report = self._sensed("lane", self._entity(serial, *_TURNOVER["lane"]))
        elif chance < 0.22:
            report = self._junction(serial)
        else:
            report = self._track(self._entity(serial, *_TURNOVER["track"]))
        report["serial"] = serial
        if rng.random() < 0.75:
            late_seconds = 1 if rng.random() < 0.05 else 0
            report |= {"id": serial, "time": round(now_seconds - late_seconds, 6)}
        return shard_of(report["entity"], self._shards), report

    def mute(self, serial):
        """(The shards to send it to, a mute of a source for a current entity or for all)."""
        frame = self._rng.choice(["track", "lane", "photo", *TUNED])
        kind = frame.removeprefix("tuned_")
        sources = _TRACK_SOURCES if kind == "track" else list(FRAMES[kind]["sources"])
        entity = self._entity(serial, *_TURNOVER[kind])
        mute = random_mute(self._rng, sources, [entity], 2) | {"frame": frame}
        if mute["seconds"] is None:  # or all sources would soon be muted
            mute["seconds"] = 3
        shards = self._shards
        return [shard_of(entity, shards)] if mute["entity"] else range(shards), mute

    def _entity(self, serial, every, at_once):
        """One of the `at_once` current entities. The oldest is replaced after `every` reports."""
        return f"e{serial // every + self._rng.randrange(at_once)}"

    def _poll(self):
        entity = f"p{self._rng.randrange(_POLLS)}"
        mass = {self._rng.choice(["yes", "no"]): 0.5}
        return {"frame": "poll", "entity": entity, "source": "booth", "mass": mass}

    def _junction(self, serial):
        camera = "car" if serial // _SPELL_REPORTS % 2 else "bus"
        values = {"radar": "car", "lidar": "car", "scale": "car", "camera": camera}
        return {"frame": "junction", "entity": f"j{serial}x", "values": values}

    def _sensed(self, frame, entity):
        last_sent = self._last_sent[frame, entity]
        evidence = oracle_traffic.source_and_evidence
        if self._rng.random() < 0.2:
            evidence = oracle_traffic.several_readings
        fields = evidence(self._rng, FRAMES[frame], last_sent)
        return {"frame": frame, "entity": entity} | fields

    def _track(self, entity):
        chance = self._rng.random()
        if chance < 0.02:
            mass = {}
        elif chance < 0.022:
            mass = {"boat": 1}
        else:
            mass = self._rng.choice(self._masses)
        source = self._rng.choice(_TRACK_SOURCES)
        return {"frame": "track", "entity": entity, "source": source, "mass": mass}

    def _track_mass(self):
        names = FRAMES["track"]["hypotheses"]
        percent = self._rng.randint(5, 90)
        pair = "|".join(self._rng.sample(names, 2))
        return {self._rng.choice(names[:3]): percent / 100, pair: (100 - percent) // 2 / 100}

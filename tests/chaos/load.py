"""A producer that keeps a journal of what Redis really stored, and under which ids."""

import random
import time
from collections import defaultdict

import msgspec

from workers.keys import Keys, shard_of
from workers.storage.connection import FAILURES
from workers.storage.link import Link

CHUNK = 500
PATIENCE_SECONDS = 120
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
    # and a report that was delivered twice would move every later result.
    "poll": {
        "hypotheses": ["yes", "no"],
        "ttl": "never",
        "sources": {"*": {"keep": "all", "reliability": 0.1}},
    },
}
_SOURCES = ["cam-1", "cam-2", "radar", "votes", "gate"]
_POLLS = 2000

# The journal shares the evidence's slot and its script, so any history has both or neither.
_APPEND = """#!lua
local ids = {}
for at, data in ipairs(ARGV) do ids[at] = redis.call('XADD', KEYS[1], '*', 'data', data) end
redis.call('XADD', KEYS[2], '*', 'ids', table.concat(ids, ' '), 'data', table.concat(ARGV, '\\n'))
"""


class Producer:
    """Sends a chunk again until it is confirmed, so that faults also cause real resends."""

    def __init__(self, client, settings, seed):
        self._client, self._settings, self._random = client, settings, random.Random(seed)
        self._links = {}
        self._masses = [self._mass() for _ in range(1000)]
        self.sent = 0
        """Reports that Redis has confirmed. Each has its number in the field `serial`."""

    def send(self, count, pause_seconds):
        for start in range(0, count, CHUNK):
            size, by_shard = min(CHUNK, count - start), defaultdict(list)
            for serial in range(self.sent, self.sent + size):
                shard, report = self._report(serial)
                by_shard[shard].append(msgspec.json.encode(report))
            for shard, entries in by_shard.items():
                self._append(shard, entries)
            self.sent += size
            time.sleep(pause_seconds)

    def close(self):
        while self._links:
            self._links.popitem()[1].close()

    def _mass(self):
        names, share = FRAMES["track"]["hypotheses"], self._random.randint(5, 90)
        pair = "|".join(self._random.sample(names, 2))
        return {self._random.choice(names[:3]): share / 100, pair: (100 - share) // 2 / 100}

    def _report(self, serial):
        """About 15 reports an entity. Some are late, withdrawals, malformed, or have no id."""
        luck, draw, shards = (
            self._random.random(),
            self._random.getrandbits(30),
            self._settings.shards,
        )
        if luck < 0.05:
            entity, mass = f"p{draw % _POLLS}", {("yes", "no")[draw >> 20 & 1]: 0.5}
            report = {"frame": "poll", "entity": entity, "source": "booth", "mass": mass}
            return (shard_of(entity, shards) + 1) % shards, report | {"serial": serial}
        entity = f"t{serial // 15 + draw % 2000}"
        mass = {} if luck < 0.07 else {"boat": 1} if luck < 0.072 else self._masses[draw % 997]
        report = {
            "serial": serial,
            "frame": "track",
            "entity": entity,
            "source": _SOURCES[(draw >> 16) % 5],
            "mass": mass,
        }
        if draw >> 28:
            report["id"], report["time"] = serial, time.time() - (luck > 0.95)
        return shard_of(entity, shards), report

    def _append(self, shard, entries):
        keys = Keys(self._settings.namespace, shard)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                if shard not in self._links:
                    self._links[shard] = Link(self._client, keys.meta, self._settings.wait_replicas)
                link = self._links[shard]
                write = link.ask("EVAL", _APPEND, 2, keys.evidence, keys.named("journal"), *entries)
                return link.replicate(write)()
            except FAILURES:
                self.close()
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

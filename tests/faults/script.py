"""Traffic that is sent in parts, with faults between them, and then compared with the oracle."""

import json
from collections import defaultdict
from contextlib import suppress

from tests.oracle.compare import assert_same
from tests.oracle.stream import fold
from tests.oracle.traffic import FRAMES, traffic
from tests.support import wait_for, worker_thread
from tests.worker.helpers import load, rejects, report
from workers.daemon.drain import is_drained
from workers.keys import Keys, shard_of
from workers.shard.committer import Committer
from workers.storage.connection import FAILURES

TIMELESS = {
    "vehicle": {
        "hypotheses": FRAMES["vehicle"]["hypotheses"],
        "ttl": "never",
        "dedupe_window": "never",
        "sources": {"cam-*": {"keep": "all", "reliability": 0.3}, "radar": {"keep": 3}},
    }
}
"""No timers, so no result depends on how long a fault lasts."""


def home(entry, shards):
    """The shard of an entry's entity, or 0 if it has none."""
    with suppress(ValueError, TypeError, KeyError):
        return shard_of(str(json.loads(entry.data)["entity"]), shards)
    return 0


def load_routed(redis, namespace, entries, shards):
    by_shard = defaultdict(list)
    for entry in entries:
        by_shard[home(entry, shards)].append(entry)
    for shard, own in by_shard.items():
        load(redis, Keys(namespace, shard), own)


def wait_until_drained(redis, config, timers_until_ms=0):
    def drained():
        with suppress(*FAILURES):
            return is_drained(redis, config, timers_until_ms)

    wait_for(drained)


def drain_without_timers(redis, config, monkeypatch):
    """Process all input and run no timers, like a worker that stops before the next is due."""
    with monkeypatch.context() as patch:
        patch.setattr(Committer, "timers_are_due", False)
        with worker_thread(config):
            wait_until_drained(redis, config)


def assert_published(redis, namespace, shards, expected):
    """Assert that all shards together hold what the oracle expects, and lost nothing.

    An entity that has moved has results on two shards, so they are merged by their ids.
    """
    every = [Keys(namespace, shard) for shard in range(shards)]
    for stream in ("results", "changes"):
        entries = [entry for keys in every for entry in redis.xrange(keys.named(stream))]
        entries.sort(key=lambda entry: tuple(map(int, entry[0].split(b"-"))))
        results = [json.loads(fields[b"data"]) for _, fields in entries]
        assert_same(results, getattr(expected, stream))
    refused = [reject["id"] for keys in every for reject in rejects(redis, keys)]
    assert sorted(refused) == sorted(expected.rejected)
    frames = {frame for frame, _ in expected.results}
    stored = sum(redis.hlen(keys.states(frame)) for keys in every for frame in frames)
    assert stored == len(expected.stored)
    assert not any(int(redis.hget(keys.meta, "lost") or 0) for keys in every)


class Script:
    """Sends random traffic a part at a time, and checks the results of all that it sent."""

    def __init__(self, redis, config, seed=1, is_plain=False):
        self._redis, self._config = redis, config
        self._waiting = traffic(seed, 1500, TIMELESS, entity_count=40, is_plain=is_plain)
        self.sent = []

    def send(self, count=100, shards=None):
        """Send the next entries. Give `shards` to act as a producer that has the wrong count."""
        part, self._waiting = self._waiting[:count], self._waiting[count:]
        settings = self._config.redis
        pipeline = self._redis.pipeline(transaction=False)
        for entry in part:
            keys = Keys(settings.namespace, home(entry, shards or settings.shards))
            pipeline.xadd(keys.evidence, {"data": entry.data})
        for entry, entry_id in zip(part, pipeline.execute(), strict=True):
            arrival_us = int(entry_id.split(b"-")[0]) * 1000
            self.sent.append((entry_id.decode(), arrival_us, entry.data))

    def wait(self):
        wait_until_drained(self._redis, self._config)

    def check(self, widest=None):
        """After a reshard, `widest` is the largest count of shards that there has been."""
        self.wait()
        settings = self._config.redis
        expected = fold(TIMELESS, self.sent)
        assert_published(self._redis, settings.namespace, widest or settings.shards, expected)


def contents(redis, namespace):
    """Every key's value, except the keys that a worker writes even when it commits nothing."""
    ignored = (b"meta", b"lease", b"workers")
    return {
        key: redis.dump(key) for key in redis.keys(f"{namespace}:*") if not key.endswith(ignored)
    }


def lessons():
    """Reports from which `learn` finds that when "liar" says bus, the truth is car."""
    claims = [("car", "bus"), ("truck", "car"), ("bus", "truck")] * 40
    return [
        report(f"lesson-{number}", source, mass={lie if source == "liar" else truth: 0.7})
        for number, (truth, lie) in enumerate(claims)
        for source in ("a", "b", "liar")
    ]

"""Ids that are ahead of Redis's clock, and a clock that is set back."""

import json
import time

import pytest

from tests.chaos.audit import Matcher
from tests.chaos.fold import fold_shard
from tests.faults.servers import LIBFAKETIME, SteppedNode
from tests.support import drain, read_stream, send, wait_for, worker_thread
from tests.worker.helpers import every_shard, rejects, report
from workers.admin.reshard import reshard
from workers.client import Client
from workers.daemon.leases import Leases
from workers.wire import encode

HOUR = 3600
FRAMES = {
    "vehicle": {
        "hypotheses": ["car", "bus"],
        "ttl": "5m",
        "sources": {"brief": {"ttl": 0.3}, "cam": {"keep": "all"}},
    }
}
needs_libfaketime = pytest.mark.skipif(not LIBFAKETIME, reason="needs libfaketime")


class Journal:
    """Sends reports to shard 0, and checks what was published against an offline fold of them."""

    def __init__(self, redis, config):
        self._redis, self._config = redis, config
        self._keys = every_shard(config)[0]
        self._replies = []

    def send(self, *reports, id="*", field=b"data"):
        for data in (json.dumps(one).encode() for one in reports):
            entry_id = self._redis.xadd(self._keys.evidence, {field: data}, id=id)
            self._replies.append((entry_id, [field, data]))
        wait_for(lambda: not self._redis.xlen(self._keys.evidence))

    def assert_reproducible(self):
        fold = fold_shard(self._redis, self._keys, [self._config], self._replies)
        health = map(encode, fold.take_health())
        for key, offline in (self._keys.results, fold.results), (self._keys.health, health):
            matcher = Matcher()
            matcher.add("offline", offline)
            matcher.add("published", [fields[b"data"] for _, fields in self._redis.xrange(key)])
            matcher.assert_complete()


def an_hour_ahead():
    return f"{int(time.time() + HOUR) * 1000}-0"


def test_an_id_ahead_expires_nothing_and_is_logged_once(configure, redis, keys, caplog):
    config = configure(FRAMES)
    journal = Journal(redis, config)
    with worker_thread(config):
        journal.send(report("old"))
        assert not redis.exists(keys.arrivals)
        journal.send(report("ahead"), id=an_hour_ahead())
        journal.send(report("timed", time=time.time()), report("old", "brief"))
        wait_for(lambda: redis.xlen(keys.results) == 5)  # "brief" expires on time
        journal.send(report("old", "lidar"))
    results = read_stream(redis, keys.results)
    assert [result["sources"] for result in results] == [1, 1, 1, 2, 1, 2]
    assert max(result["time"] for result in results) <= time.time()
    assert not rejects(redis, keys)
    assert caplog.text.count("chose an id") == 1
    journal.assert_reproducible()


def test_ids_ahead_pass_through_forwarding_resharding_and_redriving(
    configure, redis, namespace, keys
):
    drain(configure(FRAMES))
    redis.xadd(keys.evidence, {"data": "?"}, id=an_hour_ahead())
    send(redis, namespace, *(report(number % 5, number) for number in range(30)))
    config = configure(FRAMES, shards=2)
    reshard(redis, config.redis, 2)
    for shard in every_shard(config):
        assert int(redis.xrevrange(shard.evidence)[0][0].split(b"-")[0]) < 1000 * time.time() + 9
    redis.xadd(keys.evidence, {"data": json.dumps(report(frame="later"))}, id=an_hour_ahead())
    send(redis, namespace, *(report(number % 5, number) for number in range(30, 60)))
    drain(config)
    config = configure(FRAMES | {"later": FRAMES["vehicle"]}, shards=2)
    with Client(config=config) as client:
        assert client.redrive(reason="unknown_frame") == 1
        drain(config)
        assert [reject.reason for reject in client.rejected()] == ["bad_json"]
        send(redis, namespace, report())
        wait_for(lambda: client.status()[0].lag_seconds > 0)
    results = [one for shard in every_shard(config) for one in read_stream(redis, shard.results)]
    assert max(result["time"] for result in results) <= time.time()
    assert sorted(result["sources"] for result in results) == sorted(
        [1, *range(1, 13)] + [*range(1, 13)] * 4
    )


@needs_libfaketime
def test_entities_follow_a_clock_that_is_set_back(configure, tmp_path, keys, caplog):
    with SteppedNode(tmp_path) as node:
        node.set_clock(HOUR)
        config = configure(FRAMES, url=node.url)
        journal = Journal(node.redis, config)
        with worker_thread(config):
            journal.send(report("held"), report("held", "cam", id=1), report("gone", "brief"))
            wait_for(lambda: node.redis.xlen(keys.results) == 4)
            node.set_clock(0)
            journal.send(report("held", mass={"bus": 0.99}, time=time.time()))
            journal.send(report("held", "cam", id=1), report("gone"), report("new", "brief"))
            wait_for(lambda: node.redis.xlen(keys.results) == 8)
        held, gone, _, expired = read_stream(node.redis, keys.results)[4:]
        assert (held["decision"], held["sources"], gone["sources"]) == ("bus", 2, 1)
        assert held["time"] < expired["time"] <= time.time()
        assert not rejects(node.redis, keys)
        assert caplog.text.count("clock was set back") == 1
        journal.assert_reproducible()
        with Client(config=config) as client:
            assert client.explain("gone", at=gone["cause"]).exact
            [note] = client.explain("held", at=held["time"]).notes
        assert "is ambiguous" in note


@needs_libfaketime
def test_a_mute_is_ended_at_a_time_before_its_start(configure, tmp_path, keys):
    with SteppedNode(tmp_path) as node:
        node.set_clock(HOUR)
        config = configure(FRAMES, url=node.url)
        journal = Journal(node.redis, config)
        with worker_thread(config):
            journal.send({"source": "cam", "entity": "a"}, field=b"mute")
            node.set_clock(0)
            journal.send({"source": "cam", "entity": "a", "seconds": 0}, field=b"mute")
        start, end = read_stream(node.redis, keys.health)
        assert (start["state"], end["state"]) == ("muted", "ok")
        assert end["time"] < start["time"]
        journal.assert_reproducible()
        with Client(config=config) as client:
            assert client.health() == []


@needs_libfaketime
def test_a_worker_that_died_as_the_clock_was_set_back_is_replaced(configure, tmp_path, namespace):
    with SteppedNode(tmp_path) as node:
        node.set_clock(HOUR)
        config = configure(url=node.url, shards=2)
        dead = Leases(node.redis, config.redis)
        dead.heartbeat()
        assert len(list(dead.claim(2, []))) == 2
        node.set_clock(0)
        with worker_thread(config) as worker:
            wait_for(lambda: len(worker.health().active) == 2, 30)

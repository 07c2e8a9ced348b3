"""`dsfusion reshard`."""

import itertools
import json
import threading
import time

import pytest
import redis as redis_py

from tests.faults.script import (
    TIMELESS,
    Script,
    assert_published,
    drain_without_timers,
    lessons,
    load_routed,
)
from tests.oracle.stream import fold
from tests.oracle.traffic import FRAMES, traffic
from tests.support import cli, drain, read_stream, send, wait_for, worker_thread
from tests.worker.helpers import VEHICLE, every_shard, report
from workers.admin import reshard as resharding
from workers.admin import staging
from workers.admin.reshard import reshard
from workers.client import Client
from workers.errors import ConfigError, UnavailableError
from workers.keys import Keys, shard_of
from workers.local.server import run_server
from workers.shard.forwarder import Forwarder
from workers.storage.link import Link


@pytest.mark.parametrize(("old", "new"), [(1, 4), (4, 1), (3, 5), (6, 4)])
def test_results_equal_those_with_no_reshard(configure, redis, namespace, monkeypatch, old, new):
    """What is learned, and verdicts across entities, do depend on the count of shards."""
    frames = {name: frame | {"learn": False} for name, frame in FRAMES.items()}
    frames["pump"]["health"] = "off"
    entries = traffic(old, 700, entity_count=20)
    load_routed(redis, namespace, entries[:400], old)
    drain_without_timers(redis, configure(frames, shards=old), monkeypatch)
    load_routed(redis, namespace, entries[400:550], old)
    load_routed(redis, namespace, entries[550:], 1)
    done = reshard(redis, configure(shards=old).redis, new)
    assert (done.old, done.unread) == (old, 300)
    drain(configure(frames, shards=new))
    assert_published(redis, namespace, max(old, new), fold(frames, entries))
    for keys in (Keys(namespace, shard) for shard in range(new, old)):
        assert not redis.xlen(keys.rejected)
        assert not redis.keys(keys.named("*:*"))


@pytest.mark.parametrize(("old", "new"), [(2, 3), (3, 2)])
def test_it_can_be_run_again_after_a_crash_at_any_point(
    configure, redis, namespace, monkeypatch, old, new
):
    """Each try is cut short one write later than the one before."""
    entries = traffic(7, 300, {"vehicle": FRAMES["vehicle"]}, entity_count=10)
    frames = {"vehicle": FRAMES["vehicle"]}
    load_routed(redis, namespace, entries[:150], old)
    drain_without_timers(redis, configure(frames, shards=old), monkeypatch)
    load_routed(redis, namespace, entries[150:], old)
    at_start = {key: redis.dump(key) for key in redis.keys(f"{namespace}:*")}
    settings, replicate, outcomes = configure(shards=old).redis, Link.replicate, set()
    for writes in itertools.count():
        redis.delete(*redis.keys(f"{namespace}:*"))
        for key, value in at_start.items():
            redis.restore(key, 0, value)
        left = iter(range(writes))

        def crash(link, write, left=left):
            if next(left, None) is None:
                raise redis_py.ConnectionError
            return replicate(link, write)

        with monkeypatch.context() as patch:
            patch.setattr(Link, "replicate", crash)
            try:
                reshard(redis, settings, new)
            except redis_py.ConnectionError:
                finished = False
            else:
                finished = True
        reshard(redis, settings, new)
        outcomes.add(_essence(redis, namespace, max(old, new)))
        if finished:
            break
    assert writes > 15
    assert len(outcomes) == 1
    drain(configure(frames, shards=new))
    assert_published(redis, namespace, max(old, new), fold(frames, entries))


def _essence(redis, namespace, shards):
    found = []
    for keys in (Keys(namespace, shard) for shard in range(shards)):
        timers = map(json.loads, redis.zrange(keys.timers("vehicle"), 0, -1))
        found += [
            sorted(redis.hgetall(keys.states("vehicle")).items()),
            sorted(redis.hgetall(keys.sources("vehicle")).items()),
            sorted({(due, entity) for due, entities in timers for entity in entities}),
            redis.xrange(keys.evidence),
            [fields for _, fields in redis.xrange(keys.rejected)],
            redis.hmget(keys.meta, "shards", "removed", "settled:vehicle"),
            redis.keys(keys.named("staged:*")),
        ]
    return repr(found)


def test_reports_that_were_being_forwarded_keep_their_order(
    configure, redis, namespace, keys, monkeypatch
):
    """Some are delivered but unread, some of those are still in the outbox, and some only there."""
    config = configure(TIMELESS, shards=2)
    script = Script(redis, config)
    redis.set(Keys(namespace, 1).lease, "nobody")
    with monkeypatch.context() as patch, worker_thread(config):
        script.send(shards=1)
        wait_for(lambda: not redis.xlen(keys.evidence) and not redis.xlen(keys.outbox))
        patch.setattr(Forwarder, "deliver", lambda _: None)
        script.send(shards=1)
        wait_for(lambda: not redis.xlen(keys.evidence))
    redis.delete(Keys(namespace, 1).lease)
    script.send(shards=1)
    assert redis.xlen(keys.outbox)
    assert redis.xlen(Keys(namespace, 1).evidence)
    reshard(redis, config.redis, 3)
    drain(configure(TIMELESS, shards=3))
    script.check(widest=3)


def test_a_producer_that_keeps_an_old_count_loses_nothing(configure, redis, namespace, monkeypatch):
    config = configure(TIMELESS, shards=5)
    script, swap = Script(redis, config), staging.swap
    script.send()
    drain(config)

    def send_then_swap(store, frames):
        script.send(20)
        swap(store, frames)

    monkeypatch.setattr(staging, "swap", send_then_swap)
    for shards in (2, 3, 6):
        script.send()
        reshard(redis, config.redis, shards)
        script.send()
        with worker_thread(configure(TIMELESS, shards=shards)):
            script.wait()
            wait_for(lambda: not redis.xlen(Keys(namespace, 5).evidence))
    script.check(widest=6)


def test_our_client_publishes_right_through_it_in_order(configure, redis, namespace, monkeypatch):
    monkeypatch.setattr("workers.client.core.REFRESH_SECONDS", 0)
    monkeypatch.setattr(resharding, "GRACE_SECONDS", 0.5)
    config, over, sent = configure(shards=3), threading.Event(), []
    drain(config)

    def produce():
        with Client(config=config) as client:
            while len(sent) < 100_000 and not over.wait(0.002):
                sent.extend(report(f"e{number}") for number in range(10))
                client.publish_many(sent[-10:])

    producer = threading.Thread(target=produce)
    producer.start()
    try:
        wait_for(lambda: sent)
        reshard(redis, config.redis, 2)
        time.sleep(0.05)
    finally:
        over.set()
        producer.join()
    drain(config := configure(shards=2))
    # One that came out of order would have been superseded, and have given no result.
    assert sum(redis.xlen(keys.results) for keys in every_shard(config)) == len(sent)


def test_every_shard_inherits_what_was_learned(configure, redis, namespace):
    frames = {"vehicle": VEHICLE["vehicle"] | {"learn": True}}
    send(redis, namespace, *lessons())
    drain(config := configure(frames, shards=2))
    with Client(config=config) as client:
        before = client.sources()
        reshard(redis, config.redis, 1)
        for old, new in zip(before, client.sources(), strict=True):
            assert (new.source, new.reports) == (old.source, 120)
            assert (new.trust, new.dissent) == pytest.approx((old.trust, old.dissent))
        reshard(redis, config.redis, 4)
        send(redis, namespace, *(report(f"n{n}", "liar", mass={"bus": 0.7}) for n in range(20)))
        drain(configure(frames, shards=4))
        assert sorted(one.reports for one in client.sources()) == [120, 120, 140]
        assert {client.get(f"n{number}").decision for number in range(20)} == {"car"}


def test_a_dropped_frame_moves_too(configure, redis, namespace):
    both = VEHICLE | {"old": VEHICLE["vehicle"]}
    send(redis, namespace, *(report(name, frame="old") for name in "abcd"))
    drain(configure(both))
    drain(configure())
    reshard(redis, configure().redis, 3)
    drain(config := configure(both, shards=3))
    with Client(config=config) as client:
        assert [client.get(name, "old").decision for name in "abcd"] == ["car"] * 4


def test_nobody_is_misled_while_it_is_unfinished(configure, redis, namespace, monkeypatch):
    send(redis, namespace, report("a"))
    drain(config := configure())
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(staging, "swap", lambda *_: 1 / 0)
        reshard(redis, config.redis, 2)
    for shards in (1, 2):
        with pytest.raises(ConfigError, match="reshard --shards 2` again"):
            drain(configure(shards=shards))
    with pytest.raises(ConfigError, match="from 1 to 2 is unfinished"):
        reshard(redis, config.redis, 3)
    with Client(config=config) as client:
        client.publish(report("a", "camera"))
        assert redis.xlen(Keys(namespace, shard_of("a", 2)).evidence) == 1
        with pytest.raises(UnavailableError, match="under way"):
            client.get("a")
        reshard(redis, config.redis, 2)
        drain(configure(shards=2))
        assert client.get("a").sources == 2


def test_a_second_run_stops_the_first(configure, redis, monkeypatch):
    config = configure(TIMELESS, shards=2)
    script, stage = Script(redis, config), staging.stage
    script.send()

    def overtake(*arguments):
        monkeypatch.setattr(staging, "stage", stage)
        reshard(redis, config.redis, 3)
        return stage(*arguments)

    monkeypatch.setattr(staging, "stage", overtake)
    with pytest.raises(UnavailableError, match="something else wrote"):
        reshard(redis, config.redis, 3)
    drain(configure(TIMELESS, shards=3))
    script.check(widest=3)


def test_the_command(config_file, redis, namespace):
    path = config_file()
    send(redis, namespace, *map(report, "abcd"))
    with worker_thread(path):
        wait_for(lambda: redis.xlen(Keys(namespace, 0).results) == 4)
        refused = cli("reshard", "--shards", 2, "--config", path)
    assert refused.exit_code == 2
    assert "workers are running" in refused.stderr

    done = cli("reshard", "--shards", 2, "--config", path)
    assert "went from 1 to 2 shards; entities moved: 3" in done.stdout
    assert "set `shards = 2`" in done.stdout
    assert "nothing to move" in cli("reshard", "--shards", 2, "--config", path).stdout
    with pytest.raises(ConfigError, match="the config says 1, but Redis holds 2"):
        drain(path)
    send(redis, namespace, report("a", "camera"))
    drain(config_file(shards=2))
    assert read_stream(redis, Keys(namespace, 1).results)[0]["sources"] == 2


def test_a_full_server_bad_entries_and_a_clock_that_is_behind(
    configure, node, namespace, keys, monkeypatch
):
    other, swap = Keys(namespace, 1), staging.swap
    node.redis.xadd(other.evidence, {"data": json.dumps(report("d"))}, id="2000-0")
    node.redis.xadd(other.evidence, {"no": "data"}, id="2000-1")
    node.redis.xadd(other.evidence, {"data": "?", "arrived": "9" * 20 + "-0"}, id="2000-2")

    def send_late_then_swap(store, frames):
        if store.keys == keys:
            node.redis.config_set("maxmemory", 0)
            node.redis.xadd(keys.evidence, {"data": json.dumps(report("a"))}, id="1000-0")
            node.redis.config_set("maxmemory", 1)
        swap(store, frames)

    monkeypatch.setattr(staging, "swap", send_late_then_swap)
    node.redis.config_set("maxmemory", 1)
    reshard(node.redis, configure(shards=2).redis, 1)
    drain(configure({"vehicle": VEHICLE["vehicle"] | {"ttl": "never"}}, url=node.url))
    results = read_stream(node.redis, keys.results)
    assert [(one["cause"], one["time"]) for one in results] == [("2000-0", 2), ("1000-0", 1)]
    assert node.redis.xlen(keys.rejected) == 2


def test_the_command_starts_the_server_that_up_would(config_file, tmp_path, namespace):
    with run_server(tmp_path / ".dsfusion") as server:
        path = config_file(url=server.url)
        with Client(config=path) as client:
            client.publish_many(map(report, "abcd"))
    assert "unread reports sorted: 4" in cli("reshard", "--shards", 2, "--config", path).stdout
    with run_server(tmp_path / ".dsfusion", port=server.port), Client(config=path) as client:
        assert [shard.backlog for shard in client.status()] == [1, 3]

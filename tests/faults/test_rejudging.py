"""A changed config judges the stored entities again, and publishes what changed, once."""

import json
import random
import threading
import time
from unittest.mock import ANY

from redis.exceptions import ConnectionError as RedisConnectionError

from tests.chaos.fold import fold_shard
from tests.faults.script import contents
from tests.oracle.compare import by_entity
from tests.support import drain, read_stream, send, wait_for, worker_thread
from tests.worker.helpers import every_shard, report
from workers.daemon.reloading import reload
from workers.keys import Keys, shard_of
from workers.shard import migration
from workers.storage.journal import read_record
from workers.storage.outage import Outage
from workers.storage.store import Store

THREE = ["car", "truck", "bus"]


def vehicle(hypotheses=THREE, ttl="1h", **radar):
    return {"vehicle": {"hypotheses": hypotheses, "ttl": ttl, "sources": {"radar": radar}}}


def switch_times(redis, keys):
    return [int(record[b"time"]) / 1000 for _, record in redis.xrange(keys.configs)]


def last_digest(redis, keys):
    return redis.xrevrange(keys.configs)[0][1][b"digest"].decode()


def test_a_restart_publishes_only_the_entities_that_change(configure, redis, namespace, keys):
    send(redis, namespace, report("a"), report("b", "camera"))
    drain(configure(vehicle()))
    for _ in range(2):
        drain(configure(vehicle(reliability=0)))
    for stream in (keys.results, keys.changes):
        (result,) = read_stream(redis, stream)[2:]
        assert (result["entity"], result["decision"], result["cause"]) == ("a", None, None)
        assert result["time"] == switch_times(redis, keys)[-1]


def test_a_decision_for_a_removed_hypothesis_is_taken_back(configure, redis, namespace, keys):
    send(redis, namespace, report(mass={"car|truck": 0.1}))
    drain(configure({"vehicle": vehicle()["vehicle"] | {"decision": {"prior": {"bus": 0.9}}}}))
    drain(configure(vehicle(["car", "truck"])))
    assert [one["decision"] for one in read_stream(redis, keys.changes)] == ["bus", None]


def test_what_decides_no_result_sweeps_nothing(configure, redis, namespace, keys, monkeypatch):
    """To a release with a new setting, a stored config is one that leaves a default out."""
    send(redis, namespace, report())
    drain(configure(vehicle()))
    before = contents(redis, namespace)
    ((last_id, _),) = redis.xrevrange(keys.journal, count=1)
    assert b"reliability" not in redis.hget(keys.meta, "frames")
    monkeypatch.setattr(migration, "_sweep", None)
    drain(configure(vehicle(reliability=1.0), batch_size=7))
    assert contents(redis, namespace) == before | {keys.journal.encode(): ANY}
    for _, fields in redis.xrange(keys.journal, b"(" + last_id):  # a start only begins an epoch
        record = read_record(fields[b"data"])
        assert (record.frames, record.changes, record.health) == ([], [], [])


def test_judging_again_does_not_pass_unread_reports(configure, redis, namespace):
    """The second report waits on another shard, and came before the first expired."""
    own, other = (Keys(namespace, (shard_of("e", 2) + step) % 2) for step in range(2))
    then_ms = int(time.time() - 60) * 1000
    redis.xadd(own.evidence, {"data": json.dumps(report())}, id=f"{then_ms}-0")
    drain(configure(vehicle(ttl="never"), shards=2))
    redis.xadd(other.evidence, {"data": json.dumps(report(source="b"))}, id=f"{then_ms + 5000}-0")
    drain(configure(vehicle(ttl=10, reliability=0.01), shards=2))
    results = read_stream(redis, own.results)
    assert [(one["time"] - then_ms / 1000, one["sources"]) for one in results] == [
        *((0, 1), (5, 1), (5, 2), (10, 1), (15, 0))
    ]


def test_every_result_follows_from_the_recorded_switches(configure, redis, namespace, monkeypatch):
    room = {"room": {"hypotheses": ["on", "off"], "ttl": 0.4}}
    configs = [
        configure(frames, shards=2, batch_size=20)
        for frames in [
            vehicle(ttl=0.3) | room,
            vehicle(ttl=5, reliability=0.02),
            vehicle(["van", *THREE[::-1]], ttl=0.2, keep=3) | room,
            vehicle(ttl=5, half_life=0.1) | room,
            vehicle(ttl=0.3, reliability=0.5) | room,
        ]
    ]
    rng, commit = random.Random(1), Store.commit

    def unreliable(store, writes, force=False):
        """Half of the commits that fail have been written."""
        if threading.current_thread().name.startswith("shard") and rng.random() < 0.1:
            if rng.random() < 0.5:
                commit(store, writes, force)()
            raise RedisConnectionError
        return commit(store, writes, force)

    def send_some():
        entity, source = f"e{rng.randrange(40)}", rng.choice(["radar", "radar", "camera"])
        frame, choices = rng.choice([("vehicle", THREE), ("room", ["on", "off"])])
        data = json.dumps(report(entity, source, frame=frame, mass={rng.choice(choices): 0.7}))
        keys = Keys(namespace, shard_of(entity, 2))
        sent[keys].append([redis.xadd(keys.evidence, {"data": data}), [b"data", data.encode()]])
        time.sleep(0.002)

    shards = every_shard(configs[0])
    sent = {keys: [] for keys in shards}
    monkeypatch.setattr(Store, "commit", unreliable)
    monkeypatch.setattr(Outage, "failed", lambda *_: 0)
    with worker_thread(configs[0]) as worker:
        wait_for(lambda: worker.joined)
        for config in configs:
            reload(redis, config, force=True)  # one drops a frame
            for _ in range(200):
                send_some()
        wait_for(lambda: all(last_digest(redis, one) == config.digest() for one in shards))
        wait_for(lambda: not any(redis.xlen(keys.evidence) for keys in shards))
        wait_for(lambda: not redis.keys(f"{namespace}:*:states:*"))
    for keys in shards:
        fold = fold_shard(redis, keys, configs, sent[keys])
        fold.wake(time.time() * 1000)
        results, changes = (list(map(json.loads, lines)) for lines in (fold.results, fold.changes))
        assert by_entity(read_stream(redis, keys.results)) == by_entity(results)
        assert by_entity(read_stream(redis, keys.changes)) == by_entity(changes)
        times = switch_times(redis, keys)
        assert any(one["time"] in times and not one["cause"] for one in changes)

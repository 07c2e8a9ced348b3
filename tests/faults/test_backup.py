"""A backup is the namespace at one moment, whatever happens while it is read."""

import json
import threading
from contextlib import ExitStack
from itertools import count
from types import SimpleNamespace

import pytest

from fusion.errors import FusionError
from tests.docs.pages import documented_rights
from tests.faults.script import (
    TIMELESS,
    Script,
    assert_published,
    drain_without_timers,
    load_routed,
)
from tests.faults.servers import Cluster, Node, Sentinel
from tests.oracle.stream import fold
from tests.oracle.traffic import FRAMES, traffic
from tests.support import cli, drain, send, wait_for, worker_thread, write_config
from tests.worker.helpers import report
from workers.admin.reshard import reshard
from workers.backup import restoring, saving
from workers.backup.file import BackupReader, BackupWriter
from workers.backup.saving import back_up
from workers.backup.shard import ShardSnapshot
from workers.config import load_config
from workers.daemon.leases import LiveWorker
from workers.errors import ConfigError, UnavailableError
from workers.keys import Keys
from workers.local.server import free_port
from workers.shard import forwarder
from workers.storage.connection import connect
from workers.storage.link import Link

TALLY = {"vehicle": {"hypotheses": ["car", "bus"], "ttl": "never"}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.backup"


@pytest.fixture(autouse=True)
def _small_pages(monkeypatch):
    monkeypatch.setattr("workers.backup.shard.MAX_PAGE_ITEMS", 7)


def elsewhere(config, **changes):
    changes = changes or {"namespace": f"{config.redis.namespace}:copy"}
    return config.model_copy(update={"redis": config.redis.model_copy(update=changes)})


def restore(redis, config, path):
    with path.open("rb") as file:
        restoring.restore(redis, config.redis, BackupReader(file))


def at_block(monkeypatch, number, action):
    """Do something once, when a backup has written some blocks."""
    add = BackupWriter.add
    written = []

    def add_and_act(self, block):
        add(self, block)
        written.append(block)
        if len(written) == number:
            action()

    monkeypatch.setattr(BackupWriter, "add", add_and_act)


def everything(redis, config):
    """Each key's value, by its name without the namespace."""

    def stream(key):
        info = redis.xinfo_stream(key)
        return redis.xrange(key), info["entries-added"], info["last-generated-id"]

    readers = {
        b"hash": lambda key: redis.hgetall(key) | {b"running": b""},
        b"zset": lambda key: set(redis.zrange(key, 0, -1, withscores=True)),
        b"list": lambda key: redis.lrange(key, 0, -1),
        b"set": redis.smembers,
        b"string": redis.get,
        b"stream": stream,
    }
    keys = redis.scan_iter(f"{config.redis.namespace}:{{*", count=1000)
    lasting = [key for key in keys if not key.endswith(b"workers")]
    return {key.partition(b"{")[2]: readers[redis.type(key)](key) for key in lasting}


@pytest.mark.parametrize(("shards", "block"), [(1, 1), (1, 90), (2, 30)])
def test_it_holds_the_moment_at_which_it_began(redis, configure, path, monkeypatch, shards, block):
    """The oracle has one shard, so two get only frames in which no entity affects another."""
    frames = FRAMES if shards == 1 else {name: FRAMES[name] for name in ("vehicle", "room")}
    config = configure(frames, batch_size=20, shards=shards)
    namespace = config.redis.namespace
    entries = traffic(block, 600, frames, entity_count=150, is_plain=True)
    load_routed(redis, namespace, entries[:300], shards)
    drain_without_timers(redis, config, monkeypatch)
    load_routed(redis, namespace, entries[300:], shards)
    before = everything(redis, config)
    at_block(monkeypatch, block, lambda: drain(config))
    assert back_up(redis, config.redis, path).unread == 300
    assert not redis.xlen(Keys(namespace, 0).evidence)

    restore(redis, copy := elsewhere(config), path)
    after = everything(redis, copy)
    for name in [name for name in after if b":timers:" in name]:
        assert after.pop(name) >= before.pop(name, set())
    assert after == before
    drain(copy)
    assert_published(redis, copy.redis.namespace, shards, fold(frames, entries))


@pytest.mark.parametrize("topology", [Sentinel, Cluster])
def test_under_load_each_forwarded_report_counts_once(topology, configure, tmp_path):
    """No report has an id or a time, so one that is delivered twice gives two results."""
    accepted = []
    stop = threading.Event()

    def produce():
        while not stop.wait(0.001):
            names = [f"e{len(accepted) + index}" for index in range(5)]
            send(redis, namespace, *map(report, names), shard=len(accepted) % 3)
            accepted.extend(names)

    with topology(tmp_path / "servers") as servers, connect(servers.url) as redis:
        config = configure(TALLY, batch_size=5, shards=3, url=servers.url)
        namespace = config.redis.namespace
        producer = threading.Thread(target=produce)
        before = []
        with worker_thread(config):
            wait_for(lambda: all(redis.hget(Keys(namespace, n).meta, "running") for n in range(3)))
            producer.start()
            try:
                for number in range(2):
                    wait_for(lambda: len(accepted) > 30 * (len(before) + 1))
                    before.append(set(accepted))
                    back_up(redis, config.redis, tmp_path / str(number))
            finally:
                stop.set()
                producer.join()
        for number, required in enumerate(before):
            copy = elsewhere(config, namespace=f"copy{number}")
            restore(redis, copy, tmp_path / str(number))
            drain(copy)
            every = [Keys(copy.redis.namespace, shard) for shard in range(3)]
            results = [
                fields[b"data"] for keys in every for _, fields in redis.xrange(keys.results)
            ]
            counted = [json.loads(result)["entity"] for result in results]
            assert len(counted) == len(set(counted))
            assert required <= set(counted)
            assert sum(redis.hlen(keys.states("vehicle")) for keys in every) == len(counted)
            assert not any(int(redis.hget(keys.meta, "lost") or 0) for keys in every)


def test_no_report_moves_between_the_cuts_of_two_shards(redis, configure, path, monkeypatch):
    config = configure(TALLY, shards=2)
    namespace = config.redis.namespace
    drain(config)
    send(redis, namespace, *(report(f"e{number}") for number in range(20)))
    redis.xadd(Keys(namespace, 0).outbox, {"data": ""}, maxlen=0, approximate=False)
    step = ShardSnapshot.step
    with ExitStack() as running:

        def work_between_cuts(self, name, *arguments, **options):
            if (name, self.keys.shard) == ("cut", 1) and not workers:
                workers.append(running.enter_context(worker_thread(config)))
                wait_for(lambda: waits)
            return step(self, name, *arguments, **options)

        workers, waits = [], []
        monkeypatch.setattr(ShardSnapshot, "step", work_between_cuts)
        monkeypatch.setattr(forwarder, "time", SimpleNamespace(sleep=waits.append))
        back_up(redis, config.redis, path)
    restore(redis, copy := elsewhere(config), path)
    drain(copy)
    assert sum(redis.xlen(Keys(copy.redis.namespace, n).results) for n in range(2)) == 20


@pytest.mark.parametrize("block", [1, 12])
def test_reports_sent_to_a_retired_shard_count_once(redis, configure, path, monkeypatch, block):
    wide, config = configure(TALLY, shards=2), configure(TALLY)
    drain(wide)
    reshard(redis, wide.redis, 1)
    send(redis, config.redis.namespace, *(report(f"e{number}") for number in range(30)), shard=1)
    at_block(monkeypatch, block, lambda: drain(config))
    monkeypatch.setattr("workers.backup.shard.MAX_PAGE_ITEMS", 4)
    back_up(redis, config.redis, path)
    restore(redis, copy := elsewhere(config), path)
    drain(copy)
    assert redis.xlen(Keys(copy.redis.namespace, 0).results) == 30


def test_every_key_but_leases_goes_to_another_kind_of_server(
    redis, configure, keys, path, tmp_path
):
    config = configure(TIMELESS)
    Script(redis, config).send(60)
    drain(config)
    redis.set(keys.named("later:position"), b"\xff\0")
    redis.rpush(keys.named("later:list"), "b", "a")
    redis.sadd(keys.named("later:set"), "a")
    redis.zadd(keys.named("later:scores"), {"a": 0.1, "b": float("inf")})
    before = everything(redis, config)
    redis.set(keys.lease, "a worker", px=50_000)
    redis.set(f"{keys.namespace}:other:{{0}}:meta", "of another namespace")
    back_up(redis, config.redis, path)
    assert not redis.exists(keys.undo)
    with Node(tmp_path / "server", build="redis7") as node:
        restore(node.redis, config, path)
        assert everything(node.redis, config) == before
        assert node.redis.dbsize() == len(before)


def test_a_consumer_group_gets_again_what_it_had_not_acknowledged(redis, configure, keys, path):
    config = configure()
    ids = [redis.xadd(keys.changes, {"data": number}) for number in range(5)]
    redis.xgroup_create(keys.health, "waiting", mkstream=True)
    for group, acknowledged in (("done", 3), ("busy", 1)):
        redis.xgroup_create(keys.changes, group, "0")
        redis.xreadgroup(group, "one", {keys.changes: ">"}, 3)
        redis.xack(keys.changes, group, *ids[:acknowledged])
    back_up(redis, config.redis, path)
    restore(redis, copy := elsewhere(config), path)
    copied = Keys(copy.redis.namespace, 0)
    assert redis.xreadgroup("waiting", "one", {copied.health: ">"}) == []
    for group, expected in (("done", ids[3:]), ("busy", ids[1:])):
        ((_, entries),) = redis.xreadgroup(group, "one", {copied.changes: ">"})
        assert [entry_id for entry_id, _ in entries] == expected


def test_a_stream_that_is_trimmed_meanwhile_has_no_hole(redis, configure, keys, path, monkeypatch):
    config = configure()
    ids = [redis.xadd(keys.changes, {"data": number}) for number in range(30)]
    at_block(monkeypatch, 1, lambda: redis.xtrim(keys.changes, 10, approximate=False))
    back_up(redis, config.redis, path)
    restore(redis, copy := elsewhere(config), path)
    entries, added, _ = everything(redis, copy)[b"0}:changes"]
    assert ([entry_id for entry_id, _ in entries], added) == (ids[20:], 30)


@pytest.mark.parametrize("fault", ["snapshot", "redrive", "old worker", "reshard", "disk"])
def test_a_backup_that_fails_keeps_the_last_one(redis, configure, keys, path, monkeypatch, fault):
    config = configure()
    send(redis, keys.namespace, report(), b"bad")
    drain(config)
    back_up(redis, config.redis, path)
    kept = path.read_bytes()

    def fill_the_disk():
        raise OSError(28, "No space left on device")

    def commit_as_the_last_release():
        redis.hset(keys.meta, "commit", "another")
        monkeypatch.setattr(saving, "live_workers", lambda *_: [LiveWorker("old", False, [])])

    action, message = {
        "snapshot": (lambda: redis.delete(keys.undo), "snapshot in Redis is gone"),
        "redrive": (lambda: redis.xdel(keys.rejected, redis.xrange(keys.rejected)[0][0]), "again"),
        "old worker": (commit_as_the_last_release, "release 0.1.0"),
        "reshard": (lambda: reshard(redis, config.redis, 2), "shard count changed"),
        "disk": (fill_the_disk, "No space left"),
    }[fault]
    at_block(monkeypatch, 1, action)
    with pytest.raises(FusionError, match=message):
        back_up(redis, config.redis, path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == kept
    assert not redis.exists(keys.undo)


def test_a_damaged_file_restores_nothing(redis, config_file, keys, path):
    config = config_file()
    assert cli("backup", path, "-c", config).exit_code == 1
    send(redis, keys.namespace, report())
    assert "is not a backup" in cli("backup", config, "-c", config).stderr
    assert "unread reports: 1" in cli("backup", path, "-c", config).stdout
    refused = cli("restore", path, "-c", config)
    assert (refused.exit_code, "already holds data" in refused.stderr) == (2, True)
    redis.delete(keys.evidence)
    whole = path.read_bytes()
    for at in range(0, len(whole), 13):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            refused = cli("restore", path, "-c", config)
            assert (refused.exit_code, refused.stderr[:12]) == (2, "error: FILE:")
    assert not redis.keys(f"{keys.namespace}:*")


@pytest.mark.parametrize(("step", "call"), [("ask", 20), ("run", 2), ("run", 3), ("run", 4)])
def test_a_restore_that_is_cut_short_is_redone(redis, configure, path, monkeypatch, step, call):
    config = configure(TIMELESS, shards=2)
    script = Script(redis, config)
    script.send(50)
    drain(config)
    script.send(50)
    back_up(redis, config.redis, path)
    copy = elsewhere(config)
    calls = count(1)
    real = getattr(Link, step)

    def interrupt(*arguments):
        if next(calls) == call:
            raise KeyboardInterrupt
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Link, step, interrupt)
        with pytest.raises(KeyboardInterrupt):
            restore(redis, copy, path)
    with pytest.raises(ConfigError, match="a restore is under way"):
        drain(copy)
    with pytest.raises(UnavailableError, match="a restore is under way"):
        reshard(redis, copy.redis, 3)
    script._config = copy
    script.send(50)  # producers have come back early
    restore(redis, copy, path)
    drain(copy)
    script.check()
    assert not redis.keys(f"{copy.redis.namespace}:*restoring*")


def test_it_works_on_the_data_folder_of_up_and_holds_no_password(tmp_path, path):
    config = write_config(tmp_path / "dsfusion.toml", url=f"redis://127.0.0.1:{free_port()}")
    with Node(tmp_path / "server") as node:
        node.ask(
            "ACL",
            "SETUSER",
            "saver",
            "on",
            ">swordfish",
            "~fusion:*",
            *documented_rights("worker", "`backup`"),
        )
        url = node.url.replace("//", "//saver:swordfish@")
        send(node.redis, "fusion", report())
        drain(elsewhere(load_config(config), url=url))
        assert cli("backup", path, "-c", config, "--redis-url", url).exit_code == 0
        node.redis.flushall()
        assert cli("restore", path, "-c", config, "--redis-url", url).exit_code == 0
    with path.open("rb") as file:
        assert "swordfish" not in repr(list(BackupReader(file).changes()))
    assert "for `dsfusion up`" in cli("restore", path, "-c", config).stdout
    assert "entities: 1;" in cli("backup", path, "-c", config).stdout

"""One server that restarts, fills up, loses replies or is written to by others."""

import pytest

from tests.faults.script import TIMELESS, Script, contents
from tests.faults.servers import Node
from tests.support import drain, read_stream, send, wait_for, worker_thread
from tests.worker.helpers import report
from workers.client import Client
from workers.errors import UnavailableError
from workers.keys import Keys
from workers.storage.connection import connect


def problems(worker):
    return " ".join(worker.health().problems)


def test_a_restart_with_the_aof_is_logged_and_waited_out(configure, tmp_path, build, caplog):
    with Node(tmp_path, "--appendonly", "yes", "--appendfsync", "no", build=build) as node:
        config = configure(TIMELESS, batch_size=7, url=node.url)
        script = Script(node.redis, config)
        with worker_thread(config) as worker:
            script.send()
            script.wait()
            script.send(300)
            node.kill()
            wait_for(lambda: "cannot be reached" in problems(worker))
            node.start()
            script.send()
            script.check()
            wait_for(lambda: not problems(worker))
    assert "Redis failed; trying again" in caplog.text


def test_nothing_stale_is_written_to_a_server_that_came_back_empty(configure, node):
    config = configure(TIMELESS, url=node.url)
    with worker_thread(config):
        before = Script(node.redis, config, seed=1)
        before.send()
        before.wait()
        node.restart()
        after = Script(node.redis, config, seed=2)  # about the same entities
        after.send()
        after.check()


def test_nothing_stale_is_written_after_a_flush_that_breaks_no_connection(
    configure, redis, namespace
):
    config = configure(TIMELESS)
    with worker_thread(config):
        for seed in (1, 2):
            redis.delete("none", *redis.keys(f"{namespace}:*"))
            script = Script(redis, config, seed)
            script.send()
            script.check()


def test_a_full_server_drains_its_backlog_and_tells_producers(configure, node):
    config = configure(TIMELESS, url=node.url, shards=2)
    script = Script(node.redis, config)
    script.send(300, shards=1)
    node.redis.config_set("maxmemory", 1)
    with Client(config=config) as client, pytest.raises(UnavailableError, match="is full"):
        client.publish(report())
    drain(config)
    script.check()


@pytest.mark.parametrize("bait", [b"cursor", b"delivered:", b"XREAD", b"$0\r\n\r\n$5\r\nXTRIM"])
def test_a_dropped_reply_changes_no_result(configure, redis, proxy, bait):
    """To a commit, a delivery, a read, and the trim of an outbox: a commit that starts with it."""
    config = configure(TIMELESS, batch_size=20, url=proxy.url, shards=2)
    script = Script(redis, config)
    script.send(300, shards=1)
    proxy.drop_reply_to(bait)
    with worker_thread(config):
        wait_for(proxy.dropped.is_set)
        script.check()


def test_a_publish_whose_reply_is_dropped_counts_once(configure, redis, proxy, keys):
    config = configure(TIMELESS, url=proxy.url)
    with Client(config=config) as client:
        proxy.drop_reply_to(b"XADD")
        assert client.publish_many([report(source="cam-1")] * 3).accepted == 3
    assert redis.xlen(keys.evidence) == 6
    drain(config)
    beliefs = [result["belief"]["car"] for result in read_stream(redis, keys.results)]
    assert beliefs == pytest.approx([1 - (1 - 0.8 * 0.3) ** count for count in (1, 2, 3)])


@pytest.mark.parametrize("removal", ["trim", "one entry"])
def test_unread_input_that_another_removed_is_counted(configure, node, namespace, caplog, removal):
    config, keys = configure(url=node.url), Keys(namespace, 0)
    send(node.redis, namespace, report("first"))
    drain(config)
    ids = send(node.redis, namespace, *(report(f"e{number}") for number in range(5)))
    if removal == "trim":
        lost = node.redis.xtrim(keys.evidence, maxlen=2, approximate=False)
    else:
        lost = node.redis.xdel(keys.evidence, ids[2])
    drain(config)
    drain(config)
    assert int(node.redis.hget(keys.meta, "lost")) == lost
    assert node.redis.xlen(keys.results) == 6 - lost
    (record,) = (one for one in caplog.records if "removed unread input" in one.message)
    assert record.entries == lost


def test_a_deleted_evidence_stream_is_logged_and_a_new_one_is_read(
    configure, redis, namespace, keys, caplog
):
    with worker_thread(configure()):
        send(redis, namespace, report("a"), report("b"))
        wait_for(lambda: redis.xlen(keys.results) == 2)
        redis.delete(keys.evidence)
        redis.xadd(keys.evidence, {"data": '{"entity":"c","source":"s","mass":{}}'}, id="1-1")
        wait_for(lambda: "c" in [one["entity"] for one in read_stream(redis, keys.results)])
    assert "the evidence stream was deleted" in caplog.text


KEYS = "results changes rejected outbox states:vehicle timers:vehicle sources:vehicle meta"


@pytest.mark.parametrize("name", [*KEYS.split(), "evidence", "lease", "workers"])
def test_a_wrong_type_at_a_key_is_reported_and_no_commit_is_partial(
    configure, redis, namespace, keys, name
):
    frames = {"vehicle": {"hypotheses": ["car", "bus"], "ttl": "1h", "learn": True}}
    config, key = configure(frames, shards=2), keys.named(name)
    with worker_thread(config) as worker:
        wait_for(lambda: len(worker.health().active) == 2)
        atomic = redis.pipeline().delete(key).rpush(key, "foreign")
        entries = [b'{"entity":"%b","source":"s","mass":{"car":1}}' % one for one in (b"d", b"a")]
        for entry in [*entries, b"malformed"] if name != "evidence" else ():
            atomic.xadd(keys.evidence, {"data": entry})
        atomic.execute()
        before = contents(redis, namespace)
        wait_for(lambda: "something else at one of our keys" in problems(worker))
        assert worker.health().redis_errors
        if name not in ("lease", "workers"):  # correctness never depends on these two
            assert contents(redis, namespace) == before
        redis.delete(key)
        if name == "evidence":
            send(redis, namespace, *entries, b"malformed")
        streams = [keys.results, keys.changes, keys.rejected, Keys(namespace, 1).results]
        wait_for(lambda: all(map(redis.xlen, streams)))
    assert list(map(redis.xlen, streams)) == [1, 1, 1, 1]


def test_a_shard_goes_on_while_it_cannot_forward(configure, redis, namespace, keys, caplog):
    config = configure(TIMELESS, shards=2)
    script, elsewhere = Script(redis, config), Keys(namespace, 1).evidence
    redis.set(elsewhere, "foreign")
    with worker_thread(config):
        for _ in range(2):
            script.send(shards=1)
            wait_for(lambda: not redis.xlen(keys.evidence))
        assert redis.xlen(keys.outbox)
        redis.delete(elsewhere)
        script.check()
    assert caplog.text.count("cannot forward reports") == 1


@pytest.mark.parametrize("right", ["xadd", "xtrim", "hset", "zadd"])
def test_a_right_that_is_taken_away_is_reported_and_no_commit_is_partial(
    configure, tmp_path, namespace, keys, right
):
    user = ("--user", "worker", "on", ">secret", "~*", "+@all")
    with Node(tmp_path, *user, build="redis7") as node:
        url = node.url.replace("//", "//worker:secret@")
        with worker_thread(configure(url=url)) as worker, connect(node.url) as admin:
            wait_for(lambda: worker.health().active)
            wait_for(lambda: admin.hexists(keys.meta, "running"))
            before = contents(admin, namespace)
            node.ask("ACL", "SETUSER", "worker", f"-{right}")
            send(admin, namespace, report())
            wait_for(lambda: "denied a command" in problems(worker))
            after = contents(admin, namespace)
            assert after.pop(keys.evidence.encode()) and after == before
            node.ask("ACL", "SETUSER", "worker", f"+{right}")
            wait_for(lambda: not admin.xlen(keys.evidence))
            assert admin.xlen(keys.results) == 1

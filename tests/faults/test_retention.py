"""The output streams are bounded in bytes, and leave Redis room for reports."""

from contextlib import suppress

import pytest
from redis import OutOfMemoryError

from tests.docs.pages import documented_rights
from tests.faults.servers import Node
from tests.support import cli, drain, send, wait_for, worker_thread
from tests.worker.helpers import every_shard, report
from workers.client import Client
from workers.daemon.reloading import reload
from workers.errors import UnavailableError
from workers.shard import loop
from workers.shard.output_limit import OutputLimit
from workers.storage.connection import connect
from workers.storage.link import Link

MB = 1 << 20
WIDE = {"f": {"hypotheses": ["car", *(f"hypothesis-{at}" for at in range(63))], "ttl": "1h"}}
"""Its results have 5 KB."""


@pytest.fixture(params=["+info", "-info"])
def small(request, tmp_path, monkeypatch):
    """A server of 20 MB, whose `url` is for a user with the least rights."""
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0.02)
    monkeypatch.setattr(loop, "WAIT_MS", 20)
    user = ("worker", "on", ">secret", "~*", *documented_rights("worker"), request.param)
    with Node(tmp_path, "--maxmemory", "20mb", "--user", *user, build="redis7") as node:
        node.worker_url = node.url.replace("//", "//worker:secret@")
        yield node


def used(redis, *streams):
    return sum(redis.memory_usage(stream, samples=0) or 0 for stream in streams)


def test_producers_are_never_refused_for_good(configure, small):
    def publish():
        with (
            suppress(UnavailableError),
            Client(config=configure(WIDE, url=small.url, shards=3)) as client,
        ):
            return client.publish_many([report(number) for number in range(300)]).accepted

    config = configure(WIDE, url=small.worker_url, shards=3)
    with worker_thread(config) as worker:
        for _ in range(30):  # 45 MB of results
            wait_for(publish, 20)
            wait_for(lambda: not any(small.redis.xlen(one.evidence) for one in every_shard(config)))
        wait_for(lambda: not worker.health().problems)
    assert all(small.redis.xlen(keys.changes) for keys in every_shard(config))


def test_a_server_full_of_other_data_is_reported_until_it_has_room(
    configure, small, namespace, keys
):
    with worker_thread(configure(WIDE, url=small.worker_url)) as worker:
        send(small.redis, namespace, *map(report, range(600)))
        wait_for(lambda: not small.redis.xlen(keys.evidence))
        small.redis.setrange("other", 25 * MB, "x")
        wait_for(lambda: "raise maxmemory" in " ".join(worker.health().problems))
        with pytest.raises(OutOfMemoryError):
            send(small.redis, namespace, report())
        assert MB < used(small.redis, keys.results, keys.changes) < 2 * MB
        small.redis.config_set("maxmemory", "100mb")
        send(small.redis, namespace, report())
        wait_for(lambda: not worker.health().problems)


def test_a_full_server_stops_neither_a_reload_nor_the_expiries_that_free_it(
    configure, small, namespace, keys
):
    brief = {"f": WIDE["f"] | {"ttl": "1ms"}}
    with worker_thread(configure(WIDE, url=small.worker_url)):
        send(small.redis, namespace, *map(report, range(20)))
        wait_for(lambda: small.redis.hlen(keys.states("f")) == 20)
        small.redis.config_set("maxmemory", 1)
        reload(small.redis, configure(brief, url=small.url))
        wait_for(lambda: not small.redis.exists(keys.states("f")), 20)


@pytest.mark.parametrize("small", ["+info"], indirect=True)
def test_a_server_with_no_room_for_a_batch_is_reported_as_full(configure, small):
    with worker_thread(configure(WIDE, url=small.worker_url)) as worker:
        wait_for(lambda: not worker.health().problems)
        small.redis.config_set("maxmemory", small.redis.info("memory")["used_memory"] + 300_000)
        wait_for(lambda: "raise maxmemory" in " ".join(worker.health().problems), 20)


def test_results_crowd_out_neither_changes_nor_rejects(configure, redis, namespace, keys):
    config = configure(WIDE, retention_mb=3)
    send(redis, namespace, *map(report, range(50)), *[b"?" * 9000] * 20, *[report(0)] * 1500)
    drain(config)
    assert (redis.xlen(keys.changes), redis.xlen(keys.rejected)) == (50, 20)
    assert 2 * MB < used(redis, keys.results, keys.changes, keys.rejected) < 3 * MB

    send(redis, namespace, *[b"?" * 100_000] * 60)
    drain(config)
    assert redis.xlen(keys.changes) == 50
    assert used(redis, keys.results) > 0.9 * MB
    assert used(redis, keys.results, keys.changes, keys.rejected) < 3 * MB


def test_streams_that_were_left_too_long_are_trimmed_with_no_input(configure, redis, keys):
    """Their entries differ in size, so no sample would tell what they hold."""
    pipeline = redis.pipeline(transaction=False)
    for size in [100] * 3000 + [50_000] * 500 + [100] * 1000:
        pipeline.xadd(keys.results, {"data": bytes(size)})
    newest = pipeline.execute()[-1]
    drain(configure(retention_mb=100))
    assert redis.xlen(keys.results) == 4500
    drain(configure(retention_mb=4))
    assert 2.5 * MB < used(redis, keys.results) < 4 * MB
    drain(configure(retention=7))
    assert (redis.xlen(keys.results), redis.xrevrange(keys.results)[0][0]) == (7, newest)


def test_forget_trims_nothing(config_file, redis, namespace, keys):
    send(redis, namespace, *map(report, "abc"))
    drain(config_file())
    assert cli("forget", "a", "--config", config_file(retention=1)).exit_code == 0
    assert redis.xlen(keys.results) == 4


def test_outputs_have_all_their_room_once_maxmemory_is_removed(configure, tmp_path):
    with Node(tmp_path, "--maxmemory", "8mb") as node:
        settings = configure(url=node.url).redis
        limit = OutputLimit(node.redis, settings, 0)
        with connect(node.url) as client, Link(client, "any") as link:
            limit.refresh(link, 0)
            assert limit.bytes <= 4 * MB
            node.redis.config_set("maxmemory", 0)
            limit.refresh(link, 0)
    assert limit.bytes == settings.retention_mb * MB

"""Producers may send everything to shard 0."""

from functools import cache

import pytest

from tests.faults.script import assert_published
from tests.oracle.stream import fold
from tests.oracle.traffic import FRAMES, traffic
from tests.support import drain, read_stream, send, wait_for, worker_thread
from tests.worker.helpers import load, report
from workers.keys import Keys, shard_of


@cache
def scene():
    entries = traffic(11, 1500, FRAMES, entity_count=12)
    return entries, fold(FRAMES, entries, shard_of=lambda entity: shard_of(entity, 4))


@pytest.mark.parametrize("batch_size", [7, 250])
def test_an_old_backlog_expires_and_decays_as_on_one_shard(configure, redis, keys, batch_size):
    entries, expected = scene()
    load(redis, keys, entries)
    drain(configure(FRAMES, batch_size=batch_size, shards=4))
    assert_published(redis, keys.namespace, 4, expected)


def test_silence_still_gives_results_on_every_shard(configure, redis, namespace):
    names = [f"e{number}" for number in range(8)]
    config = configure({"vehicle": {"hypotheses": ["car", "bus"], "ttl": 0.5}}, shards=2)
    assert {shard_of(name, 2) for name in names} == {0, 1}

    def expired():
        results = (
            one for shard in (0, 1) for one in read_stream(redis, Keys(namespace, shard).results)
        )
        return sorted(result["entity"] for result in results if result["status"] == "unknown")

    with worker_thread(config):
        send(redis, namespace, *map(report, names))
        wait_for(lambda: expired() == names)

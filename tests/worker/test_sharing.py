"""Workers come and go, and the shards stay served and fairly shared."""

import signal
import time
from collections import Counter

import pytest

from tests.support import drain, send, wait_for, worker_process, worker_thread
from tests.worker.helpers import every_shard, report
from workers.daemon.leases import Leases, fair_share
from workers.errors import ConfigError


def shares(*workers):
    return [len(worker.health().active) for worker in workers]


def is_ready(worker):
    return not worker.health().problems


def test_fair_shares_cover_every_shard_and_differ_by_at_most_one():
    for shards in range(1, 20):
        for workers in range(1, 20):
            counts = [fair_share(shards, workers, rank) for rank in range(workers)]
            assert sum(counts) == shards
            assert max(counts) - min(counts) <= 1


def test_only_its_holder_can_renew_or_release_a_lease(configure, redis, keys):
    holder, rival = (Leases(redis, configure().redis) for _ in range(2))
    assert holder.claim(1, held=[]) == {0}
    assert rival.claim(1, held=[]) == rival.renew([0]) == set()
    rival.release([0])
    assert redis.get(keys.lease).decode() == holder.name
    holder.release([0])
    assert rival.claim(1, held=[]) == {0}


def test_shards_are_shared_out_again_as_workers_come_and_go(configure, redis):
    config = configure(shards=5)
    with worker_thread(config) as first:
        wait_for(lambda: shares(first) == [5])
        with worker_thread(config) as second, worker_thread(config) as third:
            wait_for(lambda: sorted(shares(first, second, third)) == [1, 2, 2])
            holders = Counter(redis.get(keys.lease) for keys in every_shard(config))
            assert sorted(holders.values()) == [1, 2, 2]
        wait_for(lambda: shares(first) == [5])
    assert not any(redis.exists(keys.lease, keys.heartbeats) for keys in every_shard(config))


@pytest.mark.parametrize(
    ("signal_number", "exit_code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 0)]
)
def test_a_standby_takes_over(config_file, redis, keys, signal_number, exit_code):
    """A killed worker's lease soon expires. One that is stopped gives its lease up."""
    path = config_file()
    with worker_process(path) as active:
        holder = wait_for(lambda: redis.get(keys.lease))
        with worker_thread(path) as standby:
            wait_for(lambda: is_ready(standby))
            assert (redis.get(keys.lease), shares(standby)) == (holder, [0])
            active.send_signal(signal_number)
            assert active.wait(90) == exit_code
            if signal_number == signal.SIGTERM:
                assert redis.get(keys.lease) != holder
                assert redis.zcard(keys.heartbeats) <= 1
            assert redis.pttl(keys.lease) <= 2000
            wait_for(lambda: shares(standby) == [1])
            send(redis, keys.namespace, report())
            wait_for(lambda: redis.xlen(keys.results) == 1)


def test_a_worker_whose_lease_was_taken_steps_down_until_it_is_free(configure, redis, keys):
    with worker_thread(configure()) as worker:
        wait_for(lambda: shares(worker) == [1])
        redis.set(keys.lease, "another")
        wait_for(lambda: shares(worker) == [0])
        assert redis.get(keys.lease) == b"another"
        redis.delete(keys.lease)
        wait_for(lambda: shares(worker) == [1])


def test_drain_waits_for_the_worker_that_holds_the_lease(configure, redis, namespace, keys):
    config = configure(batch_size=1)
    with worker_thread(config) as holder:
        wait_for(lambda: shares(holder) == [1])
        pipeline = redis.pipeline()
        for number in range(1000):
            data = f'{{"entity":{number},"source":"s","mass":{{"car":1}}}}'
            pipeline.xadd(keys.evidence, {"data": data})
        pipeline.execute()
        drain(config)
        assert redis.xlen(keys.results) == 1000


def test_drain_outlasts_the_lease_of_a_dead_worker(config_file, redis, namespace, keys):
    send(redis, namespace, report())
    started = time.monotonic()
    redis.set(keys.lease, "dead", px=700)
    drain(config_file())
    assert time.monotonic() - started > 0.6
    assert redis.xlen(keys.results) == 1


def test_a_standby_refuses_at_its_start_what_it_could_not_take_over(configure, redis, keys):
    with worker_thread(configure()):
        send(redis, keys.namespace, report())
        wait_for(lambda: redis.xlen(keys.results))
        with pytest.raises(ConfigError, match="dsfusion reshard"):
            drain(configure(shards=2))
        with pytest.raises(ConfigError, match="hypotheses"):
            drain(configure({"vehicle": {"hypotheses": ["truck", "bus"], "ttl": "1h"}}))

"""What an entity costs in Redis, and what a million cost the worker."""

import multiprocessing
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

from benchmarks import baseline
from benchmarks.harness import Row, show
from benchmarks.traffic import KEYS, Shape, load, server
from benchmarks.worker import drain
from workers.storage.connection import connect


def state_bytes(url: str, entities: int) -> float:
    """Memory that Redis gives back when the states and the timers are deleted, for each entity."""
    with connect(url) as redis:
        assert redis.hlen(KEYS.states("bench")) == entities
        redis.delete(KEYS.results, KEYS.changes, KEYS.evidence)
        _wait_until_freed(redis)
        before = redis.info("memory")["used_memory"]
        redis.delete(KEYS.states("bench"), KEYS.timers("bench"))
        _wait_until_freed(redis)
        return (before - redis.info("memory")["used_memory"]) / entities


def _wait_until_freed(redis: object) -> None:
    time.sleep(0.3)
    while redis.info("memory")["lazyfree_pending_objects"]:
        time.sleep(0.1)


def peak_megabytes(url: str, shape: Shape) -> float:
    drain(url, shape)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def run(scale: float = 1) -> Iterator[Row]:
    shape = Shape(int(300_000 * scale))
    entities, costs, peaks = shape.reports // 15, [], []
    # The ids are what our client adds.
    entries = [b'{"id":"%x",%b' % (at, entry[1:]) for at, entry in enumerate(shape.entries())]
    # Its children are forked from a small process, whose peak they inherit.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), max_tasks_per_child=1)
    with server() as url, pool:
        for work in (drain, baseline.drain):
            load(url, entries)
            work(url, shape)
            costs.append(state_bytes(url, entities))
        yield Row("Redis memory, five sources", "B/entity", costs[0], "baseline", costs[1], "500 B")
        for count in (1_000_000, 100_000):
            crowd = Shape(5 * count, entities=count)
            load(url, crowd.entries())
            peaks.append(pool.submit(peak_megabytes, url, crowd).result())
        yield Row("Worker memory, 1,000,000 entities", "MB", peaks[0], "100,000", peaks[1], "flat")


if __name__ == "__main__":
    show(run())

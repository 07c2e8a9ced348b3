"""A worker under steady load, with entities coming and going: does the memory level off?"""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import Row, cpu_seconds, memory_mb, progress
from benchmarks.traffic import KEYS, server, write_config
from workers.client import Client
from workers.keys import Keys
from workers.local.cleanup import child_process
from workers.storage.connection import connect

REPORTS_PER_SECOND = 2000
SAMPLES = 20
HYPOTHESES = ["car", "truck", "bus", "van", "bike"]
SOURCES = ["cam-1", "cam-2", "radar", "votes", "gate"]


class Sizes(NamedTuple):
    """At one moment of the run."""

    worker_mb: float
    redis_mb: float
    keys: int
    entities: int


def run(scale: float = 1, minutes: float = 10) -> Iterator[Row]:
    yield from soak(60 * minutes * scale)
    yield idle(20 * scale)


def soak(seconds: float) -> Iterator[Row]:
    """The ttl and the retentions are a small part of the run, so that it reaches a steady state."""
    ttl, reports = seconds / 20, int(seconds * REPORTS_PER_SECOND)
    sources = {"cam-*": {"half_life": ttl}, "votes": {"keep": "all", "reliability": 0.6}}
    frames = {"track": {"hypotheses": HYPOTHESES, "ttl": ttl, "sources": sources}}
    limits = {
        "retention": reports // 10,
        "rejected_retention": reports // 1000 + 1,
        "retention_mb": reports // 20_000 + 1,  # no recorder runs, so only this bounds the journal
    }
    with _service(frames, **limits) as (url, pid), connect(url) as redis, Client(url) as client:
        samples = []
        for _ in _load(client, redis, seconds):
            sizes = memory_mb(pid, "VmRSS"), redis.info("memory")["used_memory"] / 2**20
            samples.append(Sizes(*sizes, redis.dbsize(), redis.hlen(KEYS.states("track"))))
            progress(f"{len(samples) * seconds / SAMPLES:.0f} s: {samples[-1]}")
        while redis.exists(KEYS.timers("track")):
            time.sleep(0.5)
        assert not redis.exists(KEYS.states("track")), "an entity outlived its ttl"
    before, last = samples[SAMPLES // 2 : -SAMPLES // 4], samples[-SAMPLES // 4 :]
    for index, what in enumerate(["Worker", "Redis"]):
        ours, theirs = (statistics.mean(one[index] for one in part) for part in (last, before))
        yield Row(f"{what}, last quarter of {seconds / 60:g} minutes", "MB", ours, "third", theirs)


def idle(seconds: float) -> Row:
    frames = {f"frame{number}": {"hypotheses": HYPOTHESES, "ttl": 60} for number in range(256)}
    with _service(frames, shards=16) as (_, pid):
        time.sleep(seconds / 2)  # until it has settled
        before = cpu_seconds(pid)
        time.sleep(seconds)
        share = 100 * (cpu_seconds(pid) - before) / seconds
    return Row("Idle, 256 frames on 16 shards", "% CPU", share)


@contextmanager
def _service(frames: dict, **redis: int) -> Iterator[tuple[str, int]]:
    """A server's URL, and the process id of a worker that serves each of its shards."""
    with tempfile.TemporaryDirectory() as folder, server() as url, connect(url) as client:
        config = write_config(Path(folder), url, frames, **redis)
        command = [sys.executable, "-m", "workers", "worker", "-c", config, "--metrics-port", "0"]
        with child_process(command, 20, stderr=subprocess.DEVNULL) as worker:
            metas = [Keys(KEYS.namespace, shard).meta for shard in range(redis.get("shards", 1))]
            while client.exists(*metas) < len(metas):
                assert worker.poll() is None, "the worker ended"
                time.sleep(0.1)
            yield url, worker.pid


def _load(client: Client, redis, seconds: float) -> Iterator[None]:
    """Five reports an entity, and no entity comes back. Yields when a sample is due."""
    started, sent, chunk = time.monotonic(), 0, REPORTS_PER_SECOND // 10
    for sample in range(1, SAMPLES + 1):
        while sent < seconds * REPORTS_PER_SECOND * sample / SAMPLES:
            client.publish_many(_report(number) for number in range(sent, sent + chunk))
            redis.xadd(KEYS.evidence, {"data": "not a report"})
            sent += chunk
            time.sleep(max(0, started + sent / REPORTS_PER_SECOND - time.monotonic()))
        yield


def _report(number: int) -> dict:
    return {
        "entity": f"track-{number // 5 + random.randrange(100)}",
        "source": random.choice(SOURCES),
        "mass": {random.choice(["car", "truck", "bus|van"]): random.uniform(0.1, 0.9)},
    }

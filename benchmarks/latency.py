"""From a report's XADD to its result's arrival, beside a bare echo through the same Redis."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import hiredis
import redis

from benchmarks.harness import Row, progress
from benchmarks.traffic import KEYS, Shape, load, server
from benchmarks.worker import best_rates, drain
from workers.daemon.startup import load_kernels
from workers.daemon.worker import Worker
from workers.storage.connection import connect, open_socket

SHAPE = Shape(5000, entities=1000)


def echo(url: str) -> None:
    """Read entries with redis-py, and append each to the results."""
    client, cursor = redis.Redis.from_url(url, protocol=2), b"0"
    while True:
        for _, entries in client.xread({KEYS.evidence: cursor}, count=250, block=1000):
            pipe = client.pipeline(transaction=False) if len(entries) > 1 else client
            for cursor, fields in entries:  # noqa: B007 (the last id is the cursor)
                pipe.xadd(KEYS.results, fields)
            if pipe is not client:
                pipe.execute()


def worker(url: str) -> None:
    """It keeps every result, as the echo does."""
    config = SHAPE.config(url)
    keeping = config.redis.model_copy(update={"retention": 10**6, "retention_mb": 1024})
    load_kernels(config)
    Worker(config.model_copy(update={"redis": keeping})).run()


@contextmanager
def serving(url: str, service: Callable[[str], None]) -> Iterator[None]:
    load(url, SHAPE.entries())
    process = multiprocessing.get_context("spawn").Process(target=service, args=(url,))
    process.start()
    try:
        with connect(url) as client:
            while client.xlen(KEYS.results) < SHAPE.reports:
                assert process.is_alive()
                time.sleep(0.05)
        yield
    finally:
        process.kill()
        process.join()


def idle_median_us(url: str, entries: list[bytes]) -> float:
    """One report at a time, with a pause after each result."""
    seconds = []
    with connect(url) as client:
        cursor = client.xrevrange(KEYS.results, count=1)[0][0]
        for entry in entries:
            time.sleep(0.002)
            start = time.perf_counter()
            client.xadd(KEYS.evidence, {"data": entry})
            cursor = client.xread({KEYS.results: cursor}, block=1000)[0][1][-1][0]
            seconds.append(time.perf_counter() - start)
    return statistics.median(seconds) * 1e6


def loaded_p99_ms(url: str, entries: list[bytes], per_second: float) -> float:
    """A steady load. Latency is from a report's id to its result's, plus half a millisecond."""
    burst = max(1, round(per_second / 1000))
    commands = [hiredis.pack_command(("XADD", KEYS.evidence, "*", "data", e)) for e in entries]
    bursts = [commands[at : at + burst] for at in range(0, len(commands), burst)]
    with connect(url) as client:
        before = client.xrevrange(KEYS.results, count=1)[0][0]
        total = client.xlen(KEYS.results) + len(entries)
        socket, sent, start = open_socket(client, KEYS.evidence), [], time.perf_counter()
        for index, part in enumerate(bursts):
            time.sleep(max(0, start + index * burst / per_second - time.perf_counter()))
            socket.send_packed_command([b"".join(part)])
            sent += (socket.read_response() for _ in part)
        socket.disconnect()
        while client.xlen(KEYS.results) < total:
            time.sleep(0.05)
        results = client.xrange(KEYS.results, b"(" + before)
    delays = [_ms(result) - _ms(report) for report, (result, _) in zip(sent, results, strict=True)]
    return sorted(delays)[len(delays) * 99 // 100] + 0.5


def _ms(entry: bytes) -> int:
    return int(entry.partition(b"-")[0])


def run(scale: float = 1) -> Iterator[Row]:
    shape = Shape(300_000, entities=1000).scaled(scale)
    entries, figures = shape.entries(), {worker: [], echo: []}
    with server() as url:
        half = best_rates(url, shape, drain)[0] / 2
        for service in (worker, echo) * 3:
            with serving(url, service):
                idle = idle_median_us(url, entries[: int(1000 * scale)])
                figures[service].append((idle, loaded_p99_ms(url, entries, half)))
            progress(f"{service.__name__}: {figures[service][-1]}")
    (idle, loaded), (echo_idle, echo_loaded) = (
        map(statistics.median, zip(*rounds, strict=True)) for rounds in figures.values()
    )
    yield Row("Idle, median", "µs", idle, "echo", echo_idle, "≤2x")
    what = "Half load, 99th percentile"
    yield Row(what, "ms", loaded, "echo", echo_loaded, "≤10x")

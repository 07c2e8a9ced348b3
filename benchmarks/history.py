"""What history costs, and how fast it answers.

`python -m benchmarks.history [REPORTS]` records that many reports, ten million by default.
"""

import logging
import multiprocessing
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import hiredis

from benchmarks.harness import Row, show
from benchmarks.traffic import KEYS, Shape, load, server
from workers.client import Client
from workers.config import Config, HistorySettings
from workers.daemon.worker import Worker
from workers.history import upkeep
from workers.history.archive import Archive
from workers.history.comparison import compare
from workers.history.recorder import Recorder
from workers.pipeline.replay import replay
from workers.shard.loop import warm
from workers.storage.connection import connect, open_socket

ROUNDS = 5
PART = 300_000
"""Reports are made this many at a time, each time for new entities and a busy one."""
QUESTIONS = 10


class Timed(NamedTuple):
    """How long a call took, and what it gave."""

    seconds: float
    cpu_seconds: float
    answer: Any


def with_history(config: Config, **settings: object) -> Config:
    return config.model_copy(update={"history": HistorySettings.model_validate(settings)})


def timed(job: Callable[..., Any], *arguments: Any, **options: Any) -> Timed:
    clock, cpu = time.perf_counter(), time.process_time()
    answer = job(*arguments, **options)
    return Timed(time.perf_counter() - clock, time.process_time() - cpu, answer)


def journal_cost(url: str, shape: Shape) -> Iterator[Row]:
    """The best of several runs each, in turns."""
    entries, on = shape.entries(), shape.config(url)
    runs: list[list[Timed]] = [[], []]
    for _ in range(ROUNDS):
        for own, config in zip(runs, [on, with_history(on, keep="off")], strict=True):
            load(url, entries)
            own.append(timed(Worker(config, drain=True).run))
    ours, theirs = (len(entries) / min(one.seconds for one in own) for own in runs)
    yield Row("Worker, with the journal", "reports/s", ours, "without", theirs, "at least 0.9x")
    ours, theirs = (len(entries) / min(one.cpu_seconds for one in own) for own in runs)
    yield Row("The same, by the CPU time of all its threads", "reports/s", ours, "without", theirs)


def send(url: str, entries: list[bytes], part: int) -> None:
    """One in a hundred goes to the busy entity."""
    with connect(url) as redis:
        socket = open_socket(redis, KEYS.evidence)
        for start in range(0, len(entries), 5000):
            own = [
                one.replace(b"track", b"track%d" % part) for one in entries[start : start + 5000]
            ]
            own[::100] = [b'{"entity":"busy",' + one.split(b",", 1)[1] for one in own[::100]]
            commands = (("XADD", KEYS.evidence, "*", "data", entry) for entry in own)
            socket.send_packed_command([b"".join(map(hiredis.pack_command, commands))])
            for _ in own:
                socket.read_response()
        socket.disconnect()


def record(url: str, shape: Shape, parts: int, few: Config, many: Config) -> Iterator[Row]:
    """Record the same reports twice: as usual, and in segments of a tenth of the size."""
    usual_bytes = upkeep.SEGMENT_BYTES
    working = recording = 0.0
    load(url, [])
    with connect(url) as redis:
        for part in range(parts):
            send(url, shape.entries(), part)
            working += timed(Worker(few, drain=True).run).cpu_seconds
            recording += timed(Recorder(redis, few).drain).cpu_seconds
            upkeep.SEGMENT_BYTES = usual_bytes // 13
            Recorder(redis, many).drain()
            upkeep.SEGMENT_BYTES = usual_bytes
        assert redis.hget(KEYS.recorded, "lost") == b"0"
    count = parts * shape.reports
    rates = count / recording, "worker", count / working
    yield Row("Recorder, on one core", "reports/s", *rates, "at least 1x")
    size = sum(path.stat().st_size for path in Path(few.history.path).rglob("*.parquet"))
    yield Row("On disk", "B a report", size / count, "target", 60, "at most 1x")


def questions(config: Config, parts: int, shape: Shape, about: str) -> Iterator[Row]:
    """The slowest of some questions, each about another entity and time."""
    with Client(config=config) as client:
        client.explain("busy", at="now")  # loads the engine
        entities = [
            f"track{part * (parts - 1) // (QUESTIONS - 1)}-{random.randrange(shape.reports // 15)}"
            for part in range(QUESTIONS)
        ]
        listing, explaining = [], []
        for entity in entities:
            listing.append(timed(client.history, entity))
            at = random.choice(listing[-1].answer.results).time
            listing.append(timed(client.history, "busy", until=at))
            explaining += [timed(client.explain, name, at=at) for name in (entity, "busy")]
    for what, times in (("An entity's history", listing), ("`explain --at`", explaining)):
        assert all(one.answer.exact for one in times), [one.answer.notes for one in times]
        cpu = f"{max(one.cpu_seconds for one in times):.2f} s of CPU"
        slowest = max(one.seconds for one in times)
        yield Row(f"{what}, {about} ({cpu})", "s at most", slowest, "target", 1, "at most 1x")


def comparing(config: Config) -> tuple[float, float]:
    """In a process of its own: reports a second, and its peak memory in MB."""
    warm(config)
    frames = config.frames
    settings = frames["bench"].model_dump(exclude_unset=True) | {"decision": {"margin": 0.2}}
    others = {"bench": type(frames["bench"]).model_validate(settings)}
    with connect(config.redis.url) as redis:
        archive = Archive(redis, config.redis.namespace, config.history.path)
        start = time.process_time()
        with archive.open() as past:
            found = compare(past, archive.configs(past, frames), frames, others, 0, past.settled_us)
        rate = found.reports / (time.process_time() - start)
    assert found.exact and 0 < found.entities_changed < found.entities
    peak = next(one for one in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in one)
    return rate, int(peak.split()[1]) / 1024


def run(scale: float = 1) -> Iterator[Row]:
    logging.disable(logging.WARNING)
    total = int(10_000_000 * scale)
    parts = -(-total // PART)
    shape = Shape(total // parts, ttl=20.0)  # so that entities expire, as they do over a month
    with server() as url, tempfile.TemporaryDirectory() as folder:
        config = shape.config(url)
        warm(config)
        yield from journal_cost(url, Shape(shape.reports))
        few, many = (with_history(config, path=f"{folder}/{name}") for name in ("few", "many"))
        yield from record(url, shape, parts, few, many)
        entries = shape.entries()
        replaying = min(
            timed(list, replay(config, enumerate(entries))).cpu_seconds for _ in range(2)
        )
        for one in (few, many):
            files = len(list(Path(one.history.path).rglob("*.parquet")))
            about = f"{total:,} reports in {files:,} files"
            yield from questions(one, parts, shape, about)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                rate, peak = pool.submit(comparing, one).result()
            beside = "replay", len(entries) / replaying, "at least 0.5x"
            yield Row(f"`compare`, {about} ({peak:,.0f} MB)", "reports/s", rate, *beside)


if __name__ == "__main__":
    show(run(int(sys.argv[1]) / 10_000_000 if sys.argv[1:] else 1))

"""What history takes on disk, and how fast it is recorded and answers."""

import os
import random
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import Row, in_fresh_process, memory_mb, progress, timed
from benchmarks.traffic import KEYS, Shape, append, server
from workers.client import Client
from workers.config import Config
from workers.daemon.worker import Worker
from workers.history import maintenance
from workers.history.archive import Archive
from workers.history.comparison import compare
from workers.history.recorder import Recorder
from workers.pipeline.replay import replay
from workers.shard.loop import warm
from workers.storage.connection import connect

PART = 300_000
"""Reports are sent this many at a time, each time for new entities and a busy one."""
QUESTIONS = 10


def record(entries: list[bytes], parts: int, few: Config, many: Config) -> Iterator[Row]:
    """Record the same reports twice: as usual, and in segments of a tenth of the size."""
    usual_bytes = maintenance.SEGMENT_BYTES
    working = recording = 0.0
    with connect(few.redis.url) as redis:
        for part in range(parts):
            own = [entry.replace(b"track", b"track%d" % part) for entry in entries]
            own[::100] = [b'{"entity":"busy",' + one.split(b",", 1)[1] for one in own[::100]]
            append(few.redis.url, own)
            working += timed(Worker(few, drain=True).run).cpu_seconds
            recording += timed(Recorder(redis, few).drain).cpu_seconds
            maintenance.SEGMENT_BYTES = usual_bytes // 13
            Recorder(redis, many).drain()
            maintenance.SEGMENT_BYTES = usual_bytes
            progress(f"recorded part {part + 1} of {parts}")
        assert redis.hget(KEYS.recorded, "lost") == b"0"
    count = parts * len(entries)
    yield Row("Recorder", "reports/s", count / recording, "worker", count / working, "≥1x")
    size = sum(path.stat().st_size for path in _files(few))
    yield Row("On disk", "B/report", size / count, target="≤60")


def _files(config: Config) -> list[Path]:
    return list(Path(config.history.path).rglob("*.parquet"))


def questions(config: Config, parts: int, shape: Shape) -> tuple[float, float]:
    """The seconds of the slowest `history` and `explain`, each about another entity and time."""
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
    assert not [one.answer.notes for one in listing + explaining if not one.answer.exact]
    return max(one.seconds for one in listing), max(one.seconds for one in explaining)


def comparing(config: Config) -> tuple[float, float]:
    """Reports a second of CPU time, and the peak memory of this process in MB."""
    warm(config)
    frames = config.frames
    settings = frames["bench"].model_dump(exclude_unset=True) | {"decision": {"margin": 0.2}}
    others = {"bench": type(frames["bench"]).model_validate(settings)}

    def job():
        with archive.open() as past:
            return compare(past, archive.configs(past, frames), frames, others, 0, past.settled_us)

    with connect(config.redis.url) as redis:
        archive = Archive(redis, config.redis.namespace, config.history.path)
        _, cpu_seconds, found = timed(job)
    assert found.exact and 0 < found.entities_changed < found.entities
    return found.reports / cpu_seconds, memory_mb(os.getpid())


def run(scale: float = 1) -> Iterator[Row]:
    total = int(10_000_000 * scale)
    parts = -(-total // PART)
    shape = Shape(total // parts, ttl=20.0)  # so that entities expire, as they do over a month
    entries = shape.entries()
    with server() as url, tempfile.TemporaryDirectory() as folder:
        few, many = (
            replace(shape, history={"path": f"{folder}/{name}"}).config(url)
            for name in ("few", "many")
        )
        warm(few)
        yield from record(entries, parts, few, many)
        figures = []
        for config in (few, many):
            figures.append((*questions(config, parts, shape), *in_fresh_process(comparing, config)))
            progress(f"{len(_files(config)):,} files: {figures[-1]}")
    replaying = min(timed(list, replay(few, enumerate(entries))).cpu_seconds for _ in range(2))
    listing, explaining, rates, peaks = zip(*figures, strict=True)
    yield Row("An entity's history", "s", max(listing), target="<1")
    yield Row("`explain --at`", "s", max(explaining), target="<1")
    what = f"`compare`, in {max(peaks):,.0f} MB"
    yield Row(what, "reports/s", min(rates), "`replay`", len(entries) / replaying, "≥0.5x")

"""What an entity costs in Redis, and what a million cost the worker and a backup."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import baseline
from benchmarks.harness import Row, Usage, dsfusion, progress
from benchmarks.traffic import KEYS, Shape, load, server, write_config
from benchmarks.worker import DEFAULT, drain
from workers.storage.connection import connect


def state_bytes(url: str, entities: int) -> float:
    """Memory that Redis gives back when the states and the timers are deleted, for each entity."""
    with connect(url) as redis:

        def used_without(*keys: str) -> int:
            redis.delete(*keys)
            time.sleep(0.3)
            while (memory := redis.info("memory"))["lazyfree_pending_objects"]:
                time.sleep(0.1)
            return memory["used_memory"]

        assert redis.hlen(KEYS.states("bench")) == entities
        before = used_without(KEYS.results, KEYS.changes, KEYS.evidence)
        return (before - used_without(KEYS.states("bench"), KEYS.timers("bench"))) / entities


def in_redis(url: str, shape: Shape) -> Row:
    # The ids are what our client adds.
    entries = [b'{"id":"%x",%b' % (at, entry[1:]) for at, entry in enumerate(shape.entries())]
    costs = []
    for work in (drain, baseline.drain):
        load(url, entries)
        work(url, shape)
        costs.append(state_bytes(url, shape.reports // 15))
    return Row("Redis, five sources", "B/entity", costs[0], "baseline", costs[1], "<600")


def crowd(url: str, config: Path, entities: int) -> Usage:
    """A worker that drains one report from each source of each entity."""
    progress(f"{entities:,} entities")
    load(url, Shape(5 * entities, entities=entities).entries())
    return dsfusion("worker", "-c", config, "--metrics-port", 0, "--drain")


def run(scale: float = 1) -> Iterator[Row]:
    many = int(1_000_000 * scale)
    with server() as url, tempfile.TemporaryDirectory() as folder:
        yield in_redis(url, DEFAULT.scaled(scale))
        config, file = write_config(Path(folder), url, DEFAULT.frames()), Path(folder, "backup")
        small, large = (crowd(url, config, entities).peak_mb for entities in (many // 10, many))
        yield Row(f"Worker, {many:,} entities", "MB", large, f"{many // 10:,}", small)
        for command in ("backup", "restore"):
            used = dsfusion(command, file, "-c", config)
            yield Row(f"Their `{command}`, in {used.seconds:.0f} s", "MB", used.peak_mb)
            load(url, [])

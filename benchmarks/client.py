"""Publishing and reading, beside plain redis-py on the same server."""

import asyncio
import random
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import redis
import redis.asyncio

from benchmarks.harness import Row, best_seconds, dsfusion, python
from benchmarks.traffic import KEYS, server, write_config
from workers import AsyncClient, Client
from workers.client.preparing import Preparer
from workers.config import load_config
from workers.daemon.worker import Worker

FRAMES = {"vehicle": {"hypotheses": ["car", "truck", "bus", "van", "bike"], "ttl": "1h"}}
PIPELINE = 1000
PLAIN_SCRIPT = f"""
import sys, redis
pipeline = redis.Redis.from_url(sys.argv[1]).pipeline(transaction=False)
for count, line in enumerate(open(sys.argv[2], "rb"), 1):
    pipeline.xadd({KEYS.evidence!r}, {{"data": line}})
    if count % {PIPELINE} == 0:
        pipeline.execute()
pipeline.execute()
"""


def make_reports(count: int) -> list[dict]:
    """Five sources an entity, and four focal sets a report."""
    reports = []
    for number in range(count):
        first, second, third, fourth = random.sample(["car", "truck", "bus", "van", "bike"], 4)
        shares = [round(random.uniform(0.05, 0.3), 3) for _ in range(3)]
        mass = dict(zip([first, second, f"{third}|{fourth}"], shares, strict=True))
        mass["*"] = round(1 - sum(shares), 3)
        reports.append({"entity": f"track-{number // 5}", "source": f"s{number % 5}", "mass": mass})
    return reports


def run(scale: float = 1) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name, server() as url:
        path = write_config(Path(name), url, FRAMES)
        with redis.Redis.from_url(url) as plain, Client(url, config=path) as client:
            yield from _publish_many(client, plain, path, int(50_000 * scale))
            yield _publish_one(client, plain, int(3000 * scale))
            yield _publish_command(url, plain, path, int(200_000 * scale))
            yield _get(client, plain, path, int(3000 * scale))


def stored_rates(
    plain: redis.Redis, count: int, *jobs: Callable[[], object], rounds: int = 5
) -> list[float]:
    """Reports a second. Each job must store exactly `count` entries."""

    def checked(job):
        job()
        assert plain.xlen(KEYS.evidence) == count
        plain.unlink(KEYS.evidence)

    timed = [lambda job=job: checked(job) for job in jobs]
    return [count / seconds for seconds in best_seconds(*timed, rounds=rounds)]


def _publish_many(client: Client, plain: redis.Redis, path: Path, count: int) -> Iterator[Row]:
    """The pipeline is handed finished entries. We check, stamp and encode ours on the clock."""
    reports = make_reports(count)
    _, entries, _ = Preparer(client.frames()).prepare(reports)
    chunks = [entries[start : start + PIPELINE] for start in range(0, count, PIPELINE)]

    def pipelined():
        for chunk in chunks:
            pipeline = plain.pipeline(transaction=False)
            for entry in chunk:
                pipeline.xadd(KEYS.evidence, {"data": entry})
            pipeline.execute()

    async def pipelined_async():
        async with redis.asyncio.Redis.from_url(client.url) as connection:
            for chunk in chunks:
                pipeline = connection.pipeline(transaction=False)
                for entry in chunk:
                    pipeline.xadd(KEYS.evidence, {"data": entry})
                await pipeline.execute()

    async def ours_async():
        async with AsyncClient(client.url, config=path) as publisher:
            await publisher.publish_many(reports)

    ours, theirs = stored_rates(plain, count, lambda: client.publish_many(reports), pipelined)
    yield Row("`publish_many`", "reports/s", ours, "pipeline", theirs, "≥2x")
    ours, theirs = stored_rates(
        plain, count, lambda: asyncio.run(ours_async()), lambda: asyncio.run(pipelined_async())
    )
    peer = "pipeline"
    yield Row("`publish_many`, asyncio", "reports/s", ours, peer, theirs, "≥2x")


def _publish_one(client: Client, plain: redis.Redis, count: int) -> Row:
    reports = make_reports(count)
    _, entries, _ = Preparer(None).prepare(reports)
    ours, theirs = stored_rates(
        plain,
        count,
        lambda: [client.publish(report) for report in reports],
        lambda: [plain.xadd(KEYS.evidence, {"data": entry}) for entry in entries],
    )
    return Row("`publish`", "reports/s", ours, "`XADD`", theirs)


def _publish_command(url: str, plain: redis.Redis, path: Path, count: int) -> Row:
    file = path.with_name("reports.jsonl")
    file.write_bytes(msgspec.json.Encoder().encode_lines(make_reports(count)))

    ours, theirs = stored_rates(
        plain,
        count,
        lambda: dsfusion("publish", file, "--config", path),
        lambda: python("-c", PLAIN_SCRIPT, url, file),
        rounds=2,
    )
    what = "`dsfusion publish FILE`"
    return Row(what, "reports/s", ours, "pipeline script", theirs)


def _get(client: Client, plain: redis.Redis, path: Path, count: int) -> Row:
    client.publish_many(make_reports(5 * count))
    Worker(load_config(path), drain=True).run()
    entities = [f"track-{number}" for number in random.sample(range(count), count)]
    assert client.get(entities[0]).sources == 5
    ours, theirs = best_seconds(
        lambda: [client.get(entity) for entity in entities],
        lambda: [plain.hget(KEYS.states("vehicle"), entity) for entity in entities],
    )
    return Row("`get`", "µs", ours / count * 1e6, "`HGET`", theirs / count * 1e6)

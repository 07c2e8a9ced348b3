"""Requests share a write, and event streams share a read. None can tell."""

import asyncio
from contextlib import AsyncExitStack, aclosing

import pytest

from tests.http.helpers import report
from tests.support import read_stream
from workers.client import AsyncClient, GapError, PublishError, Receipt
from workers.client.short_positions import ShortSubscriber
from workers.http.feeds import SharedFeed
from workers.http.grouping import GroupWriter
from workers.keys import Keys, shard_of


def run(path, scenario):
    async def main():
        async with AsyncClient(config=path) as client, asyncio.timeout(60):
            return await scenario(client)

    return asyncio.run(main())


def test_concurrent_requests_are_written_together_and_answered_apart(config, redis, keys):
    requests = [[report("a")], [], [report(cra=1), report("b"), b"{"], [report(cra=1)]]
    requests += [[report("c")] * 300, [report("d")] * 300]
    writes = []

    async def scenario(client):
        publish_many = client.publish_many
        client.publish_many = lambda reports: writes.append(len(reports)) or publish_many(reports)
        together = await asyncio.gather(*map(GroupWriter(client).publish, requests))
        stored = sorted(one["entity"] for one in read_stream(redis, keys.evidence))
        assert stored == ["a", "b", *"c" * 300, *"d" * 300]
        assert together == [await publish_many(reports) for reports in requests]

    run(config, scenario)
    assert writes == [305, 300]


def test_a_shard_that_fails_spoils_only_one_group(config_file, redis, keys):
    redis.set(Keys(keys.namespace, shard_of("a", 2)).evidence, "not a stream")
    assert shard_of("a", 2) != shard_of("d", 2)

    async def scenario(client):
        writer = GroupWriter(client)
        requests = [[report("d")], [report(cra=1), report("a")]]
        return [
            await asyncio.gather(*map(writer.publish, requests), return_exceptions=True)
            for _ in range(2)
        ]

    (first, second), (healthy, broken) = run(config_file(shards=2), scenario)
    assert first.receipt == Receipt() and [one.index for one in second.receipt.refused] == [0]
    assert healthy == Receipt(1) and isinstance(broken, PublishError)


async def take(batches, count):
    found = []
    while len(found) < count:
        batch = await anext(batches)
        found += ["gap"] if isinstance(batch, GapError) else [int(u.data) for u in batch.updates]
    return found


@pytest.mark.parametrize("shards", [1, 3, 70])
def test_streams_share_one_reader_and_a_slow_one_misses_nothing_in_silence(
    config_file, redis, namespace, monkeypatch, shards
):
    monkeypatch.setattr("workers.http.feeds.HELD_BYTES", 5000)
    monkeypatch.setattr("workers.client.short_positions.SETTLE_SECONDS", 0.002)
    readers = set()
    next_batch = ShortSubscriber.next_batch
    monkeypatch.setattr(ShortSubscriber, "next_batch", lambda s: readers.add(s) or next_batch(s))
    streams = [Keys(namespace, shard).results for shard in range(shards)]

    async def scenario(client):
        feed = SharedFeed(client, "results")
        start = await ShortSubscriber(client, "results", None).start_now()
        async with AsyncExitStack() as held:
            slow, slower, *fast = [
                await held.enter_async_context(aclosing(feed.batches(start))) for _ in range(8)
            ]
            for first in range(0, 100, 5):
                numbers = list(range(first, first + 5))
                pipeline = redis.pipeline()
                for number in numbers:
                    pipeline.xadd(streams[number % shards], {"data": number}, f"{number + 1}-0")
                pipeline.execute()
                reading = [slow, slower, *fast] if first < 10 else fast
                assert all(
                    one == numbers
                    for one in await asyncio.gather(*(take(one, 5) for one in reading))
                )
                if first == 50:
                    readers.clear()
            assert len(readers) == 1
            assert await take(slow, 90) == list(range(10, 100))
            for stream in streams:
                redis.xtrim(stream, minid="21-0", approximate=False)
            assert await take(slower, 81) == ["gap", *range(20, 100)]

    run(config_file(shards=shards), scenario)

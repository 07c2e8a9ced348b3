"""The worker beside two streaming frameworks, each with the baseline's maths.

Both keep their state in memory only, so neither would survive a restart.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator

import bytewax.operators as op
import redis
from bytewax.dataflow import Dataflow
from bytewax.inputs import DynamicSource, StatelessSourcePartition
from bytewax.outputs import DynamicSink, StatelessSinkPartition
from bytewax.testing import run_main
from faststream.redis import RedisBroker, StreamSub
from faststream.redis.annotations import RedisBatchStreamMessage

from benchmarks.baseline import Fuser, arrival
from benchmarks.harness import Row
from benchmarks.traffic import KEYS, Shape, server
from benchmarks.worker import UNIT, best_rates, drain


def fuse(fuser: Fuser, state: dict, entry: bytes, report: object, masses: dict) -> bytes:
    state[report.source] = arrival(entry), masses
    return fuser.result(report.entity, state, arrival(entry), entry.decode())


class EvidenceSource(DynamicSource, StatelessSourcePartition):
    """Reads the evidence stream for Bytewax."""

    def __init__(self, client: redis.Redis, fuser: Fuser) -> None:
        self.client, self.fuser, self.cursor = client, fuser, b"0"

    def build(self, *_: object) -> "EvidenceSource":
        return self

    def next_batch(self) -> list:
        if not (streams := self.client.xread({KEYS.evidence: self.cursor}, count=1000)):
            raise StopIteration
        self.cursor = streams[0][1][-1][0]
        read = [(entry, *self.fuser.read(fields[b"data"])) for entry, fields in streams[0][1]]
        return [(item[1].entity, item) for item in read]


class ResultSink(DynamicSink, StatelessSinkPartition):
    """Writes Bytewax's results."""

    def __init__(self, client: redis.Redis) -> None:
        self.client = client

    def build(self, *_: object) -> "ResultSink":
        return self

    def write_batch(self, items: list) -> None:
        pipe = self.client.pipeline(transaction=False)
        for _, result in items:
            pipe.execute_command("XADD", KEYS.results, "*", "data", result)
        pipe.execute()


def with_bytewax(url: str, shape: Shape) -> None:
    fuser, flow = Fuser(shape), Dataflow("fusion")

    def step(state: dict | None, item: tuple) -> tuple[dict, bytes]:
        state = state or {}
        return state, fuse(fuser, state, *item)

    with redis.Redis.from_url(url, protocol=2) as client:
        reports = op.input("reports", flow, EvidenceSource(client, fuser))
        op.output("results", op.stateful_map("fuse", reports, step), ResultSink(client))
        run_main(flow)


def with_faststream(url: str, shape: Shape) -> None:
    asyncio.run(_with_faststream(url, shape))


async def _with_faststream(url: str, shape: Shape) -> None:
    fuser, states, done = Fuser(shape), defaultdict(dict), asyncio.Event()
    broker, left = RedisBroker(url, logger=None), shape.reports
    client = await broker.connect()
    stream = StreamSub(KEYS.evidence, last_id="0", batch=True, max_records=1000)

    async def undecoded(_: object) -> None:
        """msgspec reads the entries faster than the framework's decoder."""

    @broker.subscriber(stream=stream, decoder=undecoded)
    async def handle(message: RedisBatchStreamMessage) -> None:
        nonlocal left
        batch, pipe = message.raw_message, client.pipeline(transaction=False)
        for entry, fields in zip(batch["message_ids"], batch["data"], strict=True):
            report, masses = fuser.read(fields[b"data"])
            result = fuse(fuser, states[report.entity], entry, report, masses)
            pipe.execute_command("XADD", KEYS.results, "*", "data", result)
        left -= len(await pipe.execute())
        if not left:
            done.set()

    await broker.start()
    await asyncio.wait_for(done.wait(), 600)
    await broker.stop()


def run(scale: float = 1) -> Iterator[Row]:
    with server() as url:
        ours, *others = best_rates(url, Shape().scaled(scale), drain, with_bytewax, with_faststream)
    for name, theirs in zip(("Bytewax", "FastStream"), others, strict=True):
        yield Row("Default shape", UNIT, ours, name, theirs)

"""The client for asyncio."""

from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Self

from fusion.mute import Mute
from fusion.result import Explanation, HealthEvent, Result, SourceHealth
from fusion.settings import FrameSettings
from workers.client.base import BaseClient
from workers.client.muting import send_mute
from workers.client.operations import T
from workers.client.preparing import ReportLike, report_or_fields
from workers.client.publishing import Receipt, publish_many, publish_one
from workers.client.refusals import Refused, count_refusals
from workers.client.rejects import Rejected, read_rejected, redrive
from workers.client.sockets import AsyncSockets
from workers.client.status import ShardStatus, read_backlog, read_status
from workers.client.subscribing import Stream, Subscriber, Update
from workers.client.truths import send_truth
from workers.history.answers import HistoryPage, Truth
from workers.history.moments import Moment

if TYPE_CHECKING:
    from workers.client.reader import Reader


class AsyncClient(BaseClient[AsyncSockets]):
    """`Client`, method for method, as coroutines. The tasks of one event loop can share one."""

    _pool_class = AsyncSockets

    async def publish(self, report: ReportLike | None = None, /, **fields: Any) -> str:
        """See `Client.publish`."""
        return await self._sockets.run(publish_one(self._core, report_or_fields(report, fields)))

    async def publish_many(self, reports: Iterable[ReportLike]) -> Receipt:
        """See `Client.publish_many`."""
        return await self._sockets.run(publish_many(self._core, reports))

    async def count_refusals(self, refused: Iterable[Refused]) -> None:
        """See `Client.count_refusals`."""
        await self._sockets.run(count_refusals(self._core, refused))

    async def get(self, entity: str | int, frame: str | None = None) -> Result | None:
        """See `Client.get`."""
        return await self._read(lambda reader: reader.get(str(entity), frame))

    async def explain(
        self, entity: str | int, frame: str | None = None, at: Moment | None = None
    ) -> Explanation | None:
        """See `Client.explain`."""
        if at is None:
            return await self._read(lambda reader: reader.explain(str(entity), frame))
        return await self._read(lambda reader: reader.explain_at(str(entity), frame, at))

    async def history(
        self,
        entity: str | int,
        frame: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        limit: int = 50,
        after: str | None = None,
    ) -> HistoryPage:
        """See `Client.history`."""
        question = str(entity), frame, (since, until), limit, after
        return await self._read(lambda reader: reader.history(*question))

    async def truth(
        self,
        entity: str | int,
        hypothesis: str,
        frame: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> Truth:
        """See `Client.truth`."""
        return await self._sockets.run(
            send_truth(self._core, entity, hypothesis, frame, since, until)
        )

    async def sources(self, frame: str | None = None) -> list[SourceHealth]:
        """See `Client.sources`."""
        return await self._read(lambda reader: reader.sources(frame))

    async def health(self, frame: str | None = None) -> list[HealthEvent]:
        """See `Client.health`."""
        return await self._read(lambda reader: reader.health(frame))

    async def mute(
        self,
        source: str | int,
        entity: str | int | None = None,
        frame: str | None = None,
        duration: float | str | None = None,
    ) -> bool:
        """See `Client.mute`."""
        mute = Mute.ending(source, entity, frame).lasting(duration)
        return await self._sockets.run(send_mute(self._core, mute))

    async def unmute(
        self, source: str | int, entity: str | int | None = None, frame: str | None = None
    ) -> bool:
        """See `Client.unmute`."""
        return await self._sockets.run(send_mute(self._core, Mute.ending(source, entity, frame)))

    async def _read(self, query: Callable[["Reader"], T]) -> T:
        return await self._sockets.run(self._core.read(query))

    async def position(self, stream: Stream = "results") -> str:
        """See `Client.position`."""
        return await self._sockets.run(Subscriber(self._core, stream, None).start())

    async def subscribe(
        self, stream: Stream = "results", after: str | None = None
    ) -> AsyncGenerator[Update, None]:
        """With no `after`, it starts at the first iteration: to start earlier, take `position`."""
        async with aclosing(self.batches(stream, after)) as batches:
            async for updates in batches:
                for update in updates:
                    yield update

    async def batches(
        self, stream: Stream = "results", after: str | None = None
    ) -> AsyncGenerator[list[Update], None]:
        """See `Client.batches`."""
        subscriber = Subscriber(self._core, stream, after)
        await self._sockets.run(subscriber.start())
        while True:
            yield await self._sockets.run(subscriber.read())

    async def frames(self) -> Mapping[str, FrameSettings] | None:
        """See `Client.frames`."""
        await self._sockets.run(self._core.refresh())
        return self._core.preparer.frames

    async def status(self) -> list[ShardStatus]:
        """See `Client.status`."""
        return await self._sockets.run(read_status(self._core))

    async def backlog(self) -> int:
        """See `Client.backlog`."""
        return await self._sockets.run(read_backlog(self._core))

    async def rejected(self, limit: int = 100, reason: str | None = None) -> list[Rejected]:
        """See `Client.rejected`."""
        return await self._sockets.run(read_rejected(self._core, limit, reason))

    async def redrive(self, reason: str | None = None) -> int:
        """See `Client.redrive`."""
        return await self._sockets.run(redrive(self._core, reason))

    async def aclose(self) -> None:
        """Close the connections to Redis. Leaving an `async with` block does the same."""
        await self._sockets.aclose()
        self._core.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

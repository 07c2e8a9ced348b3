"""Reads a stream from Redis once for all the clients that keep up with it.

A client has only its position. While the feed holds that position, the client takes its events from
there. At any other, it reads Redis by itself until it has caught up. So the feed waits for nobody,
and a client that is slow, resumes or meets a gap is treated just as if it were alone.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from functools import cached_property

from workers.client import AsyncClient, GapError, Update
from workers.client.short_positions import ShortSubscriber
from workers.client.subscribing import Stream
from workers.wire import read_subject

HELD_BYTES = 16 * 1024 * 1024
_BYTES_PER_UPDATE = 300
_RETRY_SECONDS = 1.0


class UpdateBatch:
    """Updates that were read together, and what their clients have made of them."""

    def __init__(self, updates: list[Update], end: str) -> None:
        self.updates = updates
        self.end = end
        """The position after them."""
        self.texts: dict[str | None, bytes] = {}
        """By the frame that was asked for."""

    @cached_property
    def size_bytes(self) -> int:
        return sum(len(one.data) + len(one.position) + _BYTES_PER_UPDATE for one in self.updates)

    def about(self, entity: str) -> list[Update]:
        """An entity's updates, with those that concern all entities."""
        indexes = [*self._by_entity.get(entity, ()), *self._by_entity.get(None, ())]
        return [self.updates[index] for index in sorted(indexes)]

    @cached_property
    def _by_entity(self) -> dict[str | None, list[int]]:
        found = defaultdict(list)
        for index, update in enumerate(self.updates):
            found[read_subject(update.data).entity].append(index)
        return found


class SharedFeed:
    """The newest batches of one stream. It reads only while it has clients."""

    def __init__(self, client: AsyncClient, stream: Stream) -> None:
        self._client = client
        self._stream = stream
        self._clients = 0
        self._task: asyncio.Task[None] | None = None
        self._has_read = asyncio.Event()
        self._batches: deque[tuple[str, UpdateBatch]] = deque()
        """Each with the position before it."""
        self._next: dict[str, tuple[UpdateBatch, int]] = {}
        """For each position that it holds, the batch and the index that follow."""
        self._end: str | None = None
        self._held_bytes = 0

    async def batches(self, after: str) -> AsyncGenerator[UpdateBatch | GapError, None]:
        """All that follows a position, and an empty batch for each second of silence."""
        own = None
        with self._reading():
            while True:
                if after == self._end or after in self._next:
                    own = None
                    batch = await self._take(after)
                else:
                    own = own or ShortSubscriber(self._client, self._stream, after)
                    try:
                        batch = UpdateBatch(await own.next_batch(), own.position)
                    except GapError as gap:
                        after = gap.position
                        yield gap
                        continue
                after = batch.end
                yield batch

    async def _take(self, after: str) -> UpdateBatch:
        if after == self._end:
            await self._has_read.wait()
        if after not in self._next:
            return UpdateBatch([], after)
        batch, index = self._next[after]
        return UpdateBatch(batch.updates[index:], batch.end) if index else batch

    @contextmanager
    def _reading(self) -> Iterator[None]:
        self._clients += 1
        self._task = self._task or asyncio.create_task(self._read())
        try:
            yield
        finally:
            self._clients -= 1
            if not self._clients:
                self._task.cancel()
                self._task = None
                self._forget()

    async def _read(self) -> None:
        """After a gap or a failure it starts afresh, and each client finds out for itself."""
        while True:
            subscriber = ShortSubscriber(self._client, self._stream, None)
            try:
                self._end = await subscriber.start_now()
                while True:
                    updates = await subscriber.next_batch()
                    self._add(self._end, UpdateBatch(updates, subscriber.position))
            except Exception:
                self._forget()
            await asyncio.sleep(_RETRY_SECONDS)

    def _add(self, after: str, batch: UpdateBatch) -> None:
        if batch.end != after:
            self._batches.append((after, batch))
            self._next |= {one: (batch, at) for at, one in enumerate(_starts(after, batch))}
            self._held_bytes += batch.size_bytes
            self._end = batch.end
        while self._held_bytes > HELD_BYTES and len(self._batches) > 1:
            before, oldest = self._batches.popleft()
            self._held_bytes -= oldest.size_bytes
            for position in _starts(before, oldest):
                self._next.pop(position, None)
        self._wake()

    def _forget(self) -> None:
        self._batches.clear()
        self._next.clear()
        self._end = None
        self._held_bytes = 0
        self._wake()

    def _wake(self) -> None:
        self._has_read.set()
        self._has_read.clear()


def _starts(before: str, batch: UpdateBatch) -> list[str]:
    """The position before each update."""
    return [before, *(update.position for update in batch.updates[:-1])]

"""Reads the output streams of all shards as one sequence, in the order of their entry ids.

A position holds, for each shard, the last id that was read and the count of entries added up to
it. Ids cannot show that entries were trimmed unread, but that count does.

A reshard moves entities, so an entity's entries can be in several shards, retired ones too. The
order of ids keeps them in order.
"""

import heapq
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, Generic, NamedTuple

from workers.client.core import ClientCore
from workers.client.operations import Command, Operation, Pause, T
from workers.storage.replies import as_dict, id_order

BATCH = 1000
"""The most entries that one read gives."""
IDLE_MS = 900
_FETCHED = 4 * BATCH
"""About how many entries are fetched at once, from all shards together."""
_MIN_PAGE = 20


class ShardPosition(NamedTuple):
    """How far one shard's stream has been read. If `seen` is None, its oldest entry is next."""

    id: str = "0-0"
    seen: int | None = None

    def __str__(self) -> str:
        return "start" if self.seen is None else f"{self.id}.{self.seen}"


class StreamInfo(NamedTuple):
    """How many entries a stream was given and has lost to trimming, and its range of ids."""

    added: int = 0
    trimmed: int = 0
    first_id: str = "0-0"
    last_id: str = "0-0"

    @property
    def end(self) -> ShardPosition:
        return ShardPosition(self.last_id, self.added)

    def holds(self, entry_id: bytes | str) -> bool:
        """Whether an entry that was added has not been trimmed."""
        is_in_range = id_order(self.first_id) <= id_order(entry_id) <= id_order(self.last_id)
        return is_in_range and self.trimmed < self.added

    def gap_after(self, position: ShardPosition) -> str | None:
        """Why the entries that follow a position cannot all be read, if that is so."""
        seen = position.seen
        if seen is None:
            return None
        if self.trimmed > seen:
            remedy = "read faster, or raise `retention` and `retention_mb`"
            return f"{self.trimmed - seen:,} entries were trimmed unread ({remedy})"
        if self.added < seen or (self.trimmed < seen and not self.holds(position.id)):
            return "Redis has lost entries (it was emptied or failed over)"
        return None


class StreamPage(NamedTuple):
    """The next entries of one shard's stream, and its info as it was just after that."""

    entries: deque[Any]
    is_full: bool
    info: StreamInfo


class StreamReader(ABC, Generic[T]):
    """Merges some streams of every shard. A subclass says what a gap does, and what an entry gives.

    `_positions` has one for each stream of each shard, and "index" means an index in that.
    """

    poll_seconds = 0.03
    """No one command can wait on several slots of a Cluster, so there the shards are polled."""

    def __init__(self, core: ClientCore, streams: Sequence[str]) -> None:
        self._core = core
        self._streams = streams
        self._positions: list[ShardPosition] = []
        self._pages: list[StreamPage] = []
        self._heads: list[tuple[tuple[int, int], int]] = []
        """A heap of each page's first id, with its index."""
        self._horizon = "0-0"
        """Up to this id, every stream is read before all are looked at again."""
        self._used_up: int | None = None
        """The index of a full page that was read to its end. What follows it may be next."""

    @abstractmethod
    def _check(self, pages: list[StreamPage]) -> None:
        """Deal with any gap between a position and its page."""

    @abstractmethod
    def _item(self, index: int, data: bytes) -> T:
        """What to give for an entry, once its position has moved to it."""

    def read(self) -> Operation[list[T]]:
        """The next entries, or none after about a second of silence. A failure skips nothing."""
        if self._used_up is not None:
            yield from self._refill(self._used_up)
        if not self._heads:
            yield from self._fill()
        items: list[T] = []
        while self._heads and self._used_up is None and len(items) < BATCH:
            _, index = heapq.heappop(self._heads)
            entry_id, fields = self._pages[index].entries.popleft()
            seen = self._positions[index].seen or 0
            self._positions[index] = ShardPosition(entry_id.decode(), seen + 1)
            items.append(self._item(index, fields[1]))
            self._queue(index)
        return items

    def _queue(self, index: int) -> None:
        entries, is_full, _ = self._pages[index]
        if entries:
            # One stream is in order already, which saves parsing its ids.
            order = id_order(entries[0][0]) if len(self._pages) > 1 else (0, 0)
            heapq.heappush(self._heads, (order, index))
        elif is_full:
            self._used_up = index

    def _fill(self) -> Operation[None]:
        """Fetch a page of every stream."""
        yield from self._add_shards()
        self._pages = yield from self._next_pages()
        self._check(self._pages)
        for index, (entries, _, info) in enumerate(self._pages):
            if self._positions[index].seen is None:
                self._positions[index] = ShardPosition(seen=info.trimmed)
                while entries and not info.holds(entries[0][0]):
                    entries.popleft()
            if entries:
                self._queue(index)

    def _refill(self, index: int) -> Operation[None]:
        """Fetch one stream's next page. A gap is left for `_fill` to find."""
        [page] = yield from self._fetch([index], self._page_size, self._horizon)
        self._used_up = None
        if page.info.gap_after(self._positions[index]):
            self._heads.clear()
        else:
            self._pages[index] = page
            self._queue(index)

    def _add_shards(self) -> Operation[None]:
        """Give a position to each shard that has none. All that a new shard was given is unread."""
        yield from self._core.refresh()
        new = range(len(self._positions), self._core.widest * len(self._streams))
        if all(at.seen is None for at in self._positions):
            self._positions += [ShardPosition()] * len(new)
        elif new:
            furthest = max(id_order(at.id) for at in self._positions)
            for index, info in zip(new, (yield from self._read_infos(new)), strict=True):
                # A position of 0.1.0 does not list the shards that were retired before it.
                is_retired = self._shard(index) >= self._core.shards
                is_past = is_retired and id_order(info.last_id) < furthest
                self._positions.append(info.end if is_past else ShardPosition(seen=0))

    def _next_pages(self) -> Operation[list[StreamPage]]:
        pages = yield from self._wait_for_entries(self._page_size)
        self._horizon = newest_id(pages)
        return pages

    def _wait_for_entries(self, count: int) -> Operation[list[StreamPage]]:
        """A page of every stream, once one has an entry or after about a second."""
        indexes = range(len(self._positions))
        can_block = self._core.route(0) == self._core.route(self._shard(indexes[-1]))
        deadline = time.monotonic() + IDLE_MS / 1000
        while True:
            pages = yield from self._fetch(indexes, count, block=can_block)
            if can_block or any(page.entries for page in pages) or time.monotonic() > deadline:
                return pages
            yield Pause(self.poll_seconds)

    def _fetch(
        self, indexes: Sequence[int], count: int, until: str = "+", block: bool = False
    ) -> Operation[list[StreamPage]]:
        """The info is read last, so it shows any trim that came before the entries were read.

        This is no transaction, because a full Redis 7.0 or 7.2 refuses even reads in one.
        """
        keys = list(map(self._key, indexes))
        ids = [self._positions[index].id for index in indexes]
        commands: list[tuple[int, Command]] = []
        if block:
            commands.append((0, ("XREAD", "COUNT", 1, "BLOCK", IDLE_MS, "STREAMS", *keys, *ids)))
        for shard, key, last_id in zip(map(self._shard, indexes), keys, ids, strict=True):
            commands.append((shard, ("XRANGE", key, f"({last_id}", until, "COUNT", count)))
            commands.append((shard, ("XINFO", "STREAM", key)))
        replies = (yield from self._core.ask_each(commands))[-2 * len(keys) :]
        return [
            StreamPage(deque(entries), len(entries) == count, _parse_info(info))
            for entries, info in zip(replies[::2], replies[1::2], strict=True)
        ]

    def _read_infos(self, indexes: Iterable[int]) -> Operation[list[StreamInfo]]:
        replies = yield from self._core.ask_each(
            [(self._shard(index), ("XINFO", "STREAM", self._key(index))) for index in indexes]
        )
        return list(map(_parse_info, replies))

    @property
    def _page_size(self) -> int:
        return min(max(_FETCHED // len(self._positions), _MIN_PAGE), BATCH)

    def _shard(self, index: int) -> int:
        return index // len(self._streams)

    def _stream(self, index: int) -> str:
        return self._streams[index % len(self._streams)]

    def _key(self, index: int) -> str:
        return self._core.keys(self._shard(index)).named(self._stream(index))


def newest_id(pages: list[StreamPage]) -> str:
    """The greatest id that any of their streams has given out."""
    return max((page.info.last_id for page in pages), key=id_order)


def _parse_info(reply: Any) -> StreamInfo:
    if isinstance(reply, Exception):  # there is no such stream yet
        return StreamInfo()
    fields = as_dict(reply)
    return StreamInfo(
        added=fields[b"entries-added"],
        trimmed=fields[b"entries-added"] - fields[b"length"],
        first_id=fields[b"recorded-first-entry-id"].decode(),
        last_id=fields[b"last-generated-id"].decode(),
    )

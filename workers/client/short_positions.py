"""A subscriber whose positions stay short with any number of shards, for HTTP headers.

The shards are read in one order: by entry id, then by shard. So the last entry read is a cut
through all of them. A short position holds that cut, and a checksum of how many entries each shard
had up to it. To resume, it counts them again. If any was trimmed unread, lost, or added behind the
cut by a clock that is late, the checksum differs, and that is a gap.
"""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from workers.client.asynchronous import AsyncClient
from workers.client.operations import Operation, Pause
from workers.client.streams import BATCH, ShardPosition, StreamInfo, StreamPage, newest_id
from workers.client.subscribing import Stream, Subscriber, Update
from workers.storage.replies import id_order

MAX_LISTED_SHARDS = 64
"""Up to this many shards, a position lists each one, and takes under 2 KB."""
SETTLE_SECONDS = 0.05
"""An id is trusted as a cut once it is this old: a Cluster's clocks may differ by so much."""

_LAST_SEQUENCE = 10**19 - 1
_SHORT = r"(\d{1,19})-(\d{1,19})\.(\d{1,4})of(\d{1,4})\.([0-9a-f]{16})"


class Cut(NamedTuple):
    """Where an entry stands in the order of all shards."""

    ms: int = 0
    sequence: int = 0
    shard: int = 0

    def last_id(self, shard: int) -> tuple[int, int]:
        """The greatest id that a shard can have up to the cut."""
        if shard <= self.shard or not (self.ms or self.sequence):
            return self.ms, self.sequence
        return (self.ms, self.sequence - 1) if self.sequence else (self.ms - 1, _LAST_SEQUENCE)


def _term(shard: int, seen: int) -> int:
    """One shard's part in the checksum."""
    text = b"%d %d" % (shard, seen)
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())


def _checksum(counts: Iterable[int]) -> int:
    return sum(_term(shard, seen) for shard, seen in enumerate(counts))


class ShortSubscriber(Subscriber):
    """Takes either form of position, and gives the short one above `MAX_LISTED_SHARDS`."""

    def __init__(self, client: AsyncClient, stream: Stream, after: str | None) -> None:
        short = re.fullmatch(f"{stream}:{_SHORT}", after or "", re.ASCII)
        if short and not MAX_LISTED_SHARDS < int(short[4]) <= 1024:
            short = None
        super().__init__(client._core, stream, None if short else after)
        self._run = client._sockets.run
        self._cut = Cut()
        self._checksum = 0
        self._is_counted = not short
        if short:
            self._cut = Cut(*map(int, short.groups()[:3]))
            self._positions = [ShardPosition()] * int(short[4])
            self._checksum = int(short[5], 16)

    async def start_now(self) -> str:
        """Start at the end of each stream, and return that position."""
        return await self._run(self._start_now())

    async def next_batch(self) -> list[Update]:
        if not self._is_counted:
            await self._run(self._resume())
        return await self._run(self.read())

    @property
    def _is_short(self) -> bool:
        return len(self._positions) > MAX_LISTED_SHARDS

    @property
    def position(self) -> str:
        if not self._is_short:
            return super().position
        ms, sequence, shard = self._cut
        shards = len(self._positions)
        return f"{self._name}:{ms}-{sequence}.{shard}of{shards}.{self._checksum % 2**64:016x}"

    def _start_now(self) -> Operation[str]:
        yield from self.start()
        if self._is_short:
            self._cut = self._furthest()
            yield Pause(SETTLE_SECONDS)
            yield from self._count_to_cut()
        return self.position

    def _furthest(self) -> Cut:
        read = (Cut(*id_order(at.id), shard) for shard, at in enumerate(self._positions))
        return max(self._cut, *read)

    def _resume(self) -> Operation[None]:
        expected = self._checksum
        infos = yield from self._count_to_cut()
        self._is_counted = True
        if (self._checksum - expected) % 2**64:
            for shard, info in enumerate(infos):
                if self._positions[shard].seen == info.trimmed:
                    self._positions[shard] = ShardPosition()  # it may still be losing entries
            raise self._gap_error(
                "entries were trimmed unread (read faster, or raise `retention` and "
                "`retention_mb`), or Redis has lost some or set its clock back"
            )

    def _count_to_cut(self) -> Operation[list[StreamInfo]]:
        """Find each shard's position, from how many of its entries follow the cut."""
        infos = yield from self._read_infos(range(len(self._positions)))
        positions = []
        for shard, info in enumerate(infos):
            last_read = "{}-{}".format(*min(self._cut.last_id(shard), id_order(info.last_id)))
            unread = yield from self._count(shard, last_read, info.last_id)
            positions.append(ShardPosition(last_read, info.added - unread))
        self._positions = positions
        self._checksum = _checksum(at.seen or 0 for at in positions)
        return infos

    def _count(self, shard: int, after: str, until: str) -> Operation[int]:
        """Redis cannot count a range of entries, so read it."""
        count = 0
        while after != until:
            read = "XRANGE", self._key(shard), f"({after}", until, "COUNT", BATCH
            [page] = yield from self._core.ask(shard, read)
            count += len(page)
            after = page[-1][0].decode() if page else until
        return count

    def _next_pages(self) -> Operation[list[StreamPage]]:
        """Let the newest id settle first, so that no entry is later added behind the cut."""
        if not self._is_short:
            return (yield from super()._next_pages())
        pages = yield from self._wait_for_entries(1)
        if not any(page.entries for page in pages):
            return pages
        self._horizon = newest_id(pages)
        yield Pause(SETTLE_SECONDS)
        return (yield from self._fetch(range(len(pages)), self._page_size, self._horizon))

    def _check(self, pages: list[StreamPage]) -> None:
        """First bring the cut and the checksum to where they will be after any gap."""
        if self._is_short:
            self._cut = self._furthest()
            self._checksum = _checksum(
                info.trimmed if at.seen is None or info.gap_after(at) else at.seen
                for at, (_, _, info) in zip(self._positions, pages, strict=True)
            )
        super()._check(pages)

    def _item(self, index: int, data: bytes) -> Update:
        if not self._is_short:
            return super()._item(index, data)
        entry_id, seen = self._positions[index]
        assert seen
        self._checksum += _term(index, seen) - _term(index, seen - 1)
        self._cut = max(self._cut, Cut(*id_order(entry_id), index))
        return Update(data, self.position)

"""Reads what Redis holds for history: each shard's journal, the truths and the tombstones."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace
from zstandard import ZstdError

from workers.history.answers import Truth, utc
from workers.history.tables import Rows
from workers.keys import Keys
from workers.storage.connection import AnyRedis
from workers.storage.journal import CommitRecord, position_of, read_record
from workers.storage.replies import id_after
from workers.storage.sharding import parse_counts

TRUTHS, FORGOTTEN = "truths", "forgotten"
"""With the shards' numbers, these are the names of the streams."""
_COUNTS = b"number", b"consumed", b"journaled"
_PAGE_BYTES = 1 << 20
_MAX_PAGE = 2000


class StreamCursor(msgspec.Struct, frozen=True, array_like=True):
    """How far a stream has been read. Only a journal's has more than an id."""

    id: str = "0-0"
    number: int = 0
    consumed: int = 0
    time_us: int = 0
    journaled: int = 0


class Gap(msgspec.Struct, frozen=True):
    """A stretch of time of which history lacks some."""

    shard: int | None
    """None for all."""
    since_us: int
    until_us: int
    batch: int
    """From this position on, nothing is missing."""
    reports: int
    """How many are known to be missing."""
    cause: str

    def note(self) -> str:
        start = f"from {utc(self.since_us)} to" if self.since_us else "before"
        count = f" of {self.reports:,} reports" if self.reports else ""
        return f"history has a gap{count} {start} {utc(self.until_us)}: {self.cause}"


class Tombstone(msgspec.Struct, frozen=True):
    """Removes an entity's rows up to a position, or with no entity those of a whole frame."""

    frame: str
    entity: str | None
    batch: int


def key_of(namespace: str, stream: str) -> str:
    if stream.isdigit():
        return Keys(namespace, int(stream)).journal
    return Keys(namespace, 0).named(stream)


def journal_count(redis: AnyRedis, namespace: str) -> int:
    """How many shards may have a journal. A reshard leaves those of retired shards."""
    found: Any = redis.hmget(Keys(namespace, 0).meta, ["shards", "widest"])
    shards, widest = found
    return max(*parse_counts(shards or b"1"), int(widest or 0))


ReadPage = Callable[[str, bytes, str, int], list[Any]]
"""Gives a stream's entries from one id to another, up to a count: each an id and its fields."""


def page_reader(redis: Any, namespace: str) -> ReadPage:
    return lambda stream, first, last, count: redis.xrange(
        key_of(namespace, stream), first, last, count
    )


class HistoryReader:
    """Reads streams from their cursors, which it moves. It collects rows, and the gaps it meets."""

    def __init__(self, read_page: ReadPage, cursors: dict[str, StreamCursor], rows: Rows) -> None:
        self._read_page = read_page
        self.cursors = dict(cursors)
        self.rows = rows
        self.gaps: list[Gap] = []
        self.lost = Counter[int]()
        """By shard: the entries that left the journal before they were read."""
        self.tombstones: list[Tombstone] = []
        self.batches: list[int] = []
        self.times_us: list[int] = []
        """With `batches`: the bounds of each entry that was read."""
        self.bytes = 0

    def read(self, stream: str, last: str = "+") -> Iterator[None]:
        """Read to the end of a stream, or to an id. Yields after each entry."""
        count = 8
        while page := self._read_page(stream, self._next_id(stream), last, count):
            sizes = [len(fields.get(b"data", b"")) for _, fields in page]
            for (entry_id, fields), size in zip(page, sizes, strict=True):
                self.bytes += size
                try:
                    self._add(stream, entry_id.decode(), fields)
                except (KeyError, ValueError, ZstdError):
                    # Skip a damaged entry. In a journal, the next entry then shows a gap.
                    last_read = self.cursors.get(stream, StreamCursor())
                    self.cursors[stream] = replace(last_read, id=entry_id.decode())
                yield
            if len(page) < count:
                return
            count = max(1, min(8 * count, _MAX_PAGE, _PAGE_BYTES * len(page) // (sum(sizes) + 1)))

    def _next_id(self, stream: str) -> bytes:
        return id_after(self.cursors.get(stream, StreamCursor()).id.encode())

    def _add(self, stream: str, entry_id: str, fields: dict[bytes, bytes]) -> None:
        batch = position_of(entry_id)
        cursor = StreamCursor(entry_id)
        if stream == FORGOTTEN:
            self.tombstones.append(msgspec.json.decode(fields[b"data"], type=Tombstone))
        elif stream == TRUTHS:
            self.rows.add_truth(batch, msgspec.json.decode(fields[b"data"], type=Truth))
            self.batches.append(batch)
        else:
            record = read_record(fields[b"data"])
            number, consumed, journaled = (int(fields[name]) for name in _COUNTS)
            last = self.cursors.get(stream, StreamCursor())
            if gap := _gap(int(stream), last, StreamCursor(entry_id, number, consumed), record):
                self.gaps.append(gap)
                self.lost[int(stream)] += max(0, journaled - last.journaled)
            self.rows.add_record(int(stream), batch, record)
            self.batches.append(batch)
            self.times_us += record.since_us, record.until_us
            after = consumed + record.consumed, record.until_us, journaled + record.consumed
            cursor = StreamCursor(entry_id, number, *after)
        self.cursors[stream] = cursor


def _gap(shard: int, last: StreamCursor, entry: StreamCursor, record: CommitRecord) -> Gap | None:
    """What is missing between the last entry that was read and this one."""
    missing = entry.consumed - last.consumed
    if entry.number <= last.number or missing < 0:
        cause = "Redis lost its data, or went back to an earlier state"
    elif entry.number > last.number + 1 and (missing or last.number):
        cause = "it left the journal before a recorder wrote it to this history folder"
    elif missing:
        cause = "workers kept no history then"
    else:
        return None
    times_us = min(last.time_us, record.since_us), max(last.time_us, record.since_us)
    return Gap(shard, *times_us, position_of(entry.id), max(0, missing), cause)

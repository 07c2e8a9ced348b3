"""One consistent view of history: the folder's files, and what only Redis holds yet."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import duckdb

from fusion.limits import NEVER, TICK_MS
from workers.config import stored_frame_names
from workers.errors import UnavailableError
from workers.history.folder import HistoryFolder, Manifest, Segment, without_forgotten
from workers.history.streams import (
    FORGOTTEN,
    TRUTHS,
    Gap,
    HistoryReader,
    StreamCursor,
    journal_count,
    page_reader,
)
from workers.history.tables import ALL_BATCHES, TABLES, Batches, Rows, between, open_tables
from workers.keys import Keys, shard_of
from workers.storage.connection import AnyRedis
from workers.storage.journal import id_at
from workers.storage.replies import id_order, time_us
from workers.storage.sharding import routing_count

_THREADS = 2
_INSERTED_AT_ONCE_BYTES = 16 << 20
_MAX_NOTES = 10
_FIRST_SEARCHED = 16


def find_folder(redis: AnyRedis, namespace: str, path: str | None) -> HistoryFolder | None:
    """The folder under our own config's `path`, or else the one that the recorder last named."""
    if path and (own := HistoryFolder.under(path, namespace)).exists():
        return own
    recorded: Any = redis.hget(Keys(namespace, 0).recorded, "path")
    if recorded and (theirs := HistoryFolder(Path(recorded.decode()))).exists():
        return theirs
    return None


@contextmanager
def open_past(
    redis: AnyRedis, namespace: str, path: str | None, entity: str | None = None
) -> Iterator["Past"]:
    """With an `entity`, the view is quicker to open, and is whole only for that one."""
    folder = find_folder(redis, namespace, path)
    try:
        with ExitStack() as stack:
            if folder:
                stack.enter_context(folder.reading())
            spill = stack.enter_context(tempfile.TemporaryDirectory(prefix="dsfusion-"))
            database = stack.enter_context(open_tables(spill, _THREADS))
            yield Past(redis, namespace, folder, database, entity)
    except (duckdb.IOException, duckdb.InvalidInputException) as error:
        raise UnavailableError(
            f"cannot read history ({error}); if a file is damaged, delete it, and the recorder "
            "writes what it can of it again"
        ) from None


class Past:
    """Gives SQL for each table's rows, and says what is missing from them."""

    def __init__(
        self,
        redis: AnyRedis,
        namespace: str,
        folder: HistoryFolder | None,
        database: duckdb.DuckDBPyConnection,
        entity: str | None,
    ) -> None:
        self._redis: Any = redis
        self._namespace = namespace
        self._read_page = page_reader(redis, namespace)
        self._folder = folder
        self.database = database
        self._manifest = manifest = folder.load() if folder else Manifest()
        self.segments = manifest.segments
        self.now_us = time_us(self._redis.time())
        found: Any = redis.hmget(Keys(namespace, 0).meta, ["shards", "widest"])
        stored, widest = found
        self._shards = list(range(journal_count(redis, namespace)))
        if entity is not None and not widest:
            self._shards = [shard_of(entity, routing_count(stored, 1))]
        self.gaps = [gap for gap in manifest.gaps if gap.shard in (None, *self._shards)]
        self.unread_us = min(map(self._oldest_unread_us, self._shards))
        """The arrival of the oldest report that no worker has processed."""
        self.settled_us = min(self.now_us, self.unread_us - 1)
        """Every result up to this time has been published."""
        self.woken_us = 0
        """The time that timers have run to."""
        self._read_tail(entity)

    def rows(
        self, table: str, since_us: int = 0, until_us: int = NEVER, batches: Batches = ALL_BATCHES
    ) -> str:
        """A subquery with at least the rows of these times and positions."""
        segments = [
            one
            for one in self.segments
            if one.since_us <= until_us and since_us <= one.until_us
            if one.first_batch <= batches[1] and batches[0] <= one.last_batch
        ]
        return self._rows_in(table, segments, has_tail=True)

    def rows_between(self, table: str, batches: Batches, until_us: int = NEVER) -> str:
        """A subquery with just the rows of these positions. It may leave out those after a time."""
        return f"(FROM {self.rows(table, 0, until_us, batches)} WHERE {between(batches)})"

    def _rows_in(self, table: str, segments: list[Segment], has_tail: bool) -> str:
        """A subquery with the rows of some segments. The tail is what only Redis holds."""
        rows = table if has_tail else f"(FROM {table} LIMIT 0)"
        if self._folder:
            intact = [one for one in segments if table in one.files and self._is_intact(one, table)]
            if files := self._folder.scan(table, intact):
                rows = f"(FROM {files} UNION ALL FROM {rows})"
        return f"({without_forgotten(rows, self._tombstones)})"

    def newest(
        self, table: str, columns: str, where: str, until_us: int, count: int = 1, since_us: int = 0
    ) -> list[Any]:
        """The last rows that meet a condition: each one's batch, and some columns.

        Files are searched from the newest, and only as far back as is needed.
        """
        waiting = [
            one for one in self.segments if one.since_us <= until_us and since_us <= one.until_us
        ]
        waiting.sort(key=lambda segment: -segment.last_batch)
        order = f'ORDER BY batch DESC, "row" DESC LIMIT {count}'
        found: list[Any] = []
        size = _FIRST_SEARCHED
        while True:
            rows = self._rows_in(table, waiting[:size], has_tail=size == _FIRST_SEARCHED)
            found += self.fetch(f"SELECT batch, {columns} FROM {rows} WHERE {where} {order}")
            found = sorted(found, key=lambda row: -row[0])[:count]
            del waiting[:size]
            if not waiting or (len(found) == count and found[-1][0] > waiting[0].last_batch):
                return found
            size *= 4

    def fetch(self, query: str, *parameters: object) -> list[Any]:
        return self.database.execute(query, parameters).fetchall()

    def load_batches(self, shard: int, batches: Batches) -> None:
        """Make the view whole for all entities in a stretch of one shard's journal."""
        cursor = self._manifest.cursors.get(str(shard), StreamCursor())
        first = max(cursor.id, id_at(batches[0] - 1), key=id_order)
        if id_order(first) >= id_order(last := id_at(batches[1])):
            return
        for table in TABLES.keys() - {"truths"}:
            self.database.execute(
                f"DELETE FROM {table} WHERE shard = {shard} AND {between(batches)}"
            )
        cursors = {str(shard): StreamCursor(first)}
        self._load(HistoryReader(self._read_page, cursors, Rows()), str(shard), last)

    def notes(self, since_us: int, until_us: int, after_batch: int = 0) -> list[str]:
        """What is missing from a stretch of time. Ask after the queries, which may find damage."""
        notes = [
            gap.note()
            for gap in self.gaps
            if gap.batch > after_batch and gap.since_us <= until_us and since_us <= gap.until_us
        ]
        if len(notes) > _MAX_NOTES:
            notes[_MAX_NOTES - 1 :] = [f"history has {len(notes) - _MAX_NOTES + 1:,} more gaps"]
        return notes

    def _is_intact(self, segment: Segment, table: str) -> bool:
        assert self._folder
        is_intact = self._folder.is_intact(table, segment.files[table])
        if not is_intact and segment.damage_gap not in self.gaps:
            self.gaps.append(segment.damage_gap)
        return is_intact

    def _oldest_unread_us(self, shard: int) -> int:
        oldest = self._redis.xrange(Keys(self._namespace, shard).evidence, count=1)
        return 1000 * id_order(oldest[0][0])[0] if oldest else NEVER

    def _read_tail(self, entity: str | None) -> None:
        reader = HistoryReader(self._read_page, self._manifest.cursors, Rows(entity))
        self._load(reader, FORGOTTEN)
        self._load(reader, TRUTHS)
        for shard in self._shards:
            keys = Keys(self._namespace, shard)
            *counts, frames = self._redis.hmget(keys.meta, "consumed", "woken", "frames")
            consumed, woken_ms = (int(count or 0) for count in counts)
            if entity is None and frames:
                self._settle_by_timers(map(keys.timers, stored_frame_names(frames)))
            self.woken_us = max(self.woken_us, 1000 * woken_ms)
            self._load(reader, str(shard))
            last = reader.cursors.get(str(shard), StreamCursor())
            if consumed > last.consumed:
                times = last.time_us, self.now_us, ALL_BATCHES[1]
                cause = "it is neither in the journal nor in a history folder that is found here"
                reader.gaps.append(Gap(shard, *times, consumed - last.consumed, cause))
        self.gaps += reader.gaps
        self._tombstones = self._manifest.tombstones + reader.tombstones

    def _settle_by_timers(self, keys: Iterable[str]) -> None:
        for key in keys:
            for _, due_ms in self._redis.zrange(key, 0, 0, withscores=True):
                self.settled_us = min(self.settled_us, 1000 * (int(due_ms) - TICK_MS))

    def _load(self, reader: HistoryReader, stream: str, last: str = "+") -> None:
        for _ in reader.read(stream, last):
            if reader.rows.bytes >= _INSERTED_AT_ONCE_BYTES:
                reader.rows.insert(self.database)
        reader.rows.insert(self.database)

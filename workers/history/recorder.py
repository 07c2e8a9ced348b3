"""Moves the journals from Redis to the history folder."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import zip_longest
from typing import Any

import duckdb
import redis
from msgspec.structs import replace

from workers.config import Config
from workers.errors import UnavailableError
from workers.history.folder import (
    DamagedManifestError,
    HistoryFolder,
    Manifest,
    Segment,
    SegmentFile,
    without_forgotten,
)
from workers.history.maintenance import MAX_TEXT_BYTES, Maintenance, segment_bytes
from workers.history.streams import (
    FORGOTTEN,
    TRUTHS,
    Gap,
    HistoryReader,
    StreamCursor,
    journal_count,
    key_of,
)
from workers.history.tables import TABLES, Rows, open_tables
from workers.keys import Keys
from workers.storage.connection import FAILURES, AnyRedis
from workers.storage.in_force import read_stored
from workers.storage.journal import time_at
from workers.storage.link import WHEN_FULL, Link
from workers.storage.outage import Outage
from workers.storage.replies import as_dict, id_after, id_order, time_us

FLUSH_SECONDS = 10.0
POLL_SECONDS = 0.25
GRACE_SECONDS = 600
"""What is recorded stays in Redis this long, if there is room: for a second recorder that has its
own folder, for readers that have none, and to write a damaged file again."""
_FLUSH_REPORTS = 150_000
_JOINED_GAPS_US = 60_000_000

log = logging.getLogger(__name__)


class FolderError(UnavailableError):
    """The history folder cannot be written."""


class Recorder:
    """Any number can run at once. Those that share a folder take turns."""

    def __init__(self, client: AnyRedis, config: Config, folder: HistoryFolder | None = None):
        self._redis: Any = client
        self._file_config = self._config = config
        self._stored = b""
        self._namespace = config.redis.namespace
        self.folder = folder or HistoryFolder.under(config.history.path, self._namespace)
        self._cursors: dict[str, StreamCursor] = {}
        self._due_at = -math.inf

    def run(self, pause: Callable[[float], bool]) -> None:
        """Record until `pause`, which sleeps, returns True. After a failure it tries again."""
        outage = Outage(self._config.redis.url)
        last_failure = ""
        is_last = False
        while True:
            seconds = POLL_SECONDS * min(max(1, len(self._cursors) // 8), 8)
            try:
                if (is_last or self._is_due()) and self.step():
                    seconds = 0
                if last_failure:
                    log.info("the history folder works again")
                last_failure = ""
                outage.ended()
            except FolderError as error:
                if str(error) != last_failure:
                    log.error("cannot record; trying again", extra={"cause": str(error)})
                last_failure = str(error)
                seconds = 1
            except (UnavailableError, *FAILURES) as error:
                seconds = outage.failed(error)
            if is_last:
                return
            is_last = pause(seconds)

    def drain(self) -> None:
        """Record all that Redis holds, and finish the maintenance."""
        while self.step():
            pass

    def step(self) -> bool:
        """Write at most one segment, and do some maintenance. True if more work is waiting."""
        self._due_at = -math.inf
        if (stored := read_stored(self._redis, self._namespace).config) != self._stored:
            self._config = self._file_config.with_stored(stored) if stored else self._file_config
            self._stored = stored
        has_more = False
        try:
            if self._config.history.keep != "off" or self.folder.exists():
                with self.folder.writing():
                    has_more = self._work()
        except (OSError, duckdb.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error)
            raise FolderError(
                f"history.path: cannot write to {self.folder.root} ({cause}); make room or allow "
                "writing there, lower `max_gb`, or give another path"
            ) from None
        if not has_more:
            self._due_at = time.monotonic() + FLUSH_SECONDS
        return has_more

    def _is_due(self) -> bool:
        """Whether to write now: early if a quarter of a journal is unread, as it may be full."""
        if time.monotonic() >= self._due_at:
            return True
        reports = 0
        for shard in range(journal_count(self._redis, self._namespace)):
            keys, cursor = Keys(self._namespace, shard), self._cursor(str(shard))
            number, consumed = (
                int(count or 0)
                for count in self._redis.hmget(keys.meta, "journal_number", "consumed")
            )
            if number > cursor.number:
                reports += consumed - cursor.consumed
                if 0 < self._redis.xlen(keys.journal) <= 4 * (number - cursor.number):
                    return True
        return reports >= _FLUSH_REPORTS

    def _cursor(self, stream: str) -> StreamCursor:
        return self._cursors.get(stream, StreamCursor())

    def _work(self) -> bool:
        manifest = self._load()
        self.folder.remove_unlisted(manifest)
        now_us = time_us(self._redis.time())
        with closing(open_tables(str(self.folder.drafts), threads=1)) as database:
            maintenance = Maintenance(self.folder, database, manifest, self._config.history)
            maintenance.expire(now_us)
            self._repair(database, manifest)
            is_behind = self._record(database, manifest)
            self._release(manifest, now_us)
            maintenance.expire(now_us)
            if maintenance.purge() or is_behind:
                return True
            is_purged = all(one.purged == manifest.all_tombstones for one in manifest.segments)
            if manifest.tombstones and is_purged:
                manifest.tombstones_done = manifest.all_tombstones
                manifest.tombstones = []
                self.folder.save(manifest)
            return maintenance.merge()

    def _load(self) -> Manifest:
        with suppress(DamagedManifestError):
            if self.folder.exists():
                return self.folder.load()
        if aside := self.folder.set_aside():
            log.error("the manifest is lost; moved the files aside", extra={"folder": str(aside)})
        self.folder.save(manifest := Manifest())
        return manifest

    def _record(self, database: duckdb.DuckDBPyConnection, manifest: Manifest) -> bool:
        """Write what is new as one segment. True if some had to be left."""
        reader = HistoryReader(self._read_confirmed, manifest.cursors, Rows())
        list(reader.read(FORGOTTEN))  # first, so that all that they remove is read after them
        journals = map(str, range(journal_count(self._redis, self._namespace)))
        most_bytes = segment_bytes(self._config.history)
        is_behind = False
        for _ in zip_longest(*map(reader.read, [TRUTHS, *journals])):
            if is_behind := reader.bytes >= most_bytes or reader.rows.bytes >= MAX_TEXT_BYTES:
                break
        sources = {
            stream: (manifest.cursors.get(stream, StreamCursor()), cursor.id)
            for stream, cursor in reader.cursors.items()
            if cursor != manifest.cursors.get(stream)
        }
        if not sources:
            return False
        manifest.cursors = reader.cursors
        manifest.tombstones += reader.tombstones
        sources.pop(FORGOTTEN, None)
        counts = manifest.all_tombstones, reader.rows.bytes
        files = self._write(database, manifest, reader, list(TABLES))
        if files:
            times_us = reader.times_us or list(map(time_at, reader.batches))
            bounds = min(times_us), max(times_us), min(reader.batches), max(reader.batches)
            manifest.segments.append(Segment(files, *bounds, sources, *counts))
        manifest.lost = dict(reader.lost + Counter(manifest.lost))
        for gap in reader.gaps:
            _add_gap(manifest, gap)
        self.folder.publish(manifest, files)
        for gap in reader.gaps:
            log.warning("history has a gap", extra={"shard": gap.shard, "cause": gap.note()})
        return is_behind

    def _write(
        self,
        database: duckdb.DuckDBPyConnection,
        manifest: Manifest,
        reader: HistoryReader,
        tables: list[str],
    ) -> dict[str, SegmentFile]:
        reader.rows.insert(database)
        queries = {table: without_forgotten(table, manifest.tombstones) for table in tables}
        files = self.folder.write(database, manifest, queries)
        database.execute("; ".join(f"TRUNCATE {table}" for table in TABLES))
        return files

    def _repair(self, database: duckdb.DuckDBPyConnection, manifest: Manifest) -> None:
        """Write damaged files again, from what Redis still holds of them."""
        for at, segment in enumerate(manifest.segments):
            files = segment.files
            if not (tables := [one for one in files if not self.folder.is_intact(one, files[one])]):
                continue
            cursors = {stream: before for stream, (before, _) in segment.sources.items()}
            reader = HistoryReader(self._read_confirmed, cursors, Rows())
            is_whole = True
            for stream, (_, last_id) in segment.sources.items():
                list(reader.read(stream, last_id))
                is_whole &= reader.cursors[stream].id == last_id
            known = {gap.batch for gap in manifest.gaps}
            if not is_whole or any(gap.batch not in known for gap in reader.gaps):
                _add_gap(manifest, segment.damage_gap)
            tombstones = HistoryReader(self._read_confirmed, {}, Rows())
            list(tombstones.read(FORGOTTEN))
            manifest.tombstones += tombstones.tombstones
            files = self._write(database, manifest, reader, tables)
            intact = {table: file for table, file in segment.files.items() if table not in tables}
            manifest.segments[at] = replace(segment, files=intact | files)
            self.folder.publish(manifest, files)
            log.error("files were damaged; wrote them again from Redis", extra={"tables": tables})

    def _read_confirmed(self, stream: str, first: bytes, last: str, count: int) -> list[Any]:
        """A page that no failover can take back, or its commits would be done and recorded again.

        Replicas confirm only a connection's own writes, so one follows the read on its connection.
        """
        key = key_of(self._namespace, stream)
        if not self._redis.xrange(key, first, last, 1):
            return []
        keys = Keys(self._namespace, int(stream) if stream.isdigit() else 0)
        with Link(self._redis, key, self._config.redis.wait_replicas) as link:
            page = link.ask("XRANGE", key, first, last, "COUNT", count)
            link.replicate(
                link.run(WHEN_FULL, [keys.recorded], ["HSET", "path", str(self.folder.root)])
            )()
            return [(entry_id, as_dict(fields)) for entry_id, fields in page()]

    def _release(self, manifest: Manifest, now_us: int) -> None:
        """Tell the workers how far we are, and remove from Redis what is past `GRACE_SECONDS`."""
        keep = self._config.history.keep
        for stream, cursor in manifest.cursors.items():
            # Tombstones also hide an entity's results in the output streams.
            seconds = keep if stream == FORGOTTEN and keep != "off" else 0
            grace_id = b"%d-0" % max(0, now_us // 1000 - 1000 * max(seconds, GRACE_SECONDS))
            first_kept = min(id_after(cursor.id.encode()), grace_id, key=id_order)
            self._redis.xtrim(key_of(self._namespace, stream), None, False, first_kept)
            if stream.isdigit() and cursor != self._cursors.get(stream):
                progress = {
                    "journaled": cursor.journaled,
                    "lost": manifest.lost.get(int(stream), 0),
                }
                with suppress(redis.OutOfMemoryError):
                    self._redis.hset(Keys(self._namespace, int(stream)).recorded, mapping=progress)
        self._cursors = manifest.cursors


def _add_gap(manifest: Manifest, gap: Gap) -> None:
    """Gaps that follow each other closely become one, so that the manifest stays small."""
    for last in [one for one in manifest.gaps if _is_continued_by(one, gap)]:
        manifest.gaps.remove(last)
        gap = replace(gap, since_us=last.since_us, reports=last.reports + gap.reports)
    manifest.gaps.append(gap)


def _is_continued_by(first: Gap, second: Gap) -> bool:
    is_alike = (first.shard, first.cause) == (second.shard, second.cause)
    return is_alike and 0 <= second.since_us - first.until_us < _JOINED_GAPS_US

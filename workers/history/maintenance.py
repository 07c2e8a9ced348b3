"""Keeps the history folder within its limits, in few files, and free of forgotten entities."""

from collections.abc import Iterator

import duckdb
from msgspec.structs import replace

from workers.config import HistorySettings
from workers.history.folder import HistoryFolder, Manifest, Segment, is_forgotten, without_forgotten
from workers.history.streams import Gap, StreamCursor
from workers.history.tables import TABLES
from workers.storage.journal import time_at

SEGMENT_BYTES = 8 << 20
MAX_TEXT_BYTES = 64 << 20
"""Of one segment, which must fit in memory however well it compresses."""
MERGED_AT_ONCE = 16
_SEGMENTS_PER_LIMIT = 16
_WAIT_SECONDS = 0.5
"""How long to wait for readers to finish. After that, the work is left for the next step."""


def segment_bytes(settings: HistorySettings) -> float:
    """The size that a segment should have."""
    return min(SEGMENT_BYTES, 1e9 * settings.max_gb / _SEGMENTS_PER_LIMIT)


class Maintenance:
    """Expires, purges and merges a manifest's segments. Use it inside `HistoryFolder.writing`."""

    def __init__(
        self,
        folder: HistoryFolder,
        database: duckdb.DuckDBPyConnection,
        manifest: Manifest,
        settings: HistorySettings,
    ) -> None:
        self._folder = folder
        self._database = database
        self._manifest = manifest
        self._settings = settings

    def expire(self, now_us: int) -> None:
        """Remove the segments that are past `keep`, and the oldest of those past `max_gb`."""
        manifest, keep = self._manifest, self._settings.keep
        if keep == "off":
            return
        excess_bytes = sum(one.bytes for one in manifest.segments) - 1e9 * self._settings.max_gb
        self._folder.expire_aside(now_us / 1e6 - keep, -excess_bytes)
        gone = []
        for segment in manifest.segments:
            if excess_bytes <= 0 and time_at(segment.last_batch) >= now_us - 1e6 * keep:
                break
            excess_bytes -= segment.bytes
            gone.append(segment)
        if not gone:
            return
        with self._folder.without_readers(_WAIT_SECONDS) as is_free:
            if is_free:
                until_us = max(one.until_us for one in gone)
                batch = 1 + max(one.last_batch for one in gone)
                expired = Gap(None, 0, until_us, batch, 0, "it was past `keep` or `max_gb`")
                manifest.gaps = [expired, *(gap for gap in manifest.gaps if gap.batch > batch)]
                del manifest.segments[: len(gone)]
                self._folder.remove_unlisted(manifest)  # first, since a full disk takes no manifest
                self._folder.save(manifest)

    def purge(self) -> bool:
        """Apply the tombstones to one more segment. False if there is nothing that it can do."""
        manifest = self._manifest
        waiting = [one for one in manifest.segments if one.purged < manifest.all_tombstones]
        for segment in waiting:
            tables = [table for table in segment.files if self._has_forgotten(table, segment)]
            if tables:
                return self._rewrite([segment], tables)
            at = manifest.segments.index(segment)
            manifest.segments[at] = replace(segment, purged=manifest.all_tombstones)
        if waiting:
            self._folder.save(manifest)
        return False

    def merge(self) -> bool:
        """Make one segment of some small ones. False if there is nothing that it can do."""
        groups = list(self._groups())
        for group in groups:
            if len(group) >= (MERGED_AT_ONCE if group is groups[-1] else 2):
                return self._rewrite(group, list(TABLES))
        return False

    def _groups(self) -> Iterator[list[Segment]]:
        """The segments in runs that would each be small enough as one, in bytes and in time."""
        group: list[Segment] = []
        size = text_bytes = 0
        for segment in self._manifest.segments:
            size += segment.bytes
            text_bytes += segment.text_bytes
            span_us = time_at(segment.last_batch) - time_at((group or [segment])[0].first_batch)
            is_over = size > segment_bytes(self._settings) or text_bytes > MAX_TEXT_BYTES
            if group and (is_over or span_us > 1e6 * self._settings.span_seconds):
                yield group
                group = []
                size = segment.bytes
                text_bytes = segment.text_bytes
            group.append(segment)
        yield group

    def _has_forgotten(self, table: str, segment: Segment) -> bool:
        rows, test = self._folder.scan(table, [segment]), is_forgotten(self._manifest.tombstones)
        query = f"SELECT 1 FROM {rows} AS t WHERE {test} LIMIT 1"
        return bool(self._database.execute(query).fetchall())

    def _rewrite(self, group: list[Segment], tables: list[str]) -> bool:
        """Replace adjacent segments by one. The other tables keep the first one's files."""
        folder, manifest = self._folder, self._manifest
        with folder.without_readers(_WAIT_SECONDS) as is_free:
            if not is_free:
                return False
        queries = {
            table: without_forgotten(rows, manifest.tombstones)
            for table in tables
            if (rows := folder.scan(table, group))
        }
        written = folder.write(self._database, manifest, queries)
        sources: dict[str, tuple[StreamCursor, str]] = {}
        for segment in group:
            for stream, (before, last_id) in segment.sources.items():
                sources[stream] = sources.get(stream, (before,))[0], last_id
        merged = Segment(
            {table: file for table, file in group[0].files.items() if table not in tables}
            | written,
            min(one.since_us for one in group),
            max(one.until_us for one in group),
            min(one.first_batch for one in group),
            max(one.last_batch for one in group),
            sources,
            manifest.all_tombstones,
            sum(one.text_bytes for one in group),
        )
        with folder.without_readers(_WAIT_SECONDS) as is_free:
            if is_free:
                at = manifest.segments.index(group[0])
                manifest.segments[at : at + len(group)] = [merged]
                folder.publish(manifest, written)
            return is_free

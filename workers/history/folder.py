"""A namespace's history on disk: a folder of Parquet files for each table, and their manifest.

The files that were written together are a *segment*. A file counts once the manifest lists it, and
the manifest is replaced whole, with the cursors. So a crash at any moment loses or doubles nothing.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import duckdb
import msgspec

from workers.errors import ConfigError
from workers.files import put_in_place, try_lock
from workers.history.streams import Gap, StreamCursor, Tombstone
from workers.history.tables import TABLES
from workers.sql import file_pattern, literal, text

MANIFEST_FORMAT = 1
_PARQUET = (
    "FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, ROW_GROUP_SIZE 8192, USE_TMP_FILE false"
)


class DamagedManifestError(ConfigError):
    """The manifest cannot be read."""


class SegmentFile(msgspec.Struct, frozen=True, array_like=True):
    """One table's file of a segment."""

    number: int
    bytes: int


class Segment(msgspec.Struct, frozen=True):
    """Files that were written together, and the bounds of their rows."""

    files: dict[str, SegmentFile]
    since_us: int
    until_us: int
    first_batch: int
    last_batch: int
    sources: dict[str, tuple[StreamCursor, str]]
    """For each stream that it came from: the cursor before it, and its last id."""
    purged: int
    """How many of all the tombstones that there have been are applied to it."""
    text_bytes: int = 0
    """About what its rows take in memory."""

    @property
    def bytes(self) -> int:
        return sum(file.bytes for file in self.files.values())

    @property
    def damage_gap(self) -> Gap:
        """What history lacks if one of its files is damaged."""
        bounds = self.since_us, self.until_us, self.last_batch + 1
        return Gap(None, *bounds, 0, "a file of the history folder is damaged or missing")


class Manifest(msgspec.Struct):
    """What the folder holds, and how far each stream has been read."""

    format: int = MANIFEST_FORMAT
    files_written: int = 0
    cursors: dict[str, StreamCursor] = {}
    segments: list[Segment] = []
    """Oldest first."""
    gaps: list[Gap] = []
    lost: dict[int, int] = {}
    """By shard: all the entries that ever left the journal before they were read."""
    tombstones: list[Tombstone] = []
    """Those that are not yet applied everywhere."""
    tombstones_done: int = 0

    @property
    def all_tombstones(self) -> int:
        return self.tombstones_done + len(self.tombstones)


class HistoryFolder:
    """Reads and writes the files. Only one writer may work at a time: see `writing`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.drafts = root / ".drafts"
        self._manifest = root / "manifest.json"

    @classmethod
    def under(cls, path: str, namespace: str) -> "HistoryFolder":
        """Namespaces can share a `path`."""
        name = namespace if namespace.strip(".") else namespace.replace(".", "%2E")
        return cls(Path(path).absolute() / name)

    def exists(self) -> bool:
        return os.path.exists(self._manifest)  # noqa: PTH110 (False, too, if it is out of reach)

    def path(self, table: str, file: SegmentFile) -> Path:
        return self.root / table / f"{file.number:010}.parquet"

    def scan(self, table: str, segments: Iterable[Segment]) -> str | None:
        """SQL for a table's rows in some segments, or None if they have none."""
        files = [segment.files[table] for segment in segments if table in segment.files]
        paths = ", ".join(literal(file_pattern(self.path(table, file))) for file in files)
        return f"read_parquet([{paths}], hive_partitioning = false)" if files else None

    def is_intact(self, table: str, file: SegmentFile) -> bool:
        """False if it is missing, or was cut short."""
        try:
            return self.path(table, file).stat().st_size == file.bytes
        except FileNotFoundError:
            return False

    def load(self) -> Manifest:
        if not self._manifest.exists():
            return Manifest()
        try:
            manifest = msgspec.json.decode(self._manifest.read_bytes(), type=Manifest)
        except msgspec.DecodeError as error:
            raise DamagedManifestError(
                f"{self._manifest} is damaged ({error}); put back a copy, or run "
                "`dsfusion record`, which moves the files aside and starts again"
            ) from None
        if manifest.format > MANIFEST_FORMAT:
            raise ConfigError(
                f"{self.root} has format {manifest.format}, and this release reads up to "
                f"{MANIFEST_FORMAT}; upgrade dsfusion"
            )
        return manifest

    def save(self, manifest: Manifest) -> None:
        draft = self.drafts / self._manifest.name
        draft.write_bytes(msgspec.json.encode(manifest))
        put_in_place(draft, self._manifest)

    def write(
        self, database: duckdb.DuckDBPyConnection, manifest: Manifest, queries: dict[str, str]
    ) -> dict[str, SegmentFile]:
        """Write each table's query, if it has rows, as a draft. `publish` puts those in place."""
        files = {}
        for table, query in queries.items():
            manifest.files_written += 1
            draft = self.drafts / f"{manifest.files_written}.draft"
            ordered = f'FROM ({query}) ORDER BY entity, frame, batch, "row"'
            copy = database.execute(f"COPY ({ordered}) TO {literal(draft)} ({_PARQUET})")
            if copy.fetchall()[0][0]:
                files[table] = SegmentFile(manifest.files_written, draft.stat().st_size)
        return files

    def publish(self, manifest: Manifest, files: dict[str, SegmentFile]) -> None:
        """Put drafts in place, save a manifest that lists them, and remove what it does not."""
        for table, file in files.items():
            (self.root / table).mkdir(exist_ok=True)
            put_in_place(self.drafts / f"{file.number}.draft", self.path(table, file))
        self.save(manifest)
        self.remove_unlisted(manifest)

    def remove_unlisted(self, manifest: Manifest) -> None:
        for table in TABLES:
            files = (one.files[table] for one in manifest.segments if table in one.files)
            listed = {self.path(table, file) for file in files}
            for path in set(self._own_files(table)) - listed:
                path.unlink()

    def set_aside(self) -> Path | None:
        """Move all the files to a new folder, which is returned, if there are any."""
        tables = [table for table in TABLES if any(self._own_files(table))]
        aside = self.root / time.strftime("unlisted-%Y%m%dT%H%M%SZ", time.gmtime())
        for table in tables:
            aside.mkdir(exist_ok=True)
            (self.root / table).rename(aside / table)
        return aside if tables else None

    def files_aside(self) -> list[Path]:
        """The files that `set_aside` has moved, or will move."""
        files = list(self.root.glob("unlisted-*/*/*.parquet"))
        if not self.exists():
            files += (path for table in TABLES for path in self._own_files(table))
        return files

    def expire_aside(self, before_seconds: float, room_bytes: float) -> None:
        """Remove the files set aside that were written before a time, or that do not fit."""
        files = {path: path.stat() for path in self.files_aside()}
        for path in sorted(files, key=lambda path: files[path].st_mtime, reverse=True):
            room_bytes -= files[path].st_size
            if room_bytes < 0 or files[path].st_mtime < before_seconds:
                path.unlink()
                with suppress(OSError):  # they go once they are empty
                    path.parent.rmdir()
                    path.parent.parent.rmdir()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the only writer. Drafts last only as long as the block."""
        self.root.mkdir(parents=True, exist_ok=True)
        (self.root / "readers.lock").touch()
        with (self.root / "writer.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.drafts.mkdir(exist_ok=True)
            try:
                yield
            finally:
                shutil.rmtree(self.drafts, ignore_errors=True)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """No listed file is removed during the block. It needs no right to write."""
        with ExitStack() as stack:
            with suppress(FileNotFoundError):  # a copy that no recorder has used
                lock = stack.enter_context((self.root / "readers.lock").open("rb"))
                fcntl.flock(lock, fcntl.LOCK_SH)
            yield

    @contextmanager
    def without_readers(self, wait_seconds: float) -> Iterator[bool]:
        """Keep readers out, so that files can be removed. Gives False if some are still reading."""
        with (self.root / "readers.lock").open("a") as lock:
            yield try_lock(lock, wait_seconds)

    def _own_files(self, table: str) -> Iterator[Path]:
        return (self.root / table).glob("[0-9]" * 10 + ".parquet")


def without_forgotten(rows: str, tombstones: Iterable[Tombstone]) -> str:
    """SQL for the rows of a table or a subquery that no tombstone removes."""
    return f"SELECT * FROM {rows} AS t WHERE NOT {is_forgotten(tombstones)}"


def is_forgotten(tombstones: Iterable[Tombstone]) -> str:
    """SQL for whether a tombstone removes the row `t`."""
    entities, tests = [], ["false"]
    for one in tombstones:
        if one.entity is None:
            tests.append(f"t.frame = {literal(one.frame)} AND t.batch <= {one.batch}")
        else:
            entities.append(f"({literal(one.frame)}, {text(one.entity)}, {one.batch})")
    if entities:
        tests.append(
            f"EXISTS (FROM (VALUES {', '.join(entities)}) AS gone(frame, entity, batch) "
            "WHERE gone.frame = t.frame AND gone.entity = t.entity AND t.batch <= gone.batch)"
        )
    return f"({' OR '.join(tests)})"

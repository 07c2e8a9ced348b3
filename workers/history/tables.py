"""The tables of history, and turning the journal's records into their rows."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import duckdb
import msgspec
import numpy as np

from fusion.engine.state import read_head
from fusion.limits import OUTCOMES, REJECTED
from workers.history.answers import Truth
from workers.sql import open_database, text
from workers.storage.journal import CommitRecord, FrameRecord, settings_id
from workers.wire import decode

_TEXT, _TIME, _NUMBER, _BYTES = "VARCHAR", "TIMESTAMPTZ", "BIGINT", "BLOB"
_ABOUT = {"frame": _TEXT, "entity": _TEXT}
_POSITION = {"shard": _NUMBER, "batch": _NUMBER, "row": _NUMBER}
"""Where a row was in the journal. An entity's rows happened in the order of `batch` and `row`."""

TABLES = {
    "reports": _ABOUT
    | {"source": _TEXT, "arrived": _TIME, "report": _TEXT, "cause": _TEXT}
    | {"outcome": _TEXT, "outcomes": _TEXT}
    | _POSITION,
    "changes": _ABOUT
    | {"time": _TIME, "decision": _TEXT, "status": _TEXT, "result": _TEXT}
    | _POSITION,
    "health": _ABOUT
    | {"source": _TEXT, "time": _TIME, "state": _TEXT, "detail": _TEXT}
    | _POSITION,
    "truths": _ABOUT | {"hypothesis": _TEXT, "since": _TIME, "until": _TIME} | _POSITION,
    "mutes": _ABOUT | {"arrived": _TIME, "mute": _TEXT} | _POSITION,
    "snapshots": _ABOUT
    | {"time": _TIME, "config": _NUMBER, "clock": _TIME, "state": _BYTES}
    | _POSITION,
    "epochs": _ABOUT
    | {"config": _NUMBER, "settings": _TEXT, "digest": _TEXT, "shards": _NUMBER}
    | {"switched": _TIME, "woken": _TIME, "shared": _BYTES, "follows_verdict": _NUMBER}
    | _POSITION,
}
"""A report's `outcome` is the best of its readings'. If those differ, `outcomes` has each one's, as
JSON by source."""
OUTCOME_BY_SOURCE = "outcomes::JSON::MAP(TEXT, TEXT)"
WITHOUT_DUPLICATES = f"""
    CASE WHEN contains(outcomes, ':"duplicate"') THEN coalesce(try(json_merge_patch(report,
        json_object('values', map_from_entries([(one.key, NULL)
            FOR one IN map_entries({OUTCOME_BY_SOURCE}) IF one.value = 'duplicate']))))::TEXT,
        report)
    WHEN outcome != 'duplicate' OR outcomes IS NOT NULL THEN report END
    """
"""SQL for a report without the readings that were duplicates. It is null if all were."""
_SECONDS = "(report ->> 'time')::DOUBLE"
REPORT_TIME_US = f"""coalesce(
    try(round({_SECONDS} * CASE WHEN {_SECONDS} < 1e11 THEN 1e6 ELSE 1e3 END)::BIGINT),
    try(epoch_us(upper(report ->> 'time')::TIMESTAMPTZ)), epoch_us(arrived))"""
"""SQL for a report's own time, or else its arrival."""
_CASTS = {
    _TEXT: '"{}"::VARCHAR',
    _NUMBER: '"{}"::BIGINT',
    _TIME: 'make_timestamptz("{}"::BIGINT)',
    _BYTES: 'unhex("{}"::VARCHAR)',
}
_OUTCOME_NAMES = np.array(OUTCOMES, object)
_MEMORY_LIMIT = "400MB"

Batches = tuple[int, int]
"""The first and the last `batch` of a stretch of the journal."""
ALL_BATCHES = 0, (1 << 63) - 1


class _ReportColumns(msgspec.Struct, gc=False):
    """The fields of a report that have columns of their own."""

    entity: str | int
    source: str | int | None = None


class _ChangeColumns(msgspec.Struct, gc=False):
    """The fields of a result that have columns of their own."""

    frame: str
    entity: str
    time: float
    decision: str | None
    status: str


class _HealthColumns(msgspec.Struct, gc=False):
    """The fields of a health event."""

    frame: str
    entity: str | None
    source: str
    time: float
    state: str
    detail: str


read_change = msgspec.json.Decoder(_ChangeColumns).decode
_LINES = {
    "changes": read_change,
    "health": msgspec.json.Decoder(_HealthColumns).decode,
}
_read_sender = msgspec.json.Decoder(_ReportColumns).decode


def open_tables(spill_folder: str, threads: int) -> duckdb.DuckDBPyConnection:
    """A database with each table, empty. What does not fit its memory goes to a folder."""
    database = open_database(
        temp_directory=spill_folder,
        memory_limit=_MEMORY_LIMIT,
        threads=threads,
        pandas_analyze_sample=0,  # or the type of a column of objects is guessed from a few
    )
    for table, columns in TABLES.items():
        typed = ", ".join(f'"{name}" {kind}' for name, kind in columns.items())
        database.execute(f"CREATE TABLE {table} ({typed})")
    return database


def rows_about(frame: str | None, entity: str | None = None) -> str:
    """SQL for whether a row is about a frame and an entity. None stands for any."""
    named = {"frame": frame, "entity": entity}
    tests = [f"{column} = {text(name)}" for column, name in named.items() if name is not None]
    return " AND ".join(tests) or "true"


def between(batches: Batches) -> str:
    """SQL for whether a row is in a stretch of the journal."""
    return f"batch BETWEEN {batches[0]} AND {batches[1]}"


class Rows:
    """Rows on their way into a database. With an `entity`, most of those of others are left out."""

    def __init__(self, entity: str | None = None) -> None:
        self._entity = entity
        self._parts = defaultdict[str, list[dict[str, Any]]](list)
        self.bytes = 0
        """About how much text they have."""

    def add_record(self, shard: int, batch: int, record: CommitRecord) -> None:
        position = {"shard": shard, "batch": batch}
        for part in record.frames:
            self._add_reports(part, position)
            self._add_snapshots(part, position | {"clock": record.clock_us})
        self._add_lines("changes", record.changes, position)
        self._add_lines("health", record.health, position)
        if mute := record.mute:
            columns = {"frame": mute.frame, "entity": mute.entity, "arrived": record.since_us}
            self._add("mutes", [0], position | columns, mute=msgspec.json.encode(mute).decode())
        for epoch in record.epochs:
            self.bytes += len(epoch.settings) + len(epoch.shared)
            about = {"frame": epoch.frame, "entity": None, "shards": epoch.shards}
            about |= {"follows_verdict": epoch.follows_verdict, "digest": epoch.digest}
            config = {"config": settings_id(epoch.settings), "settings": epoch.settings}
            times = {"switched": epoch.switched_us, "woken": epoch.woken_us}
            self._add("epochs", [0], position | about | config | times, shared=epoch.shared.hex())

    def _add_lines(self, table: str, lines: list[bytes], position: dict[str, int]) -> None:
        """Add changes or health events, as they were published."""
        if not (rows := self._may_be_wanted(lines)):
            return
        lines = [lines[row] for row in rows]
        self.bytes += sum(map(len, lines))
        events = list(map(_LINES[table], lines))
        columns = {
            name: list(map(attrgetter(name), events)) for name in events[0].__struct_fields__
        }
        columns["time"] = [round(1e6 * time) for time in columns["time"]]
        self._add(table, rows, position | columns, result=list(map(bytes.decode, lines)))

    def add_truth(self, batch: int, truth: Truth) -> None:
        until = None if truth.until is None else round(1e6 * truth.until)
        times = {"since": round(1e6 * truth.since), "until": until}
        self._add("truths", [0], msgspec.structs.asdict(truth) | times, shard=0, batch=batch)

    def insert(self, database: duckdb.DuckDBPyConnection) -> None:
        """Move them to the database's tables."""
        for table, parts in self._parts.items():
            columns = TABLES[table]
            counts = [len(part["row"]) for part in parts]
            arrays = {name: _column(parts, counts, name, kind) for name, kind in columns.items()}
            database.register("incoming", arrays)
            casts = ", ".join(_CASTS[kind].format(name) for name, kind in columns.items())
            database.execute(f"INSERT INTO {table} SELECT {casts} FROM incoming")
            database.unregister("incoming")
        self._parts.clear()
        self.bytes = 0

    def _add_reports(self, part: FrameRecord, position: dict[str, int]) -> None:
        if not (rows := self._may_be_wanted(part.data)):
            return
        data, ids = part.data, part.ids
        if len(rows) < len(data):
            data, ids = [data[row] for row in rows], [ids[row] for row in rows]
        self.bytes += sum(map(len, data))
        senders = list(map(_read_sender, data))
        indexes = np.array(rows)
        outcomes = np.frombuffer(part.outcomes, np.uint8)[indexes].clip(max=REJECTED)
        by_source = np.full(len(part.data), None)
        for row, each in part.reading_outcomes.items():
            by_source[row] = _by_source(part.data[row], each)
            self.bytes += len(by_source[row])
        self._add(
            "reports",
            indexes + part.first_row,
            position,
            frame=part.frame,
            entity=list(map(attrgetter("entity"), senders)),
            source=list(map(attrgetter("source"), senders)),
            arrived=np.frombuffer(part.arrivals_us, np.int64)[indexes],
            report=[one.decode(errors="replace") for one in data],
            outcome=_OUTCOME_NAMES[outcomes],
            outcomes=by_source[indexes],
            cause=list(map(bytes.decode, ids)),
        )

    def _add_snapshots(self, part: FrameRecord, position: dict[str, int]) -> None:
        states = part.snapshots
        if self._entity is not None:
            states = {self._entity: states[self._entity]} if self._entity in states else {}
        if states:
            self.bytes += 2 * sum(map(len, states.values()))
            first_us = part.time_us
            self._add(
                "snapshots",
                [-1] * len(states),
                position,
                frame=part.frame,
                entity=list(states),
                time=[
                    max(first_us, read_head(one).time_us if one else 0) for one in states.values()
                ],
                config=part.config,
                state=list(map(bytes.hex, states.values())),
            )

    def _may_be_wanted(self, lines: list[bytes]) -> Sequence[int]:
        """The indexes of the lines that may name the entity. An escape could hide its name."""
        if self._entity is None:
            return range(len(lines))
        name = self._entity.encode()
        joined = b"".join(lines)
        if name not in joined and b"\\" not in joined:
            return []
        return [index for index, line in enumerate(lines) if name in line or b"\\" in line]

    def _add(self, table: str, rows: Any, columns: dict[str, Any], **more: Any) -> None:
        """Each column is a list, an array, or one value for all the rows."""
        self._parts[table].append({"row": rows} | columns | more)


def _by_source(report: bytes, outcomes: bytes) -> str:
    names = (OUTCOMES[min(outcome, REJECTED)] for outcome in outcomes)
    return msgspec.json.encode(dict(zip(decode(report).values, names, strict=True))).decode()


def _column(parts: list[dict[str, Any]], counts: list[int], name: str, kind: str) -> Any:
    pieces = [part[name] for part in parts]
    dtype = object if kind in (_TEXT, _BYTES) or name == "until" else np.int64
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    if isinstance(pieces[0], list | range):
        return np.fromiter(chain.from_iterable(pieces), dtype, sum(counts))
    return np.array(pieces, dtype).repeat(counts)

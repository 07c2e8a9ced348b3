"""Writes part of history as Parquet, CSV or JSON Lines."""

import os
import re
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import duckdb

from workers.history.past import Past
from workers.history.tables import OUTCOME_BY_SOURCE, rows_about
from workers.sql import literal

REPORT_COLUMNS = (
    *("arrived", "frame", "entity", "source", "value", "number"),
    *("outcome", "cause", "report"),
)
"""`replay` reads only the last. The others are for people."""
_FETCHED_AT_ONCE = 5000
_CSV_OPTIONS = r"FORMAT csv, NEW_LINE '\r\n'"
_BYTE_ORDER_MARK = "\ufeff"
_FORMULA_START = r"^ *[-=+@\t\r\n']"
_NEGATIVE = r"-\d+(\.\d+)?([eE][+-]?\d+)?"
_ISO_TIME = "%Y-%m-%dT%H:%M:%S.%fZ"


class Selection(NamedTuple):
    """Which rows are wanted."""

    since_us: int
    until_us: int
    frame: str | None = None
    entity: str | None = None

    def where(self, time: str | None = None) -> str:
        """SQL for whether a row is wanted, by its column of times if one is named."""
        about = rows_about(self.frame, self.entity)
        if time is None:
            return about
        return f"epoch_us({time}) BETWEEN {self.since_us} AND {self.until_us} AND {about}"


class Export(NamedTuple):
    """A query whose rows are in order, and SQL for one of them as a line of JSON."""

    query: str
    line: str
    lines_query: str | None = None
    """The rows for those lines, if they are not the table's."""


def reports(past: Past, wanted: Selection) -> Export:
    """In an order in which `replay` gives the same results, with the mutes among them.

    The table has a row for each reading, and a report's first row has the report whole.
    """
    times = wanted.since_us, wanted.until_us
    of_any = wanted._replace(entity=None).where("arrived")
    stamp = "json_object('frame', frame, 'arrived_us', epoch_us(arrived))"
    rows = f"""
        SELECT * REPLACE ({with_fields("report", stamp)} AS report),
            max(arrived) OVER (PARTITION BY frame, entity ORDER BY batch, "row") AS reached
        FROM (
            SELECT frame, entity, source, arrived, report, outcome, outcomes, cause, batch, "row"
            FROM {past.rows("reports", *times)} WHERE {wanted.where("arrived")}
            UNION ALL
            SELECT frame, entity, mute ->> 'source', arrived, '{{"mute":' || mute || '}}', 'mute',
                NULL, NULL, batch, "row"
            FROM {past.rows("mutes", *times)}
            WHERE {wanted.where("arrived")} AND entity IS NOT NULL
                OR {of_any} AND entity IS NULL AND shard = 0
        )
        """
    order = 'ORDER BY reached, batch, "row"'
    columns = {
        "source": "coalesce(source, reading.key)",
        "value": "reading.value ->> '$'",
        "number": "try(CASE WHEN json_type(reading.value) != 'VARCHAR' "
        "THEN reading.value ->> '$' END::DOUBLE)",
        "outcome": "coalesce(by_source[reading.key], outcome)",
        "report": "CASE WHEN reading_number = 1 THEN report END",
    }
    table = f"""
        SELECT {", ".join(f"{columns.get(name, name)} AS {name}" for name in REPORT_COLUMNS)}
        FROM (
            SELECT * EXCLUDE (readings), unnest(readings) AS reading,
                generate_subscripts(readings, 1) AS reading_number
            FROM (
                SELECT *, {OUTCOME_BY_SOURCE} AS by_source, coalesce(
                    CASE WHEN source IS NULL
                        THEN nullif(map_entries(try((report -> 'values')::MAP(TEXT, JSON))), [])
                    END,
                    [{{'key': source, 'value': try(report -> 'value')}}]) AS readings
                FROM ({rows})
            )
        ) {order}, frame, cause, reading_number
        """
    return Export(table, "report", f"{rows} {order}")


def changes(past: Past, wanted: Selection) -> Export:
    query = f"""
        SELECT time, frame, entity, decision, status,
            ((result -> 'probability')::MAP(TEXT, DOUBLE))[decision] AS probability,
            (result ->> 'conflict')::DOUBLE AS conflict,
            (result ->> 'disagreement')::DOUBLE AS disagreement, result ->> 'suspect' AS suspect,
            (result ->> 'sources')::INT AS sources, result ->> 'cause' AS cause, result
        FROM {past.rows("changes", wanted.since_us, wanted.until_us)}
        WHERE {wanted.where("time")} ORDER BY time, batch, "row"
        """
    return Export(query, "result")


def health(past: Past, wanted: Selection) -> Export:
    query = f"""
        SELECT time, frame, entity, source, state, detail FROM {past.rows("health")}
        WHERE {wanted.where("time")} ORDER BY time, batch, "row"
        """
    fields = "frame, entity, source, time := epoch_us(time) / 1e6, state, detail"
    return Export(query, f"to_json(struct_pack({fields}))")


def with_fields(report: str, fields: str) -> str:
    """SQL for a report with some more fields, on one line. They replace any of the same name."""
    appended = f"regexp_replace({report}, '}}\\s*$', '') || ',' || substr({fields}, 2)"
    on_one_line = f"translate({appended}, chr(10) || chr(13), '  ')"
    return f"coalesce(try(json_merge_patch({report}, {fields}))::TEXT, {on_one_line})"


def write_file(past: Past, export: Export, path: Path) -> int:
    """In the format that its ending names. Returns the count of rows, or raises `OSError`.

    It is written under another name first, so that a failure leaves no half of a file.
    """
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".export-") as folder:
        draft = Path(folder, "draft").absolute()
        query = f"SELECT COLUMNS('^[^_]') FROM ({export.query})"
        if path.suffix.lower() == ".parquet":
            count = _copy(past, query, draft, "FORMAT parquet, COMPRESSION zstd")
        elif path.suffix.lower() == ".csv":
            count = _copy(past, _for_spreadsheet(past, query), draft, _CSV_OPTIONS)
        else:
            with draft.open("wb") as file:
                count = write_lines(past, export, file)
        draft.replace(path)
    return count


def _copy(past: Past, query: str, path: Path, options: str) -> int:
    statement = f"COPY ({query}) TO {literal(path)} ({options}, USE_TMP_FILE false)"
    try:
        [(count,)] = past.fetch(statement)
    except duckdb.IOException as error:
        found = re.search(r'"errno":"(\d+)"', str(error))
        if not (found and str(path) in str(error)):  # it is about a file of history
            raise
        raise OSError(int(found[1]), os.strerror(int(found[1]))) from None
    return int(count)


def write_lines(past: Past, export: Export, file: IO[bytes]) -> int:
    count = 0
    for (line,) in stream_rows(
        past, f"SELECT {export.line} FROM ({export.lines_query or export.query})"
    ):
        file.write(line.encode() + b"\n")
        count += 1
    return count


def _for_spreadsheet(past: Past, query: str) -> str:
    """The query's rows as a CSV file should have them. The first name has the byte order mark."""
    cells = [
        f'{_cell(name, kind)} AS "{"" if index else _BYTE_ORDER_MARK}{name}"'
        for index, (name, kind, *_) in enumerate(past.fetch(f"DESCRIBE {query}"))
    ]
    return f"SELECT {', '.join(cells)} FROM ({query})"


def _cell(name: str, kind: str) -> str:
    """Times are in UTC. Text that a spreadsheet would take for a formula gets a ' before it."""
    column = f'"{name}"'
    if kind.startswith("TIME"):
        return f"strftime(make_timestamp(epoch_us({column})), '{_ISO_TIME}')"
    if kind not in ("VARCHAR", "JSON"):
        return column
    is_formula = f"regexp_matches({column}, {literal(_FORMULA_START)})"
    if name == "value":
        is_formula += f" AND NOT regexp_full_match({column}, {literal(_NEGATIVE)})"
    return f"CASE WHEN {is_formula} THEN '''' || {column} ELSE {column}::TEXT END"


def stream_rows(past: Past, query: str) -> Iterator[Any]:
    result = past.database.execute(query)
    return chain.from_iterable(iter(lambda: result.fetchmany(_FETCHED_AT_ONCE), []))

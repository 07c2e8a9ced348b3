"""Reports from a table. Each row is one report, which in a wide table has `values`."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache, partial
from operator import call
from typing import Any

from msgspec import Raw, json

from fusion.errors import InputError, show
from fusion.limits import MAX_READINGS
from fusion.settings import FrameSettings
from workers.inputs.tables.cells import is_missing
from workers.inputs.tables.long_tables import LongRows
from workers.inputs.tables.opening import BadRow
from workers.inputs.tables.sources import CellValues, source_columns
from workers.inputs.tables.table import Table
from workers.inputs.tables.time_columns import time_columns
from workers.inputs.tables.times import TimeParser
from workers.wire import MAX_ENTRY_BYTES, encode

Fields = dict[str, Any]
Evidence = Callable[[list[str]], Fields]
"""From a row's cells to its report's `values`, or its source and evidence. Empty if it has none."""

ONLY_ENTITY = "default"
"""The entity of a time series that names none."""
_MAX_ROW_BYTES = MAX_ENTRY_BYTES - 128
"""This leaves room for the time and the id that a client adds."""
_read_numbers = json.Decoder(list[float]).decode


def is_export(table: Table) -> bool:
    """Whether `dsfusion export reports` wrote it, even if it was edited in a spreadsheet since."""
    return all(table.find(name) is not None for name in ("arrived", "outcome", "report"))


def exported_reports(table: Table) -> Iterator[tuple[int, bytes]]:
    index = table.column("export", "report")
    rows = table.rows(table.lines(), table.skipped_lines)
    return ((line, cells[index].encode()) for line, cells in rows if cells[index])


def table_reports(
    table: Table, frames: Mapping[str, FrameSettings], frame: str | None
) -> Iterator[tuple[int, bytes]]:
    """Each report's line number and JSON. A bad cell is passed on, to be rejected downstream."""
    options = table.options
    entity, source = table.entity_column(), table.source_column()
    times = time_columns(table, None if source is None else table.value_column())
    texts = {"entity": entity}
    settings = frames.get(frame) if frame else next(iter(frames.values()), None)
    long_rows = None
    if source is None:
        if len(frames) > 1 and not frame:
            raise InputError(
                f"{table.name} has a column for each source; name their frame with --frame"
            )
        evidence = _wide_evidence(table, settings, {*times, entity})
    else:
        texts |= {"frame": table.find("frame"), "id": table.find("id")}
        taken = {*times, source, entity, texts["frame"]} | table.skipped()
        long_rows = LongRows(table, frames, settings, source, taken)
        evidence = long_rows.evidence
        if entity is None:
            table.refuse_unused(taken | long_rows.columns)
    are_rows_entities = entity is None and source is None and not times and not options.as_entity
    if are_rows_entities:
        table.note("it has no times or entities, so each row is an entity; see --time and --entity")
    time_of = _time_reader(table, times)
    has_reports = False
    for count, (line, cells) in enumerate(table.rows(table.lines(), table.skipped_lines), 1):
        if len(cells) > len(table.names):
            yield line, BadRow(table.too_long_message(cells).encode())
            continue
        shared: Fields = {"frame": frame} if frame else {}
        if entity is None:
            shared["entity"] = str(count) if are_rows_entities else options.as_entity or ONLY_ENTITY
        for key, at in texts.items():
            if at is not None and cells[at]:
                shared[key] = cells[at]
        if (time := time_of(cells)) is not None:
            shared["time"] = time
        if fields := evidence(cells):
            has_reports = True
            for data in _encode_row(shared | fields):
                yield line, data
    if long_rows:
        long_rows.finish(has_reports)


def _time_reader(table: Table, indexes: list[int]) -> Callable[[list[str]], float | str | None]:
    """Reads each row's time in turn. One that is no time stays text, to be rejected as it is."""
    if not indexes:
        return lambda _: None
    first, last = indexes[0], indexes[-1]
    parser = TimeParser(table, indexes)
    seconds_of = lru_cache(maxsize=1 << 14)(parser.seconds)

    def read(cells: list[str]) -> float | str | None:
        text = cells[first] if first == last else f"{cells[first]} {cells[last]}".strip()
        if (seconds := seconds_of(text)) is None:
            return None if is_missing(text) else text
        return parser.in_order(seconds)

    return read


def _encode_row(report: Fields) -> list[bytes]:
    """A row as one report. If it is too wide for the limits of one, it is halved until it fits."""
    data = encode(report)
    count = len(values) if isinstance(values := report.get("values"), dict) else 0
    if count < 2 or (count <= MAX_READINGS and len(data) <= _MAX_ROW_BYTES):
        return [data]
    readings = list(report["values"].items())
    halves = readings[: count // 2], readings[count // 2 :]
    return [data for half in halves for data in _encode_row(report | {"values": dict(half)})]


def _may_be_long(settings: FrameSettings | None, columns: Collection[str]) -> bool:
    """Whether the columns count as sources only because the config accepts any source name."""
    if settings is None or len(columns) < 2:
        return False
    default = settings.policy_of("")
    return all(settings.policy_of(name) == default for name in columns)


def _wide_evidence(
    table: Table, settings: FrameSettings | None, taken: set[int | None]
) -> Evidence:
    """A cell is sent as a number if its model reads numbers, which the engine takes fastest."""
    sources = source_columns(table, settings, taken)
    if _may_be_long(settings, sources.values()):
        table.note(
            f"the config names none of {show(list(sources.values()), 200)}, and each is read as "
            "a source; if a row is one report, give --source and --value"
        )
    values = CellValues(table, lambda _: settings).read
    indexes, names = list(sources), list(sources.values())
    readers: list[Callable[[str], object]] = []
    has_only_numbers = table.decimal == "."
    for name in names:
        as_text = partial(values, "", name)
        if settings and settings.reads_numbers(name):
            readers.append(_number_reader(as_text, table.decimal))
        else:
            readers.append(as_text)
            has_only_numbers = False

    as_json = _json_of_numbers(names) if has_only_numbers else None

    def evidence(cells: list[str]) -> Fields:
        row = [cells[index] for index in indexes]
        if as_json and (numbers := as_json(row)):
            return {"values": numbers}
        readings = zip(names, map(call, readers, row), strict=False)
        given = {name: value for name, value in readings if value is not None}
        return given and {"values": given}

    return evidence


def _json_of_numbers(names: list[str]) -> Callable[[list[str]], Raw | None]:
    """Makes `values` of the usual row, whose cells are JSON's numbers as they stand. Else None."""
    fields = (encode(name).decode().replace("%", "%%") + ":%s" for name in names)
    template = "{" + ",".join(fields) + "}"

    def as_json(cells: list[str]) -> Raw | None:
        try:
            count = len(_read_numbers(f"[{','.join(cells)}]"))
        except ValueError:
            return None
        values = Raw((template % tuple(cells)).encode())
        is_whole = count == len(cells) <= MAX_READINGS and len(values) <= _MAX_ROW_BYTES // 2
        return values if is_whole else None

    return as_json


def _number_reader(as_text: Callable[[str], str | None], decimal: str) -> Callable[[str], object]:
    """Reads a cell as a finite number. Any other stays text, for its model to judge."""

    def read(cell: str) -> object:
        try:
            number = float(cell if decimal == "." else as_text(cell) or "")
        except ValueError:
            return as_text(cell)
        return number if math.isfinite(number) else as_text(cell)

    return read

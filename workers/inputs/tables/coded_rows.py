"""The rows of a labelled file as columns of codes, before it is known what the cells mean."""

import math
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec
import numpy as np

from fusion.errors import InputError, show
from fusion.fitting.samples import Array
from fusion.report import parse_time
from fusion.settings import FrameSettings
from workers.inputs.tables.cells import is_missing, plain_number
from workers.inputs.tables.layout import fold_name, mostly
from workers.inputs.tables.matrix import WORD_UNIT, Converter, Vocabulary, read_matrix, skip_cell
from workers.inputs.tables.sources import log_speller, source_columns
from workers.inputs.tables.table import SOURCE_NAMES, Table
from workers.inputs.tables.time_columns import time_columns
from workers.inputs.tables.times import TimeParser

VALUE = "value"
"""The one column of an event log."""


@dataclass(frozen=True)
class CodedRows:
    """Parallel columns. Words and names are codes of a `Vocabulary`, and NaN is no cell."""

    names: Sequence[str]
    """Of the files."""
    files: Array
    lines: Array
    times: Array | None
    entities: Array | None
    sources: Array | None
    """Only in an event log."""
    columns: dict[str, Array]

    def take(self, rows: Array) -> Self:
        arrays = {key: a[rows] for key, a in vars(self).items() if isinstance(a, np.ndarray)}
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, columns=columns, **arrays)  # type: ignore[arg-type]

    def origin(self, row: int) -> str:
        return f"{self.names[self.files[row]]}, line {self.lines[row]}"


def join_rows(parts: Sequence[CodedRows], vocabulary: Vocabulary) -> CodedRows:
    """The rows of several files. A column is matched by name, and may be missing from some."""
    if len(parts) == 1:
        return parts[0]
    by_kind = {part.times is None: part.names[0] for part in parts}
    if len(by_kind) > 1:
        raise InputError(f"{by_kind[False]} has times and {by_kind[True]} does not; name --time")
    if any(part.sources is not None for part in parts):
        parts = [_as_log(part, vocabulary) for part in parts]

    def joined(arrays: Sequence[Array | None]) -> Array:
        pairs = zip(arrays, parts, strict=True)
        return np.concatenate([np.full(len(p.lines), np.nan) if a is None else a for a, p in pairs])

    def joined_if_any(arrays: Sequence[Array | None]) -> Array | None:
        return None if all(one is None for one in arrays) else joined(arrays)

    spellings: dict[str, str] = {}
    tables = []
    for part in parts:
        tables.append({_usual(name, part, spellings): a for name, a in part.columns.items()})
    names = dict.fromkeys(name for table in tables for name in table)
    return CodedRows(
        [part.names[0] for part in parts],
        np.repeat(np.arange(len(parts)), [len(part.lines) for part in parts]),
        joined([part.lines for part in parts]),
        joined_if_any([part.times for part in parts]),
        joined_if_any([part.entities for part in parts]),
        joined_if_any([part.sources for part in parts]),
        {name: joined([table.get(name) for table in tables]) for name in names},
    )


def _as_log(rows: CodedRows, vocabulary: Vocabulary) -> CodedRows:
    """Each cell of a wide table that is not missing as an event."""
    if rows.sources is not None:
        return rows
    cells = np.column_stack(list(rows.columns.values()))
    missing = [code for word, code in vocabulary.items() if is_missing(word)]
    indexes, columns = np.nonzero(~np.isnan(cells) & ~np.isin(cells, missing))
    return replace(
        replace(rows, columns={}).take(indexes),
        sources=np.array([vocabulary[name] for name in rows.columns])[columns],
        columns={VALUE: cells[indexes, columns]},
    )


def _usual(name: str, part: CodedRows, spellings: dict[str, str]) -> str:
    """A column's name as the first file spells it, unless its own file has both spellings."""
    first = spellings.setdefault(fold_name(name), name)
    return name if first in part.columns else first


def table_rows(
    table: Table,
    target: str,
    vocabulary: Vocabulary,
    settings: FrameSettings | None,
    is_alone: bool,
) -> CodedRows:
    """A wide table has the truth as its first column.

    Unless it `is_alone`, it may lack the truth or have nothing else, and is then read as a log.
    """
    options = table.options
    entity = table.column_for("--entity", options.entity, "entity")
    source = table.column_for("--source", options.source, *SOURCE_NAMES)
    if not options.source and table.find(target) is not None and table.find(VALUE) is None:
        source = None  # a wide table may have a sensor of that name
    truth = table.find(target)
    if source is None and (is_alone or target.lstrip("-").isdecimal()):
        truth = table.column("--target", target)
    if source is not None and table.value_column(truth) in (None, truth):
        truth = None  # the readings have the name of the source that is the truth
    times = time_columns(table, truth)
    taken = {truth, entity, source, *times}
    converters: dict[int, Converter] = dict.fromkeys(range(len(table.names)), skip_cell)
    if source is None:
        has_others = len((taken | table.ignored()) - {None}) < len(table.names)
        readings = source_columns(table, settings, taken) if has_others else {}
        for index, name in readings.items():
            del converters[index]
            if _gives_states(table, index, settings, name):
                converters[index] = vocabulary.state_converter(table.decimal)
    else:
        value = table.value_column(truth)
        if value is None:
            raise InputError(f'{table.name} has sources but no "value"; name it with --value')
        if entity is None:
            table.refuse_unused({*taken, value, table.find("frame"), table.find("confidence")})
        if table.find("confidence") is not None:
            table.note('left out "confidence": each reading counts as its value alone')
        readings = {value: VALUE}
        converters[value] = vocabulary.reading_converter(table.decimal)
    converters |= {at: vocabulary.name_converter() for at in (entity, source) if at is not None}
    if source is not None and settings:
        converters[source] = vocabulary.name_converter(log_speller(settings))
    parser = TimeParser(table, times) if times else None
    if parser:
        converters |= _time_converters(parser, times)
    vocabulary.decimal = table.decimal
    if truth is not None:
        converters[truth] = vocabulary.state_converter(table.decimal)
        readings = {truth: table.names[truth] if source is None else target} | readings
    matrix, lines = read_matrix(table, converters, vocabulary)
    rows = CodedRows(
        [table.name],
        np.zeros(len(lines), np.intp),
        lines,
        _in_order(parser, matrix[:, max(times)]) if parser else None,
        None if entity is None else matrix[:, entity],
        None if source is None else matrix[:, source],
        {name: matrix[:, index] for index, name in readings.items()},
    )
    if source is None:
        is_whole = is_alone or (truth is not None and len(readings) > 1)
        if not readings:
            raise InputError(f"{table.name} has neither {show(target)} nor a source; leave it out")
        return rows if is_whole else _as_log(rows, vocabulary)
    if truth is None:
        return rows
    return _with_truth_events(rows, matrix[:, truth], vocabulary[target], vocabulary[""])


def _gives_states(table: Table, index: int, settings: FrameSettings | None, source: str) -> bool:
    if settings:
        return not settings.takes_numbers(source)
    return mostly(plain_number(cell, table.decimal) is None for cell in table.cells(index)[:50])


def _with_truth_events(rows: CodedRows, truths: Array, target: float, empty: float) -> CodedRows:
    """For a log with a column of truths: each filled cell as an event of the source `target`."""
    assert rows.sources is not None
    filled = np.flatnonzero(truths != empty)
    return replace(
        rows.take(np.append(np.arange(len(truths)), filled)),
        sources=np.append(rows.sources, np.full(len(filled), target)),
        columns={VALUE: np.append(rows.columns[VALUE], truths[filled])},
    )


def _time_converters(parser: TimeParser, indexes: list[int]) -> dict[int, Converter]:
    """If the time has two columns, the one that is read last gives all of it."""
    cells = dict.fromkeys(indexes, "")
    last_text, last_seconds = "", math.nan

    def keep(cell: str) -> float:
        cells[min(indexes)] = cell.strip()
        return math.nan

    def convert(cell: str) -> float:
        nonlocal last_text, last_seconds
        cells[last] = cell.strip()
        if (text := " ".join(cells.values())) != last_text:
            seconds = parser.seconds(text)
            if seconds is None and not any(map(is_missing, cells.values())):
                raise ValueError("a date and time or Unix seconds, or --ignore the column")
            last_text, last_seconds = text, math.nan if seconds is None else seconds
        return last_seconds

    last = max(indexes)
    return {min(indexes): keep, last: convert}


def _in_order(parser: TimeParser, times: Array) -> Array:
    if parser.needs_order:
        is_timed = ~np.isnan(times)
        times[is_timed] = list(map(parser.in_order, times[is_timed].tolist()))
    return times


class _LoggedReport(msgspec.Struct, gc=False):
    """The fields of a report that fitting uses."""

    entity: str | int = ""
    source: str | int = ""
    time: float | str | None = None
    value: Any = msgspec.UNSET
    values: dict[str, Any] | None = None
    mute: Any = None


def report_rows(
    name: str,
    lines: Iterable[tuple[int, bytes]],
    vocabulary: Vocabulary,
    is_used: Callable[[str], bool],
) -> CodedRows:
    """Reports in JSON as an event log. One with no time has that of the report before it."""
    decode = msgspec.json.Decoder(_LoggedReport).decode
    convert = vocabulary.reading_converter(".")
    numbers = array("d")
    seconds = math.nan
    for line, data in lines:
        try:
            report = decode(data)
            if report.mute is not None and report.entity == "":  # `replay` takes such a line
                continue
            if report.time is not None:
                seconds = parse_time(report.time) / 1e6
            entity = math.nan if report.entity == "" else vocabulary[str(report.entity)]
            values = {str(report.source): report.value} if report.values is None else report.values
            for source, value in values.items():
                if type(value) is not float or not -WORD_UNIT < value < WORD_UNIT:
                    value = convert(_as_cell(source, value) if is_used(source) else "")
                numbers.extend((line, seconds, entity, vocabulary[source], value))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name}, line {line}: {error}") from None
    if not numbers:
        raise InputError(f"{name} has no rows")
    line_numbers, times, entities, sources, readings = np.frombuffer(numbers).reshape(-1, 5).T
    return CodedRows(
        [name],
        np.zeros(len(times), np.intp),
        line_numbers.astype(np.int64),
        None if math.isnan(seconds) else times,
        entities,
        sources,
        {VALUE: readings},
    )


def _as_cell(source: str, value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None or isinstance(value, int | float):
        return msgspec.json.encode(value).decode()
    raise InputError(
        f"{show(source)} sends no `value` that is a number or a state; --ignore that source"
    )

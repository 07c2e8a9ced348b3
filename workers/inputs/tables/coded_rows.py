"""The rows of a labelled file as columns of codes, before it is known what the cells mean."""

import math
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import msgspec
import numpy as np

from fusion.errors import InputError, show
from fusion.fitting.samples import Array
from fusion.report import parse_time
from fusion.settings import FrameSettings
from workers.inputs.tables.cells import is_missing, plain_number
from workers.inputs.tables.layout import fold_name
from workers.inputs.tables.matrix import WORD_UNIT, Converter, Vocabulary, read_matrix
from workers.inputs.tables.sources import log_speller, source_columns
from workers.inputs.tables.table import Table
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
    entities: Array
    """0 where a row names none."""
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

    spellings: dict[str, str] = {}
    tables = [{_usual(n, part, spellings): a for n, a in part.columns.items()} for part in parts]
    sizes = [len(part.lines) for part in parts]

    def field(name: str) -> Any:
        arrays = [getattr(part, name) for part in parts]
        return None if arrays[0] is None else np.concatenate(arrays)

    def column(name: str) -> Array:
        pairs = zip(tables, sizes, strict=True)
        return np.concatenate([table.get(name, np.full(size, np.nan)) for table, size in pairs])

    return CodedRows(
        [part.names[0] for part in parts],
        np.repeat(np.arange(len(parts)), sizes),
        field("lines"),
        field("times"),
        field("entities"),
        field("sources"),
        {name: column(name) for name in dict.fromkeys(chain(*tables))},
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
    vocabulary.decimal = table.decimal
    source, truth = table.source_column(), table.find(target)
    # A wide table may have a sensor that is named "source".
    is_wide = not table.options.source and truth is not None and table.find(VALUE) is None
    if source is not None and not is_wide:
        return _log_rows(table, source, target, vocabulary, settings)
    if is_alone or target.lstrip("-").isdecimal():
        truth = table.column("--target", target)
    rows = _wide_rows(table, truth, vocabulary, settings)
    if not rows.columns:
        raise InputError(f"{table.name} has neither {show(target)} nor a source; leave it out")
    is_whole = is_alone or (truth is not None and len(rows.columns) > 1)
    return rows if is_whole else _as_log(rows, vocabulary)


def _wide_rows(
    table: Table, truth: int | None, vocabulary: Vocabulary, settings: FrameSettings | None
) -> CodedRows:
    times = time_columns(table, truth)
    taken = {truth, table.entity_column(), *times}
    has_others = len((taken | table.skipped()) - {None}) < len(table.names)
    names = {} if truth is None else {truth: table.names[truth]}
    names |= source_columns(table, settings, taken) if has_others else {}

    def has_states(index: int) -> bool:
        if settings:
            return index == truth or not settings.reads_numbers(names[index])
        return index == truth or table.has_mostly(index, lambda cell: not plain_number(cell, "."))

    as_state = vocabulary.state_converter(table.decimal)
    converters = {index: as_state if has_states(index) else None for index in names}
    rows, matrix = _read_columns(table, times, converters, vocabulary)
    return replace(rows, columns={name: matrix[:, index] for index, name in names.items()})


def _log_rows(
    table: Table, source: int, target: str, vocabulary: Vocabulary, settings: FrameSettings | None
) -> CodedRows:
    """If the log has a column of truths, each filled cell is an event of the source `target`."""
    truth = table.find(target)
    if table.value_column(truth) in (None, truth):
        truth = None  # the column of readings has the same name as the source that is the truth
    times, value = time_columns(table, truth), table.value_column(truth)
    if value is None:
        raise InputError(f'{table.name} has sources but no "value"; name it with --value')
    confidence = table.find("confidence")
    if table.entity_column() is None:
        table.refuse_unused({*times, truth, source, value, confidence, table.find("frame")})
    if confidence is not None:
        table.note('left out "confidence": each reading counts as its value alone')
    converters: dict[int, Converter | None] = {
        value: vocabulary.reading_converter(table.decimal),
        source: vocabulary.name_converter(log_speller(settings) if settings else str),
    }
    if truth is not None:
        converters[truth] = vocabulary.state_converter(table.decimal)
    rows, matrix = _read_columns(table, times, converters, vocabulary)
    sources, values = matrix[:, source], matrix[:, value]
    if truth is not None:
        filled = np.flatnonzero(matrix[:, truth] != vocabulary[""])
        rows = rows.take(np.append(np.arange(len(matrix)), filled))
        sources = np.append(sources, np.full(len(filled), vocabulary[target]))
        values = np.append(values, matrix[filled, truth])
    return replace(rows, sources=sources, columns={VALUE: values})


def _read_columns(
    table: Table, times: list[int], converters: dict[int, Converter | None], vocabulary: Vocabulary
) -> tuple[CodedRows, Array]:
    """The rows with only their times and entities, and the matrix that has the other columns."""
    entity = table.entity_column()
    if entity is not None:
        converters = {entity: vocabulary.name_converter()} | converters
    parser = TimeParser(table, times) if times else None
    if parser:
        converters = converters | _time_converters(parser, times)
    matrix, lines = read_matrix(table, converters, vocabulary)
    zeros = np.zeros(len(lines), np.intp)
    seconds = _in_order(parser, matrix[:, max(times)]) if parser else None
    entities = zeros if entity is None else matrix[:, entity]
    return CodedRows([table.name], zeros, lines, seconds, entities, None, {}), matrix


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
            entity = 0 if report.entity == "" else vocabulary[str(report.entity)]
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

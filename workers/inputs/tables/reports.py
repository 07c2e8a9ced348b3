"""Reports from a table. Each row is one report, which in a wide table has `values`."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache, partial
from operator import call
from typing import Any

import msgspec

from fusion.errors import InputError, show
from fusion.limits import MAX_READINGS
from fusion.memo import Memo
from fusion.settings import FrameSettings
from fusion.settings.readings import WITHDRAWAL, read_number
from workers.inputs.tables.cells import is_missing, plain_number
from workers.inputs.tables.layout import fold_name
from workers.inputs.tables.opening import BadRow
from workers.inputs.tables.table import Table
from workers.wire import MAX_ENTRY_BYTES, encode

Fields = dict[str, Any]
Evidence = Callable[[list[str]], Fields]
"""From a row's cells to its report's `values`, or its source and evidence. Empty if it has none."""
Values = Callable[[str, str, str], str | None]
"""From a frame's name, a source and a cell to a `value`, or None if it is missing."""

ONLY_ENTITY = "default"
"""The entity of a time series that names none."""
_MAX_ROW_BYTES = MAX_ENTRY_BYTES - 128
"""This leaves room for the time and the id that a client adds."""


def table_reports(
    table: Table,
    frames: Mapping[str, FrameSettings],
    frame: str | None,
    note: Callable[[str], None],
) -> Iterator[tuple[int, bytes]]:
    """Each report's line number and JSON. A bad cell is passed on, to be rejected downstream."""
    options = table.options
    times = table.time_columns()
    entity = table.column_for("--entity", options.entity, "entity")
    source = table.column_for("--source", options.source, "source")
    texts = {"entity": entity}
    settings = frames.get(frame) if frame else next(iter(frames.values()), None)
    if source is None:
        if len(frames) > 1 and not frame:
            raise InputError(f"{table.name} has a source a column; say of which --frame")
        sources = source_columns(table, settings, {*times, entity}, note)
        if _may_be_long(settings, sources.values()):
            note(
                f"{table.name}: the config names none of {show(list(sources.values()), 200)}, and "
                "each is read as a source; if a row is one report, give --source and --value"
            )
        evidence = _wide_evidence(table, settings, sources)
    else:
        texts |= {"frame": table.find("frame"), "id": table.find("id")}
        taken = {*times, source, entity, texts["frame"]} | table.ignored()
        values = _values(table, lambda name: frames.get(name, settings))
        evidence, used = _long_evidence(table, settings, source, taken, values)
        if entity is None and not options.as_entity:
            _refuse_unused(table, taken | used)
    seconds_of = lru_cache(maxsize=1 << 14)(table.time_parser(times).seconds)
    for count, (line, cells) in enumerate(table.rows(table.lines(), table.skipped_lines), 1):
        if len(cells) > len(table.names):
            yield line, BadRow(table.too_long_message(cells).encode())
            continue
        shared: Fields = {"frame": frame} if frame else {}
        if entity is None:
            is_sample = not times and source is None
            shared["entity"] = options.as_entity or (str(count) if is_sample else ONLY_ENTITY)
        for key, at in texts.items():
            if at is not None and cells[at]:
                shared[key] = cells[at]
        time = " ".join(map(cells.__getitem__, times)).strip()
        if not is_missing(time):
            seconds = seconds_of(time)
            shared["time"] = time if seconds is None else seconds
        if fields := evidence(cells):
            for data in _encode_row(shared | fields):
                yield line, data


def _encode_row(report: Fields) -> list[bytes]:
    """A row as one report. If it is too wide for the limits of one, it is halved until it fits."""
    data = encode(report)
    count = len(report.get("values", ()))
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


def _refuse_unused(table: Table, used: set[int | None]) -> None:
    """An unused column, even "id", may hold the entities. Ignoring it would merge them all."""
    if unused := [name for index, name in enumerate(table.names) if index not in used]:
        raise InputError(
            f'{table.name} has no "entity" column, but has {show(unused, 200)}; name the column '
            "of entities with --entity, or give --as-entity NAME if all rows are about one"
        )


def is_model_state(settings: FrameSettings, source: str, cell: str) -> bool:
    """Whether a cell that looks missing, such as "NA", is a state of its source's model."""
    model = settings.policies[settings.policy_of(source)].model
    try:
        return bool(cell and model and model.reader(settings.frame)(cell) != WITHDRAWAL)
    except InputError:
        return False


def _values(table: Table, settings_of: Callable[[str], FrameSettings | None]) -> Values:
    """A value stays text, since only the model knows whether "01" is a number."""
    plain = Memo[str, str | None](
        lambda cell: None if is_missing(cell) else plain_number(cell, table.decimal) or cell
    )

    def as_state(key: tuple[str, str, str]) -> str | None:
        frame, source, cell = key
        settings = settings_of(frame)
        return cell if settings and is_model_state(settings, source, cell) else None

    states = Memo(as_state)
    return lambda frame, source, cell: plain[cell] or states[frame, source, cell]


def source_columns(
    table: Table,
    settings: FrameSettings | None,
    taken: set[int | None],
    note: Callable[[str], None],
) -> dict[int, str]:
    """The sources of a wide table, by index. With settings, only those that have a model."""
    skipped = taken | table.ignored()
    sources = {index: name for index, name in enumerate(table.names) if index not in skipped}
    for name in sources.values():
        table.find(name)  # refuses a name that is there twice
    if settings:
        spelled = {fold_name(name): name for name in settings.sources}
        named = {
            index: name if name in settings.sources else spelled.get(fold_name(name), name)
            for index, name in sources.items()
        }
        sources = {
            index: name
            for index, name in named.items()
            if settings.policies[settings.policy_of(name)].model
        }
        others = [name for index, name in named.items() if index not in sources]
        if not sources:
            raise InputError(
                f"{table.name}: no column of {show(others, 200)} is a source with a `model`; give "
                "them models, or for a report a row name the columns with --source and --value"
            )
        if others:
            note(f"{table.name}: left out {show(others, 200)}, for which the config has no model")
    return sources


def _wide_evidence(
    table: Table, settings: FrameSettings | None, sources: Mapping[int, str]
) -> Evidence:
    """A cell is sent as a number if its model reads numbers, which the engine takes fastest."""
    values = _values(table, lambda _: settings)
    indexes, names = list(sources), list(sources.values())
    readers: list[Callable[[str], object]] = []
    has_only_numbers = table.decimal == "."
    for name in names:
        as_text = partial(values, "", name)
        model = settings and settings.policies[settings.policy_of(name)].model
        if settings and model and model.reader(settings.frame) is read_number:
            readers.append(_number_reader(as_text, table.decimal))
        else:
            readers.append(as_text)
            has_only_numbers = False

    def evidence(cells: list[str]) -> Fields:
        row = list(map(cells.__getitem__, indexes))
        if has_only_numbers and (numbers := _finite_numbers(row)):
            return {"values": dict(zip(names, numbers, strict=False))}
        readings = zip(names, map(call, readers, row), strict=False)
        given = {name: value for name, value in readings if value is not None}
        return given and {"values": given}

    return evidence


def _finite_numbers(cells: list[str]) -> list[float] | None:
    """The usual row, with no Python call for each cell. None for any other."""
    try:
        numbers = list(map(float, cells))
    except ValueError:
        return None
    return numbers if math.isfinite(sum(numbers)) else None


def _number_reader(as_text: Callable[[str], str | None], decimal: str) -> Callable[[str], object]:
    """Reads a cell as a finite number. Any other stays text, for its model to judge."""

    def read(cell: str) -> object:
        try:
            number = float(cell if decimal == "." else as_text(cell) or "")
        except ValueError:
            return as_text(cell)
        return number if math.isfinite(number) else as_text(cell)

    return read


def _long_evidence(
    table: Table,
    settings: FrameSettings | None,
    source: int,
    taken: set[int | None],
    values: Values,
) -> tuple[Evidence, set[int | None]]:
    """How to read a long table's row, and the columns that this uses."""
    value = table.column_for("--value", table.options.value, "value", "label", "state", "reading")
    mass, confidence, frame = map(table.find, ("mass", "confidence", "frame"))
    sets: dict[int, str] = {}
    if value is None and mass is None:
        free = {index: name for index, name in enumerate(table.names) if index not in taken}
        sets = {index: name for index, name in free.items() if _is_set(settings, name)}
        if not sets:
            raise InputError(
                f'{table.name} has a source column but no "value" or "mass"; name it with --value'
            )

    def share(cell: str) -> float | str:
        number = plain_number(cell, table.decimal)
        return cell if number is None else float(number)

    def evidence(cells: list[str]) -> Fields:
        if mass is not None and (cells[mass] or value is None):
            return {"mass": _json(cells[mass] or "{}")}
        if value is None:
            given = {key: cells[at] for at, key in sets.items() if not is_missing(cells[at])}
            return {"mass": {key: share(cell) for key, cell in given.items()}}
        reading = values("" if frame is None else cells[frame], cells[source], cells[value])
        if confidence is not None and not is_missing(cells[confidence]):
            return {"value": [reading, share(cells[confidence])]}
        return {"value": reading}

    used = {value, mass, confidence, *sets}
    return lambda cells: {"source": cells[source]} | evidence(cells), used


def _is_set(settings: FrameSettings | None, name: str) -> bool:
    try:
        return bool(settings and settings.frame.bits(name))
    except InputError:
        return False


def _json(cell: str) -> object:
    try:
        return msgspec.json.decode(cell, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return cell

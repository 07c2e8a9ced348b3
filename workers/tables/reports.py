"""Reports from a table: a long one has a report a row, a wide one a source a column."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

from fusion.errors import InputError, show
from fusion.memo import Memo
from fusion.settings import FrameSettings
from workers.tables.cells import is_missing, plain_number
from workers.tables.layout import fold
from workers.tables.table import Table

Fields = dict[str, Any]
Evidence = Callable[[list[str]], list[Fields]]
"""From a row's cells to the source and the evidence of each of its reports."""

ONLY_ENTITY = "default"
"""The entity of a time series that names none."""


def table_reports(
    table: Table,
    frames: Mapping[str, FrameSettings],
    frame: str | None,
    note: Callable[[str], None],
) -> Iterator[tuple[int, bytes]]:
    """Each report's line number and JSON. A bad cell is passed on, to be rejected downstream."""
    options = table.options
    times, entity = table.time_places(), table.role("--entity", options.entity, "entity")
    source = table.role("--source", options.source, "source")
    texts = {"entity": entity}
    settings = frames.get(frame) if frame else next(iter(frames.values()), None)
    if source is None:
        if len(frames) > 1 and not frame:
            raise InputError(f"{table.name} has a source a column; say of which --frame")
        evidence = _wide(table, source_columns(table, settings, {*times, entity}, note))
    else:
        texts |= {"frame": table.find("frame"), "id": table.find("id")}
        evidence = _long(table, settings, source, {*times, source, *texts.values()})
    seconds_of = Memo(table.clock(times).seconds)
    for count, (line, cells) in enumerate(table.rows(table.lines(), table.skipped_lines), 1):
        if len(cells) > len(table.names):
            yield line, msgspec.json.encode(table.too_long(cells))
            continue
        shared: Fields = {"frame": frame} if frame else {}
        if entity is None:
            is_sample = not times and source is None
            shared["entity"] = options.as_entity or (str(count) if is_sample else ONLY_ENTITY)
        shared |= {key: cells[at] for key, at in texts.items() if at is not None and cells[at]}
        if not is_missing(time := " ".join([cells[place] for place in times]).strip()):
            shared["time"] = time if seconds_of[time] is None else seconds_of[time]
        for fields in evidence(cells):
            yield line, msgspec.json.encode(shared | fields)


def _values(table: Table) -> Memo[str, str | None]:
    """A cell as a `value`. It stays text, since only the model knows whether "01" is a number."""
    return Memo(
        lambda cell: None if is_missing(cell) else plain_number(cell, table.decimal) or cell
    )


def source_columns(
    table: Table,
    settings: FrameSettings | None,
    taken: set[int | None],
    note: Callable[[str], None],
) -> dict[int, str]:
    """The sources of a wide table, by place. With settings, only those that have a model."""
    skipped = taken | table.ignored()
    sources = {place: name for place, name in enumerate(table.names) if place not in skipped}
    for name in sources.values():
        table.find(name)  # refuses a name that is there twice
    if settings:
        spelled = {fold(name): name for name in settings.sources}
        named = {
            place: name if name in settings.sources else spelled.get(fold(name), name)
            for place, name in sources.items()
        }
        sources = {p: n for p, n in named.items() if settings.policies[settings.policy_of(n)].model}
        others = [name for place, name in named.items() if place not in sources]
        if not sources:
            raise InputError(
                f"{table.name}: no column of {show(others, 200)} is a source with a `model`; give "
                "them models, or for a report a row name the columns with --source and --value"
            )
        if others:
            note(f"{table.name}: left out {show(others, 200)}, for which the config has no model")
    return sources


def _wide(table: Table, sources: Mapping[int, str]) -> Evidence:
    values = _values(table)
    return lambda cells: [
        {"source": name, "value": value}
        for place, name in sources.items()
        if (value := values[cells[place]]) is not None
    ]


def _long(
    table: Table, settings: FrameSettings | None, source: int, taken: set[int | None]
) -> Evidence:
    value = table.role("--value", table.options.value, "value", "label", "state", "reading")
    mass, confidence = table.find("mass"), table.find("confidence")
    sets: dict[int, str] = {}
    if value is None and mass is None:
        skipped = taken | table.ignored()
        free = {place: name for place, name in enumerate(table.names) if place not in skipped}
        sets = {place: name for place, name in free.items() if _is_set(settings, name)}
        if not sets:
            raise InputError(
                f'{table.name} has a source column but no "value" or "mass"; name it with --value'
            )
    values = _values(table)

    def share(cell: str) -> float | str:
        number = plain_number(cell, table.decimal)
        return cell if number is None else float(number)

    def evidence(cells: list[str]) -> Fields:
        if mass is not None and (cells[mass] or value is None):
            return {"mass": _json(cells[mass] or "{}")}
        if value is None:
            return {
                "mass": {key: share(cells[at]) for at, key in sets.items() if values[cells[at]]}
            }
        if confidence is not None and values[cells[confidence]]:
            return {"value": [values[cells[value]], share(cells[confidence])]}
        return {"value": values[cells[value]]}

    return lambda cells: [{"source": cells[source]} | evidence(cells)]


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

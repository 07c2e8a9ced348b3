"""Finds the column that says when each row was recorded."""

import re
from collections.abc import Callable

from fusion.errors import InputError, show
from workers.inputs.tables.cells import is_date, plain_number, seconds_of_day
from workers.inputs.tables.table import Table
from workers.times import unix_seconds

UNIX_SECONDS = (9e8, 2.6e9)
"""The years 1998 to 2052."""
_USUAL_NAMES = ("time", "timestamp", "datetime", "date", "_time", "last_changed")
_TIME_WITH_UNIT = re.compile(r"(?i)(time|timestamp|t)[ _]?[(\[_/]([mnuµ]?s|sec|min|h)[)\]]?")
_HINT_OF_TIME = re.compile(r"(?i)|t|ts|.*(time|date|epoch|unix|[_ ]ts|[_ ]at).*")


def time_columns(table: Table, taken: int | None = None) -> list[int]:
    """The column that the user chose, else one with a usual name, else the one that has times.

    If dates and times of day are in two columns, both are returned, in that order.
    """
    skipped = {taken, *table.ignored()}
    indexes = [index for index in range(len(table.names)) if index not in skipped]

    def holding(test: Callable[[str], bool]) -> list[int]:
        return [index for index in indexes if table.has_mostly(index, test)]

    dates = holding(is_date)
    hours = holding(lambda cell: seconds_of_day(cell) is not None)
    days = [index for index in dates if not any(":" in cell for cell in table.cells(index))]
    usual = [name for name in _USUAL_NAMES if table.find(name) not in skipped]
    index = table.column_for("--time", table.options.time, *usual)
    if days and hours and (index in (days[0], hours[0]) or (index is None and days == dates)):
        return [days[0], hours[0]]
    if index is not None and (table.options.time or index not in hours or not dates):
        return [index]
    unix = holding(lambda cell: _is_unix_time(cell, table.decimal))
    unix = [index for index in unix if _HINT_OF_TIME.fullmatch(table.names[index])]
    elapsed = [index for index in indexes if _TIME_WITH_UNIT.fullmatch(table.names[index])]
    return _only_one(table, dates or unix or elapsed)


def _is_unix_time(cell: str, decimal: str) -> bool:
    low, high = UNIX_SECONDS
    return low < unix_seconds(float(plain_number(cell, decimal) or 0)) < high


def _only_one(table: Table, indexes: list[int]) -> list[int]:
    """A column that never changes, such as the start of a query, gives way to one that does."""
    changing = [index for index in indexes if len(set(table.cells(index))) > 1]
    distinct = {tuple(table.cells(index)): index for index in reversed(changing or indexes)}
    names = [table.names[index] or str(index + 1) for index in sorted(distinct.values())]
    if len(names) > 1:
        raise InputError(
            f"{table.name}: each of the columns {show(names, 200)} holds times; "
            "name the one that says when a row was recorded with --time"
        )
    if names:
        table.note(f"times are from the column {show(names[0])}; --time names another")
    return list(distinct.values())

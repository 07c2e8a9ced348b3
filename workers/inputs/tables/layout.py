"""Detects a table's separator and header from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from itertools import takewhile, zip_longest

from fusion.settings.readings import ABSENT
from workers.inputs.tables.cells import is_date, is_missing, plain_number, split_unit

Row = tuple[int, list[str]]
"""A line number and the cells."""

MAX_TITLE_ROWS = 30
MAX_UNIT_ROWS = 3


def fold_name(name: str) -> str:
    """A column's name in a form that ignores letter case, spaces, hyphens and underscores."""
    return re.sub(r"(?<=\w)[\s_-]+", "", name.strip().casefold())


def find_separator(lines: list[str]) -> str:
    """The separator that splits the most lines into the same count of cells.

    On a tie, a tab or a semicolon wins over a comma, which may be a decimal mark.
    """

    def regularity(separator: str) -> int:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        usual = max(widths, key=widths.__getitem__, default=0)
        return widths[usual] + widths[usual - 1]  # with R's row names the header is one short

    best = max("\t;,|", key=regularity)
    return best if regularity(best) else " "


def mostly(facts: Iterable[bool]) -> bool:
    counts = Counter(facts)
    return counts[True] > counts[False]


def _is_number_or_date(cell: str) -> bool:
    has_unit = " " in cell and split_unit(cell, ".") is not None
    return plain_number(cell, ".") is not None or is_date(cell) or has_unit


def find_header(
    rows: list[Row], header: bool | None, known: Iterable[str]
) -> tuple[list[str], int]:
    """The header, which is empty if there is none, and the index of the first row of data."""
    table = [cells for _, cells in rows[:200]]
    columns = [Counter(column) for column in zip_longest(*table, fillvalue="")]
    is_numeric = _numeric_columns(table)
    names = {fold_name(name) for name in known if not _is_number_or_date(name)}

    def filled(index: int) -> int:
        return sum(map(bool, table[index]))

    def has_known_name(row: int) -> bool:
        cells = enumerate(table[row])
        return any(fold_name(cell) in names and columns[index][cell] == 1 for index, cell in cells)

    def may_be_header(row: int) -> bool:
        """It has a known name, or words above numbers, or else only cells that never recur."""
        cells = [(index, cell) for index, cell in enumerate(table[row]) if not is_missing(cell)]
        if has_known_name(row) and not any(map(is_date, table[row])):
            return True
        if any(is_numeric[index] for index, _ in cells):
            return mostly(
                not _is_number_or_date(cell) for index, cell in cells if is_numeric[index]
            )
        return not any(
            _is_number_or_date(cell) or columns[index][cell] > 1 for index, cell in cells
        )

    top = range(min(len(table), MAX_TITLE_ROWS))
    data = range(len(table) // 2, len(table))
    widest = max(map(filled, data))
    candidates = [index for index in top if may_be_header(index)]
    eligible = top if header else candidates
    full = [index for index in eligible if filled(index) >= max(2, widest / 2)]
    if header is False or not full:
        # Skip the titles: rows of one cell of text.
        return [], next((i for i in top if i not in candidates or filled(i) > 1), 0)
    width = max(_extent(table[row]) for row in data)

    def fitness(row: int) -> tuple[int, bool, int]:
        """A logger's own line may be wider than the data, and a log's row may name a source."""
        has_only_words = not any(map(_is_number_or_date, table[row]))
        return -abs(_extent(table[row]) - width), has_only_words, filled(row)

    index = max((i for i in full if i in candidates), key=fitness, default=full[0])
    return table[index], index + 1


def _extent(cells: list[str]) -> int:
    """The count of cells up to the last that is filled."""
    return max((index + 1 for index, cell in enumerate(cells) if cell), default=0)


def _numeric_columns(table: list[list[str]]) -> list[bool]:
    """Whether each holds numbers or dates, as a whole or in the half below any titles."""

    def is_numeric(cells: tuple[str, ...]) -> bool:
        return mostly(_is_number_or_date(cell) for cell in set(cells) if not _is_gap(cell))

    columns = zip_longest(*table, fillvalue="")
    return [is_numeric(column) or is_numeric(column[len(table) // 2 :]) for column in columns]


def _is_gap(cell: str) -> bool:
    return is_missing(cell) or cell.lower() in ABSENT


def count_unit_rows(rows: list[Row]) -> int:
    """How many of the rows below a header have words, such as units, in place of all numbers."""
    table = [cells for _, cells in rows[:200]]
    is_numeric = _numeric_columns(table)

    def has_units(cells: list[str]) -> bool:
        pairs = zip(cells, is_numeric, strict=False)
        words = [cell for cell, numeric in pairs if numeric and not _is_gap(cell)]
        return bool(words) and sum(is_numeric) > 1 and not any(map(_is_number_or_date, cells))

    return len(list(takewhile(has_units, table[:MAX_UNIT_ROWS])))


def column_names(header: list[str], sample: list[list[str]]) -> list[str]:
    widths = Counter(len(cells) for cells in sample)
    width = max(widths, key=widths.__getitem__)
    while width > len(header) and not any(any(cells[width - 1 : width]) for cells in sample):
        width -= 1  # each row ends with a separator
    if not header:
        return [str(index + 1) for index in range(width)]
    has_row_names = width == len(header) + 1  # R writes no heading for them
    names = ["", *header] if has_row_names else header
    return [
        "" if re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", name) else name for name in names
    ]

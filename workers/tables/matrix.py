"""A table as a matrix of numbers, in which text stands as the index of its state."""

import math
import re
from collections.abc import Callable, Mapping

import numpy as np

from fusion.errors import InputError, show
from fusion.kernels.jit import Array
from fusion.memo import Memo
from fusion.readings import ABSENT, spell
from workers.tables.cells import is_missing, plain_number
from workers.tables.table import Table, line_blocks

Converter = Callable[[str], float]
"""From a cell to a number, or NaN for none. Raises ValueError with what the cell should be."""

_BLOCK_LINES = 20_000
_FEW_STATES = 12
_WITH_UNIT = re.compile(r"[+-]?\d+([.,]\d+\s*[^\d\s]{1,8}|\s+[^\d\s]{1,8}|%)")


class StateCoder:
    """Numbers the states of a column as they come. A state keeps its first spelling."""

    def __init__(self, decimal: str, absent: frozenset[str] = ABSENT) -> None:
        self.names: list[str] = []
        self._codes: dict[str, int] = {}
        self._decimal, self._absent = decimal, absent
        self.convert: Converter = Memo(self._code).__getitem__

    def _code(self, cell: str) -> float:
        name = cell.strip()
        number = plain_number(name, self._decimal)
        spelling = spell(number or name)
        if is_missing(name) or spelling in self._absent:
            return math.nan
        if spelling not in self._codes:
            self._codes[spelling] = len(self.names)
            self.names.append(spelling if number else name)
        return self._codes[spelling]


def holds_numbers(table: Table, place: int) -> bool:
    """Whether a column is of numbers, among which a word is a mistake; else it is of states."""
    cells = [cell for cell in table.cells(place) if cell.lower() not in ABSENT]
    words = [cell for cell in cells if plain_number(cell, table.decimal) is None]
    if len(set(cells)) <= _FEW_STATES and 10 * len(words) > len(cells):
        return False
    return 2 * sum(not _WITH_UNIT.fullmatch(word) for word in words) <= len(cells)


def read_matrix(table: Table, converters: Mapping[int, Converter]) -> Array:
    """All the rows. A column with no converter must hold numbers."""
    blocks, before = [], table.skipped_lines
    for lines in line_blocks(table.lines(), _BLOCK_LINES):
        block = _read_clean(table, lines, converters)
        blocks.append(_read_any(table, lines, before, converters) if block is None else block)
        before += len(lines)
    return np.concatenate(blocks)


def _read_clean(
    table: Table, lines: list[str], converters: Mapping[int, Converter]
) -> Array | None:
    """numpy's reader is several times faster, but takes only full rows of plain numbers."""
    if table.decimal != "." or not lines[0].strip() or ', "' in lines[0]:
        return None
    try:
        block = np.loadtxt(
            lines,
            delimiter=table.separator,
            comments=None,
            quotechar='"',
            converters=dict[int | str, Converter](converters.items()),
            ndmin=2,
        )
    except ValueError:
        return None
    has_numbers = len(converters) < len(table.names)  # a repeated header fails only on those
    is_sound = block.shape == (len(lines), len(table.names)) and not np.isinf(block).any()
    return block if has_numbers and is_sound else None


def _read_any(
    table: Table, lines: list[str], before: int, converters: Mapping[int, Converter]
) -> Array:
    def number(cell: str) -> float:
        plain = plain_number(cell, table.decimal)
        if plain is not None and math.isfinite(float(plain)):
            return float(plain)
        if is_missing(cell) or cell.lower() in ABSENT:
            return math.nan
        raise ValueError("a finite number with no unit, or nothing")

    numbered = list(table.rows(lines, before))
    for line, cells in numbered:
        if len(cells) > len(table.names):
            raise InputError(f"{table.name}, line {line}: {table.too_long(cells)}")
    block = np.empty((len(numbered), len(table.names)))
    for place, column in enumerate(zip(*(cells for _, cells in numbered), strict=True)):
        is_plain = place not in converters and table.decimal == "."
        if is_plain and (numbers := _plain_numbers(column)) is not None:
            block[:, place] = numbers
            continue
        convert = converters.get(place, Memo(number).__getitem__)
        for row, cell in enumerate(column):
            try:
                block[row, place] = convert(cell)
            except ValueError as error:
                raise InputError(
                    f"{table.name}, line {numbered[row][0]}: {show(table.names[place])} is "
                    f"{show(cell)}; give {error}"
                ) from None
    return block


def _plain_numbers(column: tuple[str, ...]) -> Array | None:
    """The column, if it has only plain numbers and the commonest marks of a gap."""
    try:
        numbers = np.array(
            [math.nan if cell in ("", "?", "NA") else float(cell) for cell in column]
        )
    except ValueError:
        return None
    return None if np.isinf(numbers).any() else numbers

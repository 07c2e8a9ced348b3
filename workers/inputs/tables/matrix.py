"""A table as a matrix of numbers, in which a word is a number too large to be a reading."""

from collections.abc import Callable, Mapping

import numpy as np

from fusion.errors import InputError, show
from fusion.fitting.samples import Array
from fusion.memo import Memo
from workers.inputs.tables.cells import plain_number
from workers.inputs.tables.table import Table, line_blocks

Converter = Callable[[str], float]
"""From a cell to a number, or NaN for none. Raises ValueError with what the cell should be."""

WORD_UNIT = 2.0**980
"""The code of a word is this times its number from 1. A reading must be smaller."""
_BLOCK_LINES = 20_000


class Vocabulary(dict[str, float]):
    """The code of each word of some files. Only a whole column shows what its words mean."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self.decimal = "."
        """The decimal mark of numbers that have a unit."""

    def __missing__(self, word: str) -> float:
        self.words.append(word)
        code = self[word] = WORD_UNIT * len(self.words)
        return code

    def word_of(self, code: float) -> str:
        return self.words[int(code / WORD_UNIT) - 1]

    def name_converter(self, spell: Callable[[str], str] = str) -> Converter:
        return Memo[str, float](lambda cell: self[spell(cell.strip())]).__getitem__

    def state_converter(self, decimal: str) -> Converter:
        """Takes a number for a word too, so that its spelling is kept."""

        def convert(cell: str) -> float:
            return self[plain_number(cell.strip(), decimal) or cell.strip()]

        return Memo(convert).__getitem__

    def reading_converter(self, decimal: str) -> Converter:
        """Gives a number as it is. One such as "007" may be a state, so it counts as a word."""

        def read_slowly(cell: str) -> float:
            plain = plain_number(cell.strip(), decimal)
            if plain is not None and abs(float(plain)) < WORD_UNIT:
                return float(plain)
            return self[cell.strip()]

        unusual = Memo(read_slowly)
        has_points = decimal == "."

        def convert(cell: str) -> float:
            if cell in unusual:
                return unusual[cell]
            if "00" <= cell < "1" and cell.isdecimal():
                return self[cell]
            try:
                # Among decimal commas a point may group thousands, so make it fail here.
                number = float(cell if has_points else cell.replace(".", "?").replace(",", "."))
            except ValueError:
                return unusual[cell]
            return number if -WORD_UNIT < number < WORD_UNIT else unusual[cell]

        return convert


def read_matrix(
    table: Table, used: Mapping[int, Converter | None], vocabulary: Vocabulary
) -> tuple[Array, Array]:
    """All the rows, and their line numbers. A column whose converter is None has mostly numbers.

    Each block of lines is read in the fastest of three ways that works:
    1. numpy splits the rows and parses the numbers, which must all be plain and present.
    2. numpy splits the rows, which must be regular, and our converter parses the numbers.
    3. `Table.rows` splits them, and can name the line of a bad cell.
    """
    indexes = range(len(table.names))
    converters = {at: one for at in indexes if (one := used.get(at, lambda _: np.nan))}
    every = dict.fromkeys(indexes, vocabulary.reading_converter(table.decimal)) | converters
    quick = [converters, every] if table.decimal == "." and converters != every else [every]
    blocks, numbers = [], []
    before = table.skipped_lines
    for lines in line_blocks(table.lines(), _BLOCK_LINES):
        tries = (_read_regular(table, lines, some) for some in quick)
        block = next((block for block in tries if block is not None), None)
        own_numbers = before + 1 + np.arange(len(lines))
        if block is None:
            block, own_numbers = _read_rows(table, lines, before, every)
        blocks.append(block)
        numbers.append(own_numbers)
        before += len(lines)
    return np.concatenate(blocks), np.concatenate(numbers)


def _read_regular(
    table: Table, lines: list[str], converters: Mapping[int, Converter]
) -> Array | None:
    if not table.has_only_rows(lines):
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
    if block.shape != (len(lines), len(table.names)):
        return None
    parsed = np.delete(block, list(converters), axis=1)
    return None if (np.abs(parsed) >= WORD_UNIT).any() else block


def _read_rows(
    table: Table, lines: list[str], before: int, converters: Mapping[int, Converter]
) -> tuple[Array, Array]:
    numbers, line_numbers = [], []
    for line, cells in table.rows(lines, before):
        if len(cells) > len(table.names):
            raise InputError(f"{table.name}, line {line}: {table.too_long_message(cells)}")
        line_numbers.append(line)
        for index, cell in enumerate(cells):
            try:
                numbers.append(converters[index](cell))
            except InputError as error:
                raise InputError(f"line {line}: {error}") from None
            except ValueError as error:
                name = show(table.names[index])
                raise InputError(
                    f"{table.name}, line {line}: {name} is {show(cell)}; give {error}"
                ) from None
    return np.array(numbers).reshape(-1, len(table.names)), np.array(line_numbers, np.int64)

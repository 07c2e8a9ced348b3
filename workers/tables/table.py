"""Finds a table in a text file: its separator, its header and its rows."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice, zip_longest
from typing import BinaryIO, TextIO

from fusion.errors import InputError, show, suggest
from workers.tables.cells import Clock, decimal_mark, is_date, is_missing, plain_number
from workers.tables.options import TableOptions

Row = tuple[int, list[str]]
"""A line number and the cells."""

SAMPLE_LINES = 1000
"""The layout is judged from this many lines."""
MAX_TITLE_ROWS = 30
_TIME_NAMES = ("time", "timestamp", "datetime", "date")


@contextmanager
def open_table(
    file: BinaryIO, name: str, options: TableOptions, known: Iterable[str] = ()
) -> Iterator["Table"]:
    """The table in a file. `known` are names that its header is likely to hold."""
    try:
        codecs.lookup(options.encoding)
    except LookupError:
        raise InputError(f"--encoding: {show(options.encoding)} is unknown; try cp1252") from None
    try:
        with io.TextIOWrapper(file, options.encoding, newline="") as text:
            yield Table(text, name, options, known)
    except UnicodeError:
        raise InputError(
            f"{name} is not text in {options.encoding.removesuffix('-sig')}; save it as CSV in "
            "UTF-8, or name its encoding, such as --encoding cp1252 or --encoding utf-16"
        ) from None
    except csv.Error as error:
        raise InputError(f"{name}: {error}; look for a quote left open") from None


class Table:
    """A CSV file, read from top to bottom."""

    def __init__(
        self, file: TextIO, name: str, options: TableOptions, known: Iterable[str]
    ) -> None:
        self.name, self.options, self._file = name, options, file
        self._head = list(islice(file, SAMPLE_LINES))
        if any("\0" in line for line in self._head[:2]):
            raise UnicodeError
        self.separator = _separator(self._head)
        rows = list(self._split(self._head))
        if not rows:
            raise InputError(f"{name} has no rows")
        self._header, start = _find_header(rows, options.header, known)
        if start == len(rows):
            raise InputError(f"{name} has a header but no rows")
        self.skipped_lines = rows[start][0] - 1
        self.sample = [cells for _, cells in rows[start:]]
        self.names = _names(self._header, self.sample)
        """Each column's name: its number if there is no header, and "" if the header gives none."""
        self._folded = list(map(fold, self.names))
        self.decimal = decimal_mark(chain.from_iterable(self.sample), self.separator)

    def lines(self) -> Iterator[str]:
        """The text below the header."""
        return chain(self._head[self.skipped_lines :], self._file)

    def rows(self, lines: Iterable[str], before: int) -> Iterator[Row]:
        """The rows in lines that follow `before` others. Short ones are padded; long ones stay."""
        width = len(self.names)
        for line, cells in self._split(lines, before):
            if cells == self._header:  # files were joined
                continue
            if len(cells) != width and not any(cells[width:]):
                cells = (cells + [""] * width)[:width]
            yield line, cells

    def too_long(self, cells: Sequence[str]) -> str:
        return f"the row has {len(cells)} cells for {len(self.names)} columns; quote or remove some"

    def find(self, *names: str) -> int | None:
        """The place of the first of these names that a column has."""
        for name in names:
            spellings, wanted = (
                (self.names, name) if name in self.names else (self._folded, fold(name))
            )
            places = [place for place, own in enumerate(spellings) if own and own == wanted]
            if len(places) > 1:
                raise InputError(f"{self.name}: two columns are named {show(name)}; rename one")
            if places:
                return places[0]
        return None

    def column(self, option: str, name: str) -> int:
        """The place of a column that the user named, or numbered from 1 (-1 is the last)."""
        if (place := self.find(name)) is not None:
            return place
        if re.fullmatch(r"-?[1-9]\d{0,5}", name) and abs(int(name)) <= len(self.names):
            return int(name) - 1 if int(name) > 0 else len(self.names) + int(name)
        names = [name for name in self.names if name]
        remedy = "give a name or a number" if self._header else "it has no header, so give a number"
        raise InputError(
            f"{option}: {show(name)} is not among the columns of {self.name}, "
            f"{show(names, 300)}; {suggest(name, names, remedy)}"
        )

    def role(self, option: str, chosen: str | None, *usual: str) -> int | None:
        """The place of the column that an option chose, else of one with a usual name."""
        place = self.column(option, chosen) if chosen else self.find(*usual)
        return place if chosen or place not in self.ignored() else None

    def ignored(self) -> set[int]:
        """The places of the columns that the user left out, and of those with no name."""
        names = (
            part.strip()
            for name in self.options.ignore
            for part in (name.split(",") if self.find(name) is None else [name])
        )
        unnamed = {place for place, name in enumerate(self.names) if not name}
        return unnamed | {self.column("--ignore", name) for name in names}

    def cells(self, place: int) -> list[str]:
        """The sample's cells in one column, without the missing ones."""
        return [
            row[place] for row in self.sample if place < len(row) and not is_missing(row[place])
        ]

    def time_place(self) -> int | None:
        """The column that the user chose, else one with a usual name, else one of dates."""
        if (place := self.role("--time", self.options.time, *_TIME_NAMES)) is not None:
            return place
        ignored = self.ignored() if self.options.ignore else ()
        places = (place for place in range(len(self.names)) if place not in ignored)
        return next((p for p in places if _mostly(map(is_date, self.cells(p)))), None)

    def clock(self, sample: Iterable[str]) -> Clock:
        return Clock(sample, self.decimal, self.options.timezone, self.options.day_first)

    def _split(self, lines: Iterable[str], before: int = 0) -> Iterator[Row]:
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        line = before + 1
        for row in reader:
            cells = list(map(str.strip, row))
            if any(cells) and not _is_remark(cells):
                yield line, cells
            line = before + reader.line_num + 1


def fold(name: str) -> str:
    """A column's name, whatever its letter case, spaces, hyphens or underscores."""
    return re.sub(r"(?<=\w)[\s_-]+", "", name.strip().casefold())


def _is_remark(cells: list[str]) -> bool:
    return cells[0].startswith(("#", "sep=")) and (cells[0][1:2] == " " or not any(cells[1:]))


def _separator(lines: list[str]) -> str:
    """The one that splits the most lines into the same count of cells.

    On a tie a comma comes late, since it may be a decimal mark.
    """

    def regularity(separator: str) -> int:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        usual = max(widths, key=widths.__getitem__, default=0)
        return widths[usual] + widths[usual - 1]  # with R's row names the header is one short

    best = max("\t;,|", key=regularity)
    return best if regularity(best) else " "


def _mostly(facts: Iterable[bool]) -> bool:
    counts = Counter(facts)
    return counts[True] > counts[False]


def _is_figure(cell: str) -> bool:
    return plain_number(cell, ".") is not None or is_date(cell)


def _find_header(
    rows: list[Row], header: bool | None, known: Iterable[str]
) -> tuple[list[str], int]:
    """The header, which is empty if there is none, and the index of the first row of data."""
    table = [cells for _, cells in rows[:200]]
    columns = [Counter(column) for column in zip_longest(*table, fillvalue="")]
    figures = [_mostly(_is_figure(c) for c in column if not is_missing(c)) for column in columns]
    names = {fold(name) for name in known if not _is_figure(name)}

    def filled(index: int) -> int:
        return sum(map(bool, table[index]))

    def is_words(index: int) -> bool:
        cells = [(place, cell) for place, cell in enumerate(table[index]) if not is_missing(cell)]
        if any(fold(cell) in names and columns[place][cell] == 1 for place, cell in cells):
            return True
        if any(figures[place] for place, _ in cells):
            return _mostly(not _is_figure(cell) for place, cell in cells if figures[place])
        return not any(_is_figure(cell) or columns[place][cell] > 1 for place, cell in cells)

    top = range(min(len(table), MAX_TITLE_ROWS))
    widest = max(map(filled, range(len(table))))
    wordy = [index for index in top if is_words(index)]
    full = [index for index in (top if header else wordy) if filled(index) >= max(2, widest / 2)]
    if header is False or not full:
        return [], next((i for i in top if i not in wordy or filled(i) > 1), 0)
    index = max((i for i in full if i in wordy), key=filled, default=full[0])
    return table[index], index + 1


def _names(header: list[str], sample: list[list[str]]) -> list[str]:
    extents = Counter(len(cells) for cells in sample)
    width = max(extents, key=extents.__getitem__)
    while width > len(header) and not any(any(cells[width - 1 : width]) for cells in sample):
        width -= 1  # each row ends with a separator
    if not header:
        return [str(place + 1) for place in range(width)]
    row_names = width == len(header) + 1
    names = [""] * row_names + header
    return ["" if re.fullmatch(r"Unnamed: \d+", name) else name for name in names]

"""A table in a text file: its rows, and its columns by name."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, filterfalse, islice, repeat
from typing import TextIO

from fusion.errors import InputError, show, suggest
from workers.inputs.tables.cells import decimal_mark, is_date, is_missing
from workers.inputs.tables.layout import (
    Row,
    column_names,
    count_unit_rows,
    find_header,
    find_separator,
    fold_name,
    mostly,
)
from workers.inputs.tables.options import Note, TableOptions

SAMPLE_LINES = 1000
"""The layout is judged from this many lines."""
_END = "\0end"
"""Added as a last line. If it ends up inside a cell, a quote was left open."""
_SOURCE_NAMES = ("source", "_field")
_VALUE_NAMES = ("value", "label", "state", "reading", "_value")
_ANNOTATIONS = ("#group", "#datatype", "#default")
"""Rows that InfluxDB writes above each header."""
_MAX_NOTES = 100
_JUDGED_CELLS = 50
_LONGEST_CELL = 1 << 20
"""A cell may hold a whole report."""


class Table:
    """A CSV file, read from top to bottom."""

    def __init__(
        self, file: TextIO, name: str, options: TableOptions, known: Iterable[str], note: Note
    ) -> None:
        """`known` are names that its header is likely to hold."""
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        self.name = name
        self._note = note
        self._notes: set[str] = set()
        self.options = options
        self._file = file
        self._head = next(line_blocks(file, SAMPLE_LINES), [])
        self.separator = find_separator(self._head)
        rows = list(self._split(self._head))
        if not rows:
            raise InputError(f"{name} has no rows")
        self._header, start = find_header(rows, options.header, ["entity", "source", *known])
        if self._header and (units := count_unit_rows(rows[start:])):
            lines = [line for line, _ in rows[start : start + units]]
            self.note(f"skipped the units below the header, in the lines {show(lines)}")
            start += units
        self._header_names = {name for name in self._header if name[:1].isidentifier()}
        self.sample = [cells for _, cells in rows[start:] if cells != self._header]
        if not self.sample:
            raise InputError(f"{name} has a header but no rows")
        self.skipped_lines = rows[start][0] - 1
        self.names = column_names(self._header, self.sample)
        """Each column's name: its number if there is no header, and "" if the header gives none."""
        self._folded = list(map(fold_name, self.names))
        self.decimal = decimal_mark(chain.from_iterable(self.sample), self.separator)
        self.is_long = bool(options.source) or self.find(*_SOURCE_NAMES) is not None
        """Whether a column names each row's source."""

    def note(self, message: str) -> None:
        """Tell the user of a choice, once."""
        if message not in self._notes and len(self._notes) < _MAX_NOTES:
            self._notes.add(message)
            self._note(f"{self.name}: {message}")

    def lines(self) -> Iterator[str]:
        """The text below the header."""
        return chain(self._head[self.skipped_lines :], self._file)

    def rows(self, lines: Iterable[str], before: int) -> Iterator[Row]:
        """The rows in `lines`, numbered from `before` + 1. Short rows are padded to full width."""
        width = len(self.names)
        for line, cells in self._split(lines, before):
            if cells == self._header:  # repeated where files were joined
                continue
            if not self._header_names.isdisjoint(cells[:2]):
                self._refuse_other_header(line, cells)
            if len(cells) != width and not any(cells[width:]):
                cells = (cells + [""] * width)[:width]
            yield line, cells

    def _refuse_other_header(self, line: int, cells: list[str]) -> None:
        """Every cell below it would be taken for another column's."""
        if len(self._header_names.intersection(cells)) >= max(min(len(self._header_names), 4), 2):
            raise InputError(
                f"{self.name}, line {line}: another table starts, with the columns "
                f"{show(cells, 200)}; save each table as a file of its own"
            )

    def has_only_rows(self, lines: list[str]) -> bool:
        """False if numpy might split the lines otherwise than `rows`, or keep one that it skips."""
        text = "\n" + "\n".join(lines)
        return bool(lines[0].strip()) and ', "' not in lines[0] and not self._not_a_row.search(text)

    @cached_property
    def _not_a_row(self) -> re.Pattern[str]:
        """The start of a comment, of an empty row, or of a header."""
        mark = re.escape(self.separator)
        names = "|".join(map(re.escape, self._header_names)) or "(?!)"
        header = rf'(?:[^{mark}\n]*+{mark})?[ "]*+(?:{names})[ "]*[{mark}\r\n]'
        return re.compile(rf'\n(?:[ "]*#|\ufeff|{mark}{{{len(self.names) - 1}}}|{header})')

    def too_long_message(self, cells: Sequence[str]) -> str:
        return f"the row has {len(cells)} cells for {len(self.names)} columns; quote or remove some"

    def find(self, *names: str) -> int | None:
        """The index of the first of these names that a column has."""
        for name in names:
            is_exact = name in self.names
            spellings = self.names if is_exact else self._folded
            wanted = name if is_exact else fold_name(name)
            indexes = [index for index, own in enumerate(spellings) if own and own == wanted]
            if len(indexes) > 1:
                raise InputError(f"{self.name}: two columns are named {show(name)}; rename one")
            if indexes:
                return indexes[0]
        return None

    def column(self, option: str, name: str) -> int:
        """The index of a column that the user named, or numbered from 1 (-1 is the last)."""
        if (index := self.find(name)) is not None:
            return index
        if re.fullmatch(r"-?[1-9]\d{0,5}", name) and abs(int(name)) <= len(self.names):
            return int(name) - 1 if int(name) > 0 else len(self.names) + int(name)
        names = [name for name in self.names if name]
        remedy = "give a name or a number" if self._header else "it has no header, so give a number"
        if option == "--target" and self._header:
            remedy += ", or if it is one of a log's sources, name their column with --source"
        raise InputError(
            f"{option}: {show(name)} is not among the columns of {self.name}, "
            f"{show(names, 300)}; {suggest(name, names, remedy)}"
        )

    def column_for(self, option: str, chosen: str | None, *usual: str) -> int | None:
        """The index of the column that an option chose, else of one with a usual name."""
        index = self.column(option, chosen) if chosen else self.find(*usual)
        return index if chosen or index not in self.skipped() else None

    def skipped(self) -> set[int]:
        """The indexes of the columns that are ignored, and of those with no name."""
        return self.ignored() | {index for index, name in enumerate(self.names) if not name}

    def ignored(self) -> set[int]:
        """The indexes of the columns that `--ignore` names."""
        names: list[str] = []
        for given in self.options.ignore:
            is_list = self.find(given) is None  # a column's own name may have a comma
            names += map(str.strip, given.split(",")) if is_list else [given]
        if self.is_long:  # then a name that no column has is that of a source
            names = [n for n in names if self.find(n) is not None or n.lstrip("-").isdecimal()]
        return {self.column("--ignore", name) for name in names}

    def entity_column(self) -> int | None:
        return self.column_for("--entity", self.options.entity, "entity")

    def source_column(self) -> int | None:
        return self.column_for("--source", self.options.source, *_SOURCE_NAMES)

    def value_column(self, taken: int | None = None) -> int | None:
        """The readings of a long table."""
        usual = [name for name in _VALUE_NAMES if taken is None or self.find(name) != taken]
        return self.column_for("--value", self.options.value, *usual)

    def refuse_unused(self, used: set[int | None]) -> None:
        """For a long table with no entities. They may be in an unused column, even "id"."""
        used = used | self.skipped()
        others = (index for index in range(len(self.names)) if index not in used)
        unused = [self.names[at] for at in others if not self.has_mostly(at, is_date)]
        if unused and not self.options.as_entity:
            raise InputError(
                f'{self.name} has no "entity" column, but has {show(unused, 200)}; name the column '
                "of entities with --entity, or give --as-entity NAME if all rows are about one"
            )

    def cells(self, index: int) -> Iterator[str]:
        """The sample's cells in one column, without the missing ones."""
        cells = (row[index] for row in self.sample if index < len(row))
        return filterfalse(is_missing, cells)

    def has_mostly(self, index: int, test: Callable[[str], object]) -> bool:
        """Whether most of a column's first cells pass the test."""
        return mostly(bool(test(cell)) for cell in islice(self.cells(index), _JUDGED_CELLS))

    def _split(self, lines: Iterable[str], before: int = 0) -> Iterator[Row]:
        unmarked = map(str.removeprefix, lines, repeat("\ufeff"))  # joined files each have one
        reader = csv.reader(
            chain(unmarked, [_END]), delimiter=self.separator, skipinitialspace=True
        )
        line = before + 1
        for row in reader:
            if row == [_END]:
                return
            if row and row[-1].endswith(_END):
                raise csv.Error(f"line {line} runs on to the end")
            cells = list(map(str.strip, row))
            if any(cells) and not _is_comment(cells):
                yield line, cells
            line = before + reader.line_num + 1


def line_blocks(lines: Iterator[str], size: int) -> Iterator[list[str]]:
    """About `size` lines at a time, never splitting a quoted cell."""
    while block := list(islice(lines, size)):
        quotes = "".join(block).count('"')
        while quotes % 2 and (line := next(lines, "")):
            block.append(line)
            quotes += line.count('"')
        yield block


def _is_comment(cells: list[str]) -> bool:
    if not cells[0].startswith(("#", "sep=")):
        return False
    return cells[0][1:2] == " " or cells[0] in _ANNOTATIONS or not any(cells[1:])

"""Opens an input file as text, whatever it is packed in. It imports nothing slow until needed."""

import csv
import gzip
import io
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from fusion.errors import InputError, show, suggest
from workers.inputs.tables.options import Note, TableOptions

_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class BadRow(bytes):
    """Instead of a report's JSON: why a table's row gave none."""


@contextmanager
def open_input(
    path: Path | str, options: TableOptions, note: Note
) -> Iterator[tuple[io.TextIOWrapper, bool]]:
    """The text of a file, or of standard input for "-", and whether it is JSON or a table.

    A file that cannot be read raises `InputError`.
    """
    name, encoding = str(path), options.encoding
    try:
        with ExitStack() as stack:
            file = stack.enter_context(_open_bytes(name))
            if file.peek().startswith(_GZIP):
                unpacked: Any = gzip.GzipFile(fileobj=file)
                file = io.BufferedReader(unpacked, 1 << 16)
            if file.peek().startswith((_PARQUET, *_WORKBOOKS)):
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                table = _as_table(file, folder, name, options.sheet, note)
                yield stack.enter_context(table.open(encoding="utf-8", newline="")), False
                return
            text = _as_text(file, encoding)
            if is_json := _is_json(name, file.peek().decode(encoding, "ignore")):
                text.reconfigure(errors="surrogateescape")  # a bad report is rejected alone
            yield text, is_json
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{name}: {error}; the file is damaged, so copy it again") from None
    except UnicodeError:
        raise InputError(
            f"{name} is not text in {encoding.removesuffix('-sig')}; save it in UTF-8, or name "
            "its encoding, such as --encoding cp1252 or --encoding utf-16"
        ) from None
    except csv.Error as error:
        raise InputError(f"{name}: {error}; look for a quote left open") from None


def _open_bytes(name: str) -> io.BufferedReader:
    try:
        if name != "-":
            return Path(name).open("rb")
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None
    stream: Any = sys.stdin.buffer
    return stream if isinstance(stream, io.BufferedReader) else io.BufferedReader(stream)


def _as_text(file: io.BufferedReader, encoding: str) -> io.TextIOWrapper:
    try:
        return io.TextIOWrapper(file, encoding, newline="")
    except LookupError:
        raise InputError(f"--encoding: {show(encoding)} is unknown; try cp1252") from None


def _is_json(name: str, head: str) -> bool:
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv"):
        return False
    lines = head.strip().splitlines() or ["{"]
    starts = (line.lstrip().startswith(("{", "[")) for line in lines[:5])
    return suffix in (".json", ".jsonl", ".ndjson") or any(starts)


def _as_table(
    file: io.BufferedReader, folder: Path, name: str, sheet: str | None, note: Note
) -> Path:
    """Parquet or a workbook as a table of text, so that its cells are read as any others are."""
    packed, table = folder / "packed", folder / "table.tsv"
    is_parquet = file.peek().startswith(_PARQUET)
    with packed.open("wb") as copy:  # both need to seek, which a pipe cannot
        shutil.copyfileobj(file, copy)
    if is_parquet:
        _convert_parquet(packed, table, name)
    else:
        _convert_workbook(packed, table, name, sheet, note)
    return table


def _convert_parquet(packed: Path, table: Path, name: str) -> None:
    import duckdb

    from workers.sql import file_pattern, open_database

    try:
        with open_database() as database:
            rows = database.read_parquet(file_pattern(packed), hive_partitioning=False)
            columns = []
            for column, kind in zip(rows.columns, rows.types, strict=True):
                quoted = '"' + column.replace('"', '""') + '"'
                is_nested = kind.id in ("list", "array", "struct", "map")
                columns.append(f"to_json({quoted}) AS {quoted}" if is_nested else quoted)
            rows.project(", ".join(columns)).write_csv(str(table), sep="\t", header=True)
    except duckdb.Error as error:
        cause = show(str(error).replace(str(packed), name), 200)
        raise InputError(f"{name} cannot be read as Parquet: {cause}; export it again") from None


def _convert_workbook(packed: Path, table: Path, name: str, chosen: str | None, note: Note) -> None:
    from python_calamine import CalamineError, CalamineWorkbook, CellError

    try:
        with packed.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            names = workbook.sheet_names
            if chosen is not None and chosen not in names:
                raise InputError(
                    f"--sheet: {show(chosen)} is not among the sheets of {name}, "
                    f"{show(names, 200)}; {suggest(chosen, names)}"
                )
            wanted = names if chosen is None else [chosen]
            sheets = (workbook.get_sheet_by_name(one, load_merged_cells=False) for one in wanted)
            filled = {sheet.name: sheet for sheet in sheets if sheet.height}
    except CalamineError as error:
        raise InputError(
            f"{name} cannot be read as a workbook: {show(str(error), 200)}; "
            "save the table as CSV, or unpack the file if it is a zip archive"
        ) from None
    tables = [key for key, sheet in filled.items() if sheet.width > 1] or list(filled)
    if len(tables) > 1:
        raise InputError(f"{name} has the sheets {show(tables, 200)}; name one with --sheet")
    if len(filled) > 1:
        note(f"{name}: only the sheet {show(tables[0])} has columns; --sheet names another")

    def text(cell: object) -> object:
        if isinstance(cell, CellError):
            return cell.value
        return int(cell) if isinstance(cell, float) and cell.is_integer() else cell

    with table.open("w", encoding="utf-8", newline="") as output:
        writer = csv.writer(output, delimiter="\t")
        for key in tables:
            writer.writerows(map(text, row) for row in filled[key].iter_rows(preserve_errors=True))

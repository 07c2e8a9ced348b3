"""Reports from a user's file: JSON Lines, a JSON array, or a table."""

import codecs
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path

import msgspec

from fusion.settings import FrameSettings
from workers.inputs.json_splitting import array_items, numbered_lines
from workers.inputs.tables.opening import open_input
from workers.inputs.tables.options import TableOptions

Lines = Iterator[tuple[int, bytes]]


def read_reports(
    path: Path | str,
    frames: Mapping[str, FrameSettings] | None = None,
    *,
    frame: str | None = None,
    table: TableOptions = TableOptions(),  # noqa: B008 (it is frozen)
    note: Callable[[str], None] = lambda _: None,
) -> Lines:
    """Each report's line number (in an array, its number from 1) and its JSON, as the file is read.

    `frame` goes to the reports that name none, and `note` is told of columns that are left out.
    A bad report is passed on, to be rejected with its reason. A row that cannot be read is passed
    on as a `BadRow`. A bad file raises `InputError`.
    """
    with open_input(path) as file:
        if is_json(str(path), file.peek()):
            lines = json_reports(file)
            yield from _with_frame(lines, frame) if frame else lines
            return
        from workers.inputs.tables.reports import table_reports
        from workers.inputs.tables.table import open_table

        frames = frames or {}
        known = ["entity", "source", *(name for one in frames.values() for name in one.sources)]
        with open_table(file, str(path), table, known) as found:
            yield from table_reports(found, frames, frame, note)


def is_json(name: str, head: bytes) -> bool:
    suffix = Path(name).suffix.lower()
    if suffix in (".csv", ".tsv") or b"\0" in head[:4]:
        return False
    lines = head.removeprefix(codecs.BOM_UTF8).strip().splitlines() or [b"{"]
    starts = (line.lstrip().startswith((b"{", b"[")) for line in lines[:5])
    return suffix in (".json", ".jsonl", ".ndjson") or any(starts)


def json_reports(file: io.BufferedReader) -> Lines:
    """JSON Lines are streamed. An array, or an object over several lines, is read whole."""
    lines: Iterable[bytes] = chain([file.readline().removeprefix(codecs.BOM_UTF8)], file)
    numbered = numbered_lines(lines)
    first = next(numbered, None)
    if first is None:
        return iter(())
    if first[1] != b"{" and not first[1].startswith(b"["):
        return chain([first], numbered)
    everything = [first, *numbered]
    document = b"\n".join(line for _, line in everything)
    try:
        array = document if document.startswith(b"[") else b"[%b]" % document
        return enumerate(array_items(array), 1)
    except (msgspec.DecodeError, RecursionError):
        return iter(everything)


def _with_frame(lines: Lines, frame: str) -> Lines:
    """Insert `frame` as the first field. If a report has its own, that later one wins."""
    opening = b'{"frame":%b,' % msgspec.json.encode(frame)
    for number, line in lines:
        has_fields = line.startswith(b"{") and line[1:].lstrip().startswith(b'"')
        yield number, opening + line[1:] if has_fields else line

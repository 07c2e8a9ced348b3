"""Reports from a user's file: JSON Lines, a JSON array, or a table."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, repeat
from pathlib import Path

import msgspec

from fusion.memo import Memo
from fusion.settings import FrameSettings
from workers.inputs.json_splitting import array_items, numbered_lines
from workers.inputs.tables.opening import open_input
from workers.inputs.tables.options import Note, TableOptions

Lines = Iterator[tuple[int, bytes]]


def read_reports(
    path: Path | str,
    frames: Mapping[str, FrameSettings] | None = None,
    *,
    frame: str | None = None,
    table: TableOptions = TableOptions(),  # noqa: B008 (it is frozen)
    note: Note = lambda _: None,
) -> Lines:
    """Each report's line number (in an array, its number from 1) and its JSON, as the file is read.

    `frame` goes to the reports that name none, and `note` is told of each choice that is made.
    A bad report is passed on, to be rejected with its reason. A row that cannot be read is passed
    on as a `BadRow`. A bad file raises `InputError`.
    """
    with open_input(path, table, note) as (text, is_json):
        if is_json:
            lines = json_reports(text)
        else:
            from workers.inputs.tables.reports import exported_reports, is_export, table_reports
            from workers.inputs.tables.table import Table

            frames = frames or {}
            sources = [name for settings in frames.values() for name in settings.sources]
            rows = Table(text, str(path), table, sources, note)
            if not is_export(rows):
                yield from table_reports(rows, frames, frame)
                return
            lines = exported_reports(rows)
        lines = _without_ignored(lines, table) if table.ignore else lines
        yield from _with_frame(lines, frame) if frame else lines


def json_reports(text: Iterable[str]) -> Lines:
    """JSON Lines are streamed. An array, or an object over several lines, is read whole."""
    numbered = numbered_lines(map(str.encode, text, repeat("utf-8"), repeat("surrogateescape")))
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


def _without_ignored(lines: Lines, options: TableOptions) -> Lines:
    is_ignored = Memo(options.ignores)
    for number, line in lines:
        try:
            report = msgspec.json.decode(line, type=dict)
        except (ValueError, RecursionError):
            report = {}
        values = report.get("values")
        if isinstance(values, dict) and any(map(is_ignored.__getitem__, values)):
            if kept := {name: value for name, value in values.items() if not is_ignored[name]}:
                yield number, msgspec.json.encode(report | {"values": kept})
        elif "source" not in report or not is_ignored[str(report["source"])]:
            yield number, line

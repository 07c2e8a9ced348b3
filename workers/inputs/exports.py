"""Reads the reports out of a table that `dsfusion export reports` wrote."""

import codecs
import csv
import io
from collections.abc import Iterator
from typing import Any

REPORT_COLUMNS = (
    *("arrived", "frame", "entity", "source", "value", "number"),
    *("outcome", "cause", "report"),
)
"""The last has each report whole, on its first row. The others are for people, and are not read."""
_LONGEST_CELL = 1 << 20


def exported_reports(text: io.TextIOWrapper) -> Iterator[tuple[int, bytes]] | None:
    """Each row's line number and its report, or None if the table is of another kind."""
    buffer: Any = text.buffer
    head = buffer.peek().removeprefix(codecs.BOM_UTF8).replace(b'"', b"")
    for delimiter in ",;\t":
        if head.startswith(delimiter.join(REPORT_COLUMNS).encode()):
            csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
            rows = csv.DictReader(text, delimiter=delimiter)
            return ((rows.line_num, row["report"].encode()) for row in rows if row["report"])
    return None

"""Reads numbers and missing values, and recognises times, however a spreadsheet spelled them."""

import re
import unicodedata
from collections.abc import Iterable

from fusion.errors import show

_MISSING = frozenset({"", "?", "-", "--", "na", "n/a", "#n/a", "nan", "\\n", "undefined"})
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_WITH_MARK = {
    ".": re.compile(r"[+-]?([1-9]\d{0,2}([, ']\d{3})+|\d+)(\.\d+)?([eE][+-]?\d+)?", re.ASCII),
    ",": re.compile(r"[+-]?([1-9]\d{0,2}([. ']\d{3})+|\d+)(,\d+)?([eE][+-]?\d+)?", re.ASCII),
}
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d\d){1,2}"
    r"|\d\d?[- ][a-z]{3,9}\.?[- ](\d\d){1,2}|[a-z]{3,9}\.? \d\d?,? \d{4})([T ,].{0,40})?",
    re.IGNORECASE,
)
_TIME_OF_DAY = re.compile(r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?(?: ?([ap])m)?", re.IGNORECASE)
_WITH_UNIT = re.compile(
    r"([+\-\u2212]?\d[\d.,' ]*?)\s*((?:[^\W\d_]|[°%])(?:[^\W\d_]|[°%/]){0,9}[23]?)"
)
_MULTIPLIERS = frozenset({"k", "K", "M", "Mil", "B", "Bil", "G", "T", "Tri"})
"""What dashboards write after a large number."""


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell))


def seconds_of_day(cell: str) -> float | None:
    """A time of day as seconds since midnight, else None."""
    if not (parts := _TIME_OF_DAY.fullmatch(cell)):
        return None
    hours = int(parts[1])
    if parts[4]:  # am or pm
        hours = hours % 12 + (12 if parts[4] in "pP" else 0)
    return 3600 * hours + 60 * int(parts[2]) + float(parts[3] or 0)


def plain_number(cell: str, decimal: str) -> str | None:
    """A number as Python spells it, else None. `decimal` decides cases like "1,234"."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    if len(cell) > 64:
        return None
    if decimal == "." and _PLAIN.fullmatch(cell):
        return cell
    for mark in (decimal, *_WITH_MARK):
        if _WITH_MARK[mark].fullmatch(cell):
            return re.sub(f"(?![{mark}])[., ']", "", cell).replace(mark, ".")
    return cell if _PLAIN.fullmatch(cell) else None


def split_unit(cell: str, decimal: str) -> tuple[str, str] | None:
    """A cell such as "430 ppm" as a plain number and its unit, else None."""
    parts = _WITH_UNIT.fullmatch(cell) if len(cell) <= 64 else None
    number = parts and plain_number(parts[1], decimal)
    return (number, parts[2]) if parts and number else None


def unit_problem(unit: str, usual: str) -> str | None:
    """Why a number with this unit cannot be taken as it is, in a column of the `usual` unit."""
    if unit in _MULTIPLIERS:
        return f"{show(unit)} may be a unit or a multiplier; export the numbers unformatted"
    if unit != usual:
        return f"it is in {show(unit)} and others in {show(usual)}; export the numbers unformatted"
    return None


def decimal_mark(cells: Iterable[str], separator: str) -> str:
    """The decimal mark of the first unambiguous number, or else a guess from the separator."""
    commas = False
    for given in cells:
        cell = parts[1] if len(given) <= 64 and (parts := _WITH_UNIT.fullmatch(given)) else given
        marks = [mark for mark, number in _WITH_MARK.items() if number.fullmatch(cell)]
        if len(marks) == 1:
            return marks[0]
        commas |= bool(marks) and "," in cell
    return "," if commas and separator == ";" else "."

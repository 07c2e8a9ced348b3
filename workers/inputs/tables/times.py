"""Reads a table's times, however they are spelled and in whatever zone."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from itertools import pairwise

from dateutil import parser

from fusion.errors import InputError, show
from fusion.limits import LAST_TIME_US
from workers.inputs.tables.cells import is_date, is_missing, plain_number, seconds_of_day
from workers.inputs.tables.layout import mostly
from workers.inputs.tables.table import Table
from workers.times import known_offset, parse_zone, unix_seconds

_SPREADSHEET_DAYS = re.compile(r"(3[7-9]|4\d|5[0-4])\d{3}([.,]\d+)?")
"""The years 2001 to 2050, as a spreadsheet saves a date that has lost its format."""
_COMPACT_DATE = re.compile(r"((?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d)([0-2]\d(?:[0-5]\d){1,2})?")
"""20270113, 202701130930 or 20270113093000, each of which would pass for a Unix time."""
_UNIX_SECONDS = re.compile(r"\d{1,10}(?:\.\d{1,9})?", re.ASCII)
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2")
_ZONE_IN_HEADER = re.compile(
    r"(?<![A-Za-z])(?:(?i:UTC|GMT)(?: ?[+-][\d:]+)?|[+-]\d\d:\d\d"
    r"|(?:Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific)/[\w/-]+"
    r"|(?P<short>(?i:[ACEMP][SD]T|[CEW]ES?T|A[CEW][SD]T|[BHIJK]ST|NZ[SD]T|MES?Z|MSK)))(?![A-Za-z])"
)
_UNIT_IN_HEADER = re.compile(
    r"[_ (\[/](s|sec|seconds|ms|millis|[uµ]s|ns|min|minutes|h|hours)[)\]]?$"
)
_UNIT_SECONDS = {"ms": 1e-3, "millis": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_UNIT_SECONDS |= {"min": 60, "minutes": 60, "h": 3600, "hours": 3600}
_HOUR, _DAY = 3600, 86400
_JITTER_SECONDS = 60
"""A smaller step back is a row that came late, not a clock that was set back."""


class TimeParser:
    """Reads the cells of a table's time, joined by a space if they are two."""

    def __init__(self, table: Table, indexes: Sequence[int]) -> None:
        sample = list(table.cells(indexes[0]))
        if sample and all(map(_SPREADSHEET_DAYS.fullmatch, sample)):
            raise InputError(
                f"time: {show(sample[0])} may be a spreadsheet's count of days, or seconds; "
                "save the column as dates, or as Unix seconds"
            )
        self._table = table
        self._header = " ".join(table.names[index] for index in indexes)
        self._zone = self._find_zone()
        unit = _UNIT_IN_HEADER.search(self._header.lower())
        self._unit_seconds = _UNIT_SECONDS.get(unit[1], 1) if unit else 1
        self._has_seconds = self._unit_seconds == 1 and table.decimal == "."
        self._is_compact = mostly(bool(_COMPACT_DATE.fullmatch(cell)) for cell in sample)
        self._counts_days = not table.is_long and mostly(
            seconds_of_day(c) is not None for c in sample
        )
        clues = (clue for clue in map(_day_comes_first, sample) if clue is not None)
        given = table.options.day_first
        self._day_first = next(clues, None) if given is None else given
        self._repeats: dict[float, float] = {}
        """Times that the clock shows twice: from the first moment, the seconds to the second."""
        rows = (row for row in table.sample if len(row) > max(indexes))
        cells = (" ".join(row[index] for index in indexes) for row in rows)
        times = [time for time in map(self.seconds, cells) if time is not None]
        is_newest_first = mostly(b < a for a, b in pairwise(times) if a != b)
        self._direction = -1 if is_newest_first and not self._counts_days else 1
        self._last_seconds = self._last_step = math.nan
        self._rows_at_time = self._rows_at_last_time = 0
        self._steps_back = self._days = 0

    @property
    def needs_order(self) -> bool:
        """Whether `in_order` could change any of the times that have been read."""
        return self._counts_days or bool(self._repeats)

    def seconds(self, cell: str) -> float | None:
        """Unix seconds, or seconds since midnight if there is no date. None if it is not a time.

        Raises `InputError` if the day and the month cannot be told apart, or the zone.
        """
        if self._is_compact:
            cell = re.sub(r"^(\d{4})(\d\d)(\d\d) ?", r"\1-\2-\3 ", cell).strip()
        if self._has_seconds and _UNIX_SECONDS.fullmatch(cell):  # the commonest, in few calls
            return float(cell)
        seconds = self._with_date(cell) if is_date(cell) else self._without_date(cell)
        return seconds if seconds is not None and 0 <= seconds <= LAST_TIME_US / 1e6 else None

    def in_order(self, seconds: float) -> float:
        """Given each row's time in turn, settle what only their order can show.

        That is on which side of a change of the clocks it is, or without a date, on which day.
        """
        step = (seconds - self._last_seconds) * self._direction
        if step:
            self._last_seconds, self._last_step = seconds, step
            self._rows_at_last_time, self._rows_at_time = self._rows_at_time, 0
        self._rows_at_time += 1
        if self._counts_days:
            if step < -_DAY / 2:
                self._days += 1
                self._table.note("the times have no date, so a new day starts where they go back")
            return seconds + self._days * _DAY
        if seconds not in self._repeats or abs(step) > _HOUR:
            self._steps_back = 0
        # Rows an hour apart take no step back, but have twice the usual rows at one time.
        is_hourly = self._last_step in (_HOUR, 2 * _HOUR)
        is_doubled = is_hourly and self._rows_at_time == self._rows_at_last_time + 1
        if seconds in self._repeats and (is_doubled or -_HOUR <= step < -_JITTER_SECONDS):
            self._steps_back += 1
            self._announce_repeat(seconds)
        is_second = bool(self._steps_back) == (self._direction > 0)
        return seconds + self._repeats.get(seconds, 0) * is_second

    def _announce_repeat(self, seconds: float) -> None:
        clock = datetime.fromtimestamp(seconds, self._zone or UTC).strftime("%Y-%m-%d %H:%M")
        if self._zone is None:
            raise InputError(
                f"{self._table.name}: the hour of {clock} comes twice, as when clocks are set "
                "back; name the zone, such as --timezone Europe/Berlin, or --timezone UTC"
            )
        if self._steps_back > 1:
            raise InputError(
                f"{self._table.name}: {clock} is in an hour that the clock shows twice, and the "
                "rows are not in order; sort them as they were recorded, or give times an offset"
            )
        self._table.note(f"the hour of {clock[:10]} that comes twice is told apart by row order")

    def _find_zone(self) -> tzinfo | None:
        """By the option or the header. None if neither names one, and UTC is only assumed."""
        given, found = self._table.options.timezone, _ZONE_IN_HEADER.search(self._header)
        self._unclear_zone = found["short"] if found and not given else None
        if not found or found["short"]:
            return parse_zone("--timezone", given) if given else None
        own = parse_zone(self._table.name, found[0])
        if given and parse_zone("--timezone", given) != own:
            raise InputError(
                f"--timezone: {show(given)} is not the zone that the column {show(self._header)} "
                "names; leave out the option, or rename the column"
            )
        if own != UTC:
            self._table.note(f"times with no offset are in {found[0]}, as the header says")
        return own

    def _with_date(self, cell: str) -> float | None:
        try:
            time = datetime.fromisoformat(cell)
        except ValueError:
            day_first = self._is_day_first(cell)
            try:
                time = parser.parse(cell, dayfirst=day_first, tzinfos=known_offset)
            except (ValueError, OverflowError):
                return None
        return time.timestamp() if time.tzinfo else self._local_seconds(time)

    def _local_seconds(self, time: datetime) -> float:
        if self._unclear_zone:
            raise InputError(
                f"{self._table.name}: {show(self._unclear_zone)} in the column "
                f"{show(self._header)} may mean several zones; give one, such as "
                "--timezone Europe/Berlin or --timezone +01:00"
            )
        if self._zone is None:
            seconds = time.replace(tzinfo=UTC).timestamp()
            if time.hour < 4 and _may_end_summer_time(time):
                self._repeats[seconds] = 0
            return seconds
        seconds = time.replace(tzinfo=self._zone).timestamp()
        if (later := time.replace(tzinfo=self._zone, fold=1).timestamp() - seconds) > 0:
            self._repeats[seconds] = round(later)
        return seconds

    def _without_date(self, cell: str) -> float | None:
        if (seconds := seconds_of_day(cell)) is not None:
            return seconds
        if is_missing(cell) or (plain := plain_number(cell, self._table.decimal)) is None:
            return None
        if self._unit_seconds != 1:
            return float(plain) * self._unit_seconds
        return unix_seconds(float(plain))

    def _is_day_first(self, cell: str) -> bool:
        if not _YEAR_LAST.match(cell):
            return False
        if self._day_first is None:
            raise InputError(
                f"{show(cell)} may be day/month or month/day; give --day-first or --month-first"
            )
        return self._day_first


def _may_end_summer_time(time: datetime) -> bool:
    """October's last Sunday in Europe; November's first in America, and April's in Australia."""
    is_in_week = time.day > 24 if time.month == 10 else time.month in (4, 11) and time.day < 8
    return is_in_week and time.weekday() == 6


def _day_comes_first(cell: str) -> bool | None:
    date = _YEAR_LAST.match(cell)
    if date and (date[2] == "." or int(date[1]) > 12):
        return True
    return False if date and int(date[3]) > 12 else None

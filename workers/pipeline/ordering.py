"""The order in which `replay` and `publish --now` take the reports of a file."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, chain, count, islice
from operator import attrgetter
from typing import IO, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fusion.limits import LAST_TIME_US, to_microseconds
from fusion.report import parse_time

_CHUNK_REPORTS = 500


def time_order(own_times_us: Iterable[int | None]) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """The reports' indexes in order of time, and their times in that order.

    A report with no time takes that of the report before it. Equal times keep the file's order.
    """
    filled = array("q")
    last_us = 0
    for time_us in own_times_us:
        if time_us is not None:
            last_us = time_us
        filled.append(last_us)
    times_us = np.frombuffer(filled, np.int64)
    order = np.argsort(times_us, kind="stable")
    times_us.sort(kind="stable")
    return order, times_us


class _Timed(msgspec.Struct, gc=False):
    """The fields of a report that sorting needs."""

    time: float | str | None = None
    arrived_us: Any = None
    """`export` adds it."""


_decode_time = msgspec.json.Decoder(_Timed).decode


class SortedReports:
    """Numbered reports in order of time. Their text waits in a file, and not in memory."""

    def __init__(self, lines: Iterable[tuple[int, bytes]], spool: IO[bytes]) -> None:
        self._spool = spool
        self._numbers = array("q")
        self._starts = array("q", [0])
        self._whole = b""
        self._newest_us = 0
        self._late: dict[int, int] = {}
        """By index: the arrivals of exported reports that a worker took after later ones."""
        self.order, self.times_us = time_order(chain.from_iterable(self._store(lines)))
        self.arrivals_us = self.times_us
        if self._late:
            self.arrivals_us = self.times_us.copy()
            self.arrivals_us[self.order.argsort()[list(self._late)]] = list(self._late.values())

    def __len__(self) -> int:
        return len(self.order)

    def _store(self, lines: Iterable[tuple[int, bytes]]) -> Iterator[Iterable[int | None]]:
        """Write the reports a chunk at a time, and give the times of each chunk."""
        remaining = iter(lines)
        while chunk := list(islice(remaining, _CHUNK_REPORTS)):
            numbers, data = zip(*chunk, strict=True)
            self._numbers.extend(numbers)
            self._starts.extend(accumulate(map(len, data), initial=self._starts.pop()))
            self._spool.write(b"".join(data))
            yield self._times_us(data)

    def _times_us(self, lines: Sequence[bytes]) -> Iterable[int | None]:
        """The usual reports, whose times are all numbers, take the fewest calls."""
        with suppress(ValueError, TypeError, RecursionError):
            reports = list(map(_decode_time, lines))
            times_us = list(map(to_microseconds, map(attrgetter("time"), reports)))
            if min(times_us) >= 0 and not any(map(attrgetter("arrived_us"), reports)):
                return times_us
        return map(self._time_us, count(len(self._numbers) - len(lines)), lines)

    def _time_us(self, index: int, line: bytes) -> int | None:
        try:
            timed = _decode_time(line)
            if type(timed.arrived_us) is not int or not 0 < timed.arrived_us <= LAST_TIME_US:
                return None if timed.time is None else parse_time(timed.time)
        except (ValueError, RecursionError):
            return None  # the pipeline rejects it, and says why
        if timed.arrived_us < self._newest_us:
            self._late[index] = timed.arrived_us
        self._newest_us = max(self._newest_us, timed.arrived_us)
        return self._newest_us

    def read(self, start: int, end: int) -> tuple[list[int], list[bytes]]:
        """The numbers and the text of a range of the reports, which must not be empty."""
        indexes = self.order[start:end]
        offsets = np.frombuffer(self._starts, np.int64)
        starts, ends = offsets[indexes], offsets[indexes + 1]
        first, last = int(starts.min()), int(ends.max())
        if not self._whole and last - first > 100 * (ends - starts).sum():  # far out of order
            self._spool.seek(0)
            self._whole = self._spool.read()
        if self._whole:
            text, first = self._whole, 0
        else:
            self._spool.seek(first)
            text = self._spool.read(last - first)
        spans = zip((starts - first).tolist(), (ends - first).tolist(), strict=True)
        numbers = np.frombuffer(self._numbers, np.int64)[indexes]
        return numbers.tolist(), [text[low:high] for low, high in spans]

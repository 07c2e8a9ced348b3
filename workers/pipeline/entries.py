"""Reads entries of the evidence stream: their ids, their data and when they arrived."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusion.errors import InputError, show
from fusion.limits import LAST_TIME_US, NEVER
from workers.storage.replies import as_dict
from workers.wire import encode

_ENTRY_ID = re.compile(rb"\d{1,20}-\d{1,20}")


@dataclass(slots=True)
class Entries:
    """Evidence entries, as one list for each of their parts."""

    ids: list[bytes]
    """Stream ids, or a replay's line numbers. A forwarded entry has its original id."""
    data: list[bytes]
    arrivals_us: NDArray[np.int64]
    errors: dict[int, InputError] = field(default_factory=dict)
    """By index: the entries that have no `data` field."""
    clock_us: int = NEVER
    """Redis's time after it gave these entries. No arrival is later."""
    mutes: set[int] = field(default_factory=set)
    """The indexes of the mutes. Their data is a `MuteLine`, which elsewhere is a bad report."""

    @classmethod
    def from_stream(cls, replies: list[Any], clock_us: int = NEVER) -> "Entries":
        """From XREAD's pairs of an id and a list of fields and values."""
        ids = [reply[0] for reply in replies]
        data = [fields[1] for _, fields in replies if len(fields) == 2 and fields[0] == b"data"]
        entries = cls(ids, data, _times_of(ids, clock_us), clock_us=clock_us)
        if len(data) < len(ids):  # the slow path: some entry has other fields than just `data`
            entries.data = [
                entries._read_fields(index, fields) for index, (_, fields) in enumerate(replies)
            ]
            # `ids` now has the original ids, but an entry cannot have arrived after it was added.
            entries.arrivals_us = np.minimum(_times_of(ids, clock_us), entries.arrivals_us)
        return entries

    def head(self, count: int) -> "Entries":
        errors = {index: error for index, error in self.errors.items() if index < count}
        columns = self.ids[:count], self.data[:count], self.arrivals_us[:count]
        return Entries(*columns, errors, self.clock_us, {one for one in self.mutes if one < count})

    def select(self, indexes: list[int]) -> "Entries":
        """The ids and arrival times of some of the entries. Their data may be left out."""
        if len(indexes) == len(self.ids):
            return self
        ids = [self.ids[index] for index in indexes]
        return Entries(ids, [], self.arrivals_us[np.array(indexes)])

    def causes(self) -> bytes:
        """Each id as a line of JSON, for its result's `cause`. A line number has no quotes."""
        quote = b'"' if b"-" in self.ids[0] else b""
        return quote + (quote + b"\n" + quote).join(self.ids) + quote + b"\n"

    def _read_fields(self, index: int, flat: list[bytes]) -> bytes:
        """Return an entry's data. Record its original id if it has one, and any error."""
        fields: dict[bytes, bytes] = as_dict(flat)
        if _ENTRY_ID.fullmatch(arrived := fields.get(b"arrived", b"")):
            self.ids[index] = arrived
        if b"data" in fields:
            return fields[b"data"]
        if b"mute" in fields:  # a field of its own, since the MQTT bridge passes on any `data`
            self.mutes.add(index)
            return b'{"mute":%b}' % fields[b"mute"]
        text = {_text(name): _text(value) for name, value in fields.items()}
        self.errors[index] = InputError(
            f"data: missing from the fields {show(list(text))}; put the report there, as JSON",
            "no_data",
        )
        return encode([text])  # in a list, so that it cannot be decoded as a report


def mute_field(data: bytes) -> bytes:
    """The field `mute` that a mute's data was made from."""
    return data.removeprefix(b'{"mute":')[:-1]


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _times_of(ids: list[bytes], latest_us: int) -> NDArray[np.int64]:
    """The time in each id, in microseconds. An id is milliseconds, a dash and a number."""
    latest_ms = min(latest_us, LAST_TIME_US) // 1000
    if len(ids) == 1:  # as when the worker is idle, and latency counts
        return np.array([1000 * min(int(ids[0].partition(b"-")[0]), latest_ms)])
    # `fromstring` reads a number that is too large for int64 as the largest int64.
    times_ms = np.fromstring(b"-".join(ids), np.int64, sep="-")[::2]
    return 1000 * np.minimum(times_ms, latest_ms)

"""The `values` of a report, laid out for the step. Nothing here loads the compiler.

A device sends the same sources each time, so all that depends only on their names is worked out
once. If its readings are all numbers, no Python runs for each of them.
"""

import struct
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import msgspec

from fusion.engine.events import Events
from fusion.errors import InputError, ReadingError, add_reading_error
from fusion.limits import MAX_READINGS, NONE
from fusion.memo import Memo
from fusion.settings.readings import Reader, Reading, read_number

LookUp = Callable[[str | int], tuple[str, int, Reader]]
"""From a source to its name as text, its policy, and the reader of its values."""


class _Source(NamedTuple):
    """What a source's name comes to."""

    line: bytes
    policy: int
    reader: Reader


class SourceList:
    """The sources of a report's `values`, in their order."""

    def __init__(self, sources: Collection[_Source]) -> None:
        lines, policies, self._readers = zip(*sources, strict=True)
        count = len(sources)
        self.names = msgspec.Raw(b"\n".join(lines))
        self._pack = partial(struct.Struct(f"<{1 + 2 * count}i").pack, count, *policies)
        self._takes_numbers = self._readers.count(read_number) == count
        self._one_key_each = self._pack(*[1] * count)
        self._zeros = (0,) * count

    def read(self, values: dict[str, Any], events: Events) -> None:
        """Add the readings to the columns, for the event that comes next."""
        keys, numbers = events.keys, events.numbers
        if self._takes_numbers and _are_finite(values.values()):
            keys += self._zeros
            numbers += values.values()
            events.source_lists.append(self._one_key_each)
            return
        sizes = []
        errors: list[ReadingError] = []
        for reader, (source, value) in zip(self._readers, values.items(), strict=True):
            try:
                new_keys, new_numbers = reader(value)
            except InputError as error:
                add_reading_error(errors, str(source), error)
                sizes.append(NONE)
            else:
                keys += new_keys
                numbers += new_numbers
                sizes.append(len(new_keys))
        events.source_lists.append(self._pack(*sizes))
        if errors:
            events.reading_errors[len(events.packed)] = errors


def source_lists(look_up: LookUp) -> Callable[[tuple[str, ...]], SourceList]:
    """A function from the names of a report's `values` to their `SourceList`."""

    def describe(source: str) -> _Source:
        try:
            name, policy, reader = look_up(source)
        except InputError as error:
            return _Source(b"null", 0, partial(_refuse, str(error), error.reason))
        return _Source(msgspec.json.encode(name), policy, reader)

    described = Memo(describe).__getitem__

    def make(sources: tuple[str, ...]) -> SourceList:
        return SourceList(list(map(described, sources)))

    return Memo(make, limit=512, longest_key=4 * MAX_READINGS).__getitem__


def _are_finite(values: Collection[Any]) -> bool:
    """True only if all are plain, finite numbers."""
    try:
        total = sum(values, 0.0)
    except (TypeError, ValueError, OverflowError):
        return False
    return type(total) is float and total - total == 0


def _refuse(detail: str, reason: str, value: object) -> Reading:
    raise InputError(detail, reason)

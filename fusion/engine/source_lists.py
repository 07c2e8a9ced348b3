"""The `values` of a report, laid out for the step. Nothing here loads the compiler.

A device sends the same sources each time, so all that depends only on their names is worked out
once. If its readings are numbers, or texts that came before, no Python runs for each of them.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import msgspec

from fusion.engine.events import Events
from fusion.errors import InputError, ReadingError, add_reading_error
from fusion.limits import MAX_READINGS, NONE
from fusion.memo import Memo
from fusion.settings.readings import MAX_TEXT, Reader, Reading, read_number

LookUp = Callable[[str | int], tuple[str, int, Reader]]
"""From a source to its name as text, its policy, and the reader of its values."""
_KNOWN_TEXTS = 256
"""For the sources of one policy."""


class _Source(NamedTuple):
    """What a source's name comes to."""

    line: bytes
    policy: int
    reader: Reader
    known_keys: dict[str, int]
    """With `known_numbers`: what the reader has made of each text so far."""
    known_numbers: dict[str, float]


class SourceList:
    """The sources of a report's `values`, in their order."""

    def __init__(self, sources: Collection[_Source]) -> None:
        lines, policies, readers, self._known_keys, self._known_numbers = zip(*sources, strict=True)
        self._sources = sources
        count = len(sources)
        self.names = msgspec.Raw(b"\n".join(lines))
        self._pack = partial(struct.Struct(f"<{1 + 2 * count}i").pack, count, *policies)
        self._takes_numbers = readers.count(read_number) == count
        self._one_key_each = self._pack(*[1] * count)
        self._zeros = (0,) * count
        self._keys_of_numbers = [0 if reader is read_number else NONE for reader in readers]

    def read(self, values: dict[str, Any], events: Events) -> None:
        """Add the readings to the columns, for the event that comes next."""
        keys: Collection[int] = self._zeros
        numbers: Collection[Any] = values.values()
        try:
            if not self._takes_numbers:
                keys = list(map(dict.get, self._known_keys, numbers, self._keys_of_numbers))
                numbers = list(map(dict.get, self._known_numbers, numbers, numbers))
            total = sum(numbers, 0.0)
        except (TypeError, ValueError, OverflowError):
            total = None
        if (
            type(total) is float
            and total - total == 0
            and (self._takes_numbers or NONE not in keys)
        ):
            events.keys += keys
            events.numbers += numbers
            events.source_lists.append(self._one_key_each)
        else:
            self._read_each(values, events)

    def _read_each(self, values: dict[str, Any], events: Events) -> None:
        sizes = []
        errors: list[ReadingError] = []
        for source, (name, value) in zip(self._sources, values.items(), strict=True):
            try:
                keys, numbers = source.reader(value)
            except InputError as error:
                add_reading_error(errors, str(name), error)
                sizes.append(NONE)
                continue
            events.keys += keys
            events.numbers += numbers
            sizes.append(len(keys))
            is_short_text = type(value) is str and len(value) <= MAX_TEXT
            if is_short_text and len(keys) == 1 and len(source.known_keys) < _KNOWN_TEXTS:
                source.known_keys[value], source.known_numbers[value] = keys[0], numbers[0]
        events.source_lists.append(self._pack(*sizes))
        if errors:
            events.reading_errors[len(events.packed)] = errors


def source_lists(look_up: LookUp) -> Callable[[tuple[str, ...]], SourceList]:
    """A function from the names of a report's `values` to their `SourceList`."""

    known = defaultdict[int, tuple[dict[str, int], dict[str, float]]](lambda: ({}, {}))

    def describe(source: str) -> _Source:
        try:
            name, policy, reader = look_up(source)
        except InputError as error:
            return _Source(b"null", 0, partial(_refuse, str(error), error.reason), {}, {})
        return _Source(msgspec.json.encode(name), policy, reader, *known[policy])

    described = Memo(describe).__getitem__

    def make(sources: tuple[str, ...]) -> SourceList:
        return SourceList(list(map(described, sources)))

    return Memo(make, limit=512, longest_key=4 * MAX_READINGS).__getitem__


def _refuse(detail: str, reason: str, value: object) -> Reading:
    raise InputError(detail, reason)

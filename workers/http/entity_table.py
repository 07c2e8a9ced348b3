"""One frame's entities in order of name, in about a dozen bytes each beside the name itself."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusion.limits import MEASURE_STEPS, STATUSES
from fusion.memo import Memo
from workers.http.lookups import IndexFields, Summary
from workers.http.paging import Cursor, Filter

MAX_NATURAL = 5000
"""In a frame of up to so many, equal ranks are ordered by `natural_key`. It costs more."""
_END = b"\xff"
"""Follows each name. UTF-8 never has this byte."""
_BUCKET_STEP = 8
"""Of the first page's sorted names, one in this many starts a bucket."""
_RANK_BITS = 10
_LAST_RANK = (1 << _RANK_BITS) - 1
_STATUS_MASK = 0x300
_RANKS = {status: (len(STATUSES) - 1 - index) << 8 for index, status in enumerate(STATUSES)}


def rank(entity: IndexFields | Summary) -> int:
    """Lowest for the most conflicted: by status, then by measure."""
    return _RANKS[entity.status] + MEASURE_STEPS - round(entity.measure * MEASURE_STEPS)


@lru_cache(4 * MAX_NATURAL)
def natural_key(name: bytes) -> tuple[bytes, bytes]:
    """Puts "sensor-5" before "sensor-10", by writing each number's length before it."""
    return re.sub(rb"[0-9]+", lambda digits: b"%03d%b" % (len(digits[0]), digits[0]), name), name


class TablePage(NamedTuple):
    """One page of the entities that match."""

    cursors: list[Cursor]
    has_more: bool
    previous: Cursor | None
    """What the page before comes after. None if that is the first."""
    offset: int
    matches: int
    counts: dict[str, int]
    """By status: those that pass the other filters."""


class SortedNames:
    """Sorted names packed in one string of bytes, as a sequence that `bisect` can search."""

    def __init__(self, text: bytes) -> None:
        self.text = text
        ends = np.flatnonzero(np.frombuffer(_END + text, np.uint8) == _END[0])
        self.starts = ends.data

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, row: int) -> bytes:
        return self.text[self.starts[row] : self.starts[row + 1] - 1]

    def containing(self, word: str) -> NDArray[np.bool_]:
        """Which names contain a word, in any letter case."""
        folded = self.text.lower() if word.isascii() else _fold(self.text)
        text = np.frombuffer(folded, np.uint8)
        first, *rest = word.casefold().encode()
        at = np.flatnonzero(text == first)
        for byte in rest:
            at = at[text[at + 1] == byte] + 1
        found = np.zeros(len(self), np.bool_)
        found[np.searchsorted(np.flatnonzero(text == _END[0]), at)] = True
        return found


def _fold(text: bytes) -> bytes:
    return text.decode(errors="surrogateescape").casefold().encode(errors="surrogateescape")


def _in_buckets(pages: Iterable[Mapping[bytes, IndexFields]]) -> list[dict[bytes, IndexFields]]:
    """Split the entities into ordered ranges of names, each to be sorted alone.

    One long sort would be slower, and would hold the GIL against every other thread.
    """
    pages = filter(None, pages)
    first: Mapping[bytes, IndexFields] = next(pages, {})
    bounds = sorted(first)[::_BUCKET_STEP]
    buckets: list[dict[bytes, IndexFields]] = [{} for _ in range(len(bounds) + 1)]
    for page in chain([first], pages):
        for name, fields in page.items():
            buckets[bisect_right(bounds, name)][name] = fields
    return buckets


class EntityTable:
    """Entities sorted by name, each with one 32-bit code to filter and rank it by.

    From the high bits down, a code is the decision's number, the status and the conflict measure.
    The last two together are the rank.
    """

    def __init__(self, pages: Iterable[Mapping[bytes, IndexFields]]) -> None:
        self._decisions: dict[str | None, int] = {}
        texts = []
        codes = array("I")
        code_of = Memo(self._code).__getitem__
        for bucket in _in_buckets(pages):
            names = sorted(bucket)
            texts.append(_END.join([*names, b""]))
            codes.extend([code_of(bucket[name]) for name in names])
            bucket.clear()
        self._names = SortedNames(b"".join(texts))
        self._codes = np.array(codes, np.uint32)

    def _code(self, entity: IndexFields | Summary) -> int:
        decision = self._decisions.setdefault(entity.decision, len(self._decisions))
        return decision << _RANK_BITS | rank(entity)

    def update(self, fresh: Mapping[str, Summary | None]) -> None:
        """Add, change or, for None, remove entities."""
        added: list[tuple[int, bytes, int]] = []
        removed: list[int] = []
        for entity in sorted(fresh):
            name = entity.encode()
            summary = fresh[entity]
            row = bisect_left(self._names, name)
            is_held = row < len(self._names) and self._names[row] == name
            if is_held and summary:
                self._codes[row] = self._code(summary)
            elif is_held:
                removed.append(row)
            elif summary:
                added.append((row, name, self._code(summary)))
        if removed:
            self._splice([(row, row + 1, b"") for row in removed])
            self._codes = np.delete(self._codes, removed)
        if added:
            rows = [row - bisect_left(removed, row) for row, _, _ in added]
            self._splice([(at, at, new[1] + _END) for at, new in zip(rows, added, strict=True)])
            self._codes = np.insert(self._codes, rows, [code for _, _, code in added])

    def _splice(self, edits: list[tuple[int, int, bytes]]) -> None:
        """Replace spans of rows with text. Each edit is (first row, end row, text), in order."""
        text = memoryview(self._names.text)
        starts = self._names.starts
        pieces: list[Any] = []
        for (_, kept, _), (end, _, new) in pairwise([(0, 0, b""), *edits, (-1, -1, b"")]):
            pieces += text[starts[kept] : starts[end]], new
        self._names = SortedNames(b"".join(pieces))

    def counts(self) -> dict[str, int]:
        """Entities by status."""
        return _by_status(self._codes)

    def select(self, wanted: Filter, by_rank: bool, after: Cursor | None, limit: int) -> TablePage:
        """The first matches after a cursor."""
        names = self._names
        passes = self._passes(wanted)
        codes = self._codes
        rows: Sequence[int] = range(len(names))
        name_key: Callable[[bytes], Any] = bytes
        if by_rank and len(names) <= MAX_NATURAL:
            name_key = natural_key
            rows = sorted(rows, key=lambda row: natural_key(names[row]))
            passes, codes = passes[rows], codes[rows]
        counts = _by_status(codes[passes] if wanted.search or wanted.decisions else codes)
        if wanted.status:
            passes &= codes & _STATUS_MASK == _RANKS[wanted.status]
        # A sort key is the rank in the high 32 bits, and the index in `rows` in the low ones.
        keys = np.flatnonzero(passes)
        if by_rank:
            keys |= (codes[keys] & _LAST_RANK).astype(np.int64) << 32
        earlier = keys[:0]
        if after:
            name = name_key(after.entity.encode())
            start = after.rank << 32 | bisect_right(
                rows, name, key=lambda row: name_key(names[row])
            )
            earlier, keys = keys[keys < start], keys[keys >= start]

        def lowest(keys: NDArray[np.int64], count: int) -> list[int]:
            return sorted(
                (np.partition(keys, count) if len(keys) > count else keys)[:count].tolist()
            )

        def cursor(key: int) -> Cursor:
            return Cursor(key >> 32, names[rows[key & 0xFFFFFFFF]].decode())

        return TablePage(
            cursors=list(map(cursor, lowest(keys, limit))),
            has_more=len(keys) > limit,
            previous=cursor(-lowest(-earlier, limit + 1)[-1]) if len(earlier) > limit else None,
            offset=len(earlier),
            matches=len(earlier) + len(keys),
            counts=counts,
        )

    def _passes(self, wanted: Filter) -> NDArray[np.bool_]:
        """Which entities pass every filter but the status."""
        names = self._names
        passes = names.containing(wanted.search) if wanted.search else np.ones(len(names), np.bool_)
        for decision in wanted.decisions:
            passes &= self._codes >> _RANK_BITS == self._decisions.get(decision, -1)
        return passes


def _by_status(codes: NDArray[np.uint32]) -> dict[str, int]:
    statuses = codes & _STATUS_MASK
    return {name: int(np.count_nonzero(statuses == code)) for name, code in _RANKS.items()}

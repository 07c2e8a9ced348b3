"""Keeps a shard's output streams within their counts of entries, and their bytes together.

Redis trims only by count, and a worker may have no right to ask for a key's size. So each commit
stores, in the meta field `sizes`, what its streams' entries take up.
"""

import math
import sys
from collections.abc import Iterator

import msgspec
import numpy as np

from fusion.limits import TO_CHANGES, TO_RESULTS
from workers.config import Config
from workers.pipeline.core import Output
from workers.shard.output_limit import OutputLimit
from workers.storage.link import Script
from workers.storage.store import START, Store
from workers.storage.writes import Writes

_ALLOCATION_FACTOR = 1.4
_ENTRY_BYTES = 48
"""Redis takes at most this much for an entry, plus its values times the factor above."""
_RUNS_PER_LIMIT = 16
_MAX_RUNS = 3 * _RUNS_PER_LIMIT
_TRIM_BYTES = 8 << 20
"""The most that one commit frees of a stream, beyond what it adds. Redis does nothing meanwhile."""
_MEASURED_AT_ONCE = 2000
_MEASURE = Script("measure")


class StreamSize(msgspec.Struct, array_like=True):
    """What one stream holds. The entries of a run are taken to be all of one size."""

    entries: int = 0
    bytes: int = 0
    runs: list[list[int]] = []
    """The entries and the bytes of each, oldest first."""

    def add(self, sizes: list[int], run_bytes: int) -> int:
        """Add entries, by the size of each one's values. Returns the bytes that they take."""
        added = int(sum(sizes) * _ALLOCATION_FACTOR) + _ENTRY_BYTES * len(sizes)
        if added > run_bytes and len(sizes) > 1:
            middle = (len(sizes) + 1) // 2
            return self.add(sizes[:middle], run_bytes) + self.add(sizes[middle:], run_bytes)
        if not self.runs or self.runs[-1][1] + added > run_bytes:
            self.runs.append([0, 0])
        self._change(self.runs[-1], len(sizes), added)
        if len(self.runs) > _MAX_RUNS:  # then the oldest are beyond the limit, and will all go
            self.runs[:2] = [np.sum(self.runs[:2], axis=0).tolist()]
        return added

    def trim(self, max_entries: int, max_bytes: float, step_bytes: float = math.inf) -> bool:
        """Drop the oldest entries, until the limits are met or a step is taken. True if any was."""
        before = self.entries
        max_bytes = max(max_bytes, least_bytes := self.bytes - step_bytes)
        while self.bytes > least_bytes:
            if self.entries <= max_entries and (self.bytes <= max_bytes or self.entries == 1):
                break
            entries, size = self.runs[0]
            by_bytes = min((self.bytes - max_bytes) * entries / size, self.entries - 1)
            by_count = min(self.entries - max_entries, (self.bytes - least_bytes) * entries / size)
            gone = math.ceil(min(entries, max(by_bytes, by_count)))
            self._change(self.runs[0], -gone, -(size * gone // entries))
            if gone == entries:
                del self.runs[0]
        return self.entries < before

    def is_coarse(self, max_bytes: float, run_bytes: int) -> bool:
        """Whether a limit falls in a run that was made under a much higher one."""
        for entries, size in reversed(self.runs):
            max_bytes -= size
            if max_bytes < 0:
                return entries > 1 and size > 4 * run_bytes
        return False

    def _change(self, run: list[int], entries: int, size: int) -> None:
        run[0] += entries
        run[1] += size
        self.entries += entries
        self.bytes += size


class Retention:
    """Adds the trims of the output streams and the journal to a shard's commits."""

    def __init__(self, store: Store, config: Config, limit: OutputLimit) -> None:
        self._store = store
        self._limit = limit
        keys, settings = store.keys, config.redis
        max_entries = {
            keys.results: settings.retention,
            keys.changes: settings.retention,
            keys.rejected: settings.rejected_retention,
            keys.health: settings.retention,
            keys.journal: 0 if config.history.keep == "off" else sys.maxsize,
        }
        self._keys, self._max_entries = list(max_entries), list(max_entries.values())
        self._sizes = msgspec.json.decode(store.meta.get("sizes", b"[]"), type=list[StreamSize])
        self._sizes += [StreamSize() for _ in self._keys[len(self._sizes) :]]
        self._is_full = store.meta.get("full") == b"1"
        self._is_counted = False
        """Whether the sizes cover every entry. Until they do, a trim could take too many."""

    def add(self, writes: Writes, output: Output, record_bytes: int) -> None:
        """Count what a commit publishes, and trim for it."""
        routes, sizes = output.results.rows["route"], output.results.rows["size"]
        streams = [sizes[routes & route != 0].tolist() for route in (TO_RESULTS, TO_CHANGES)]
        streams.append([sum(map(len, reject)) for reject in output.rejects])
        streams.append(list(map(len, output.health)))
        streams.append([record_bytes] if record_bytes else [])
        added = [0] * len(self._keys)
        for index, new in enumerate(streams):
            if new:
                added[index] = self._sizes[index].add(new, self._run_bytes)
        if any(added) and self._is_counted:
            self._trim(writes, added)

    def enforce(self) -> Iterator[None]:
        """Check the streams and the limit, and trim with no input. Yields after each short step.

        No commit may be in flight.
        """
        self._is_counted = False
        link = self._store.link
        lengths = [link.ask("XLEN", key) for key in self._keys]
        has_changed = False
        for index, length in enumerate(lengths):
            if length() != self._sizes[index].entries:
                has_changed = True
                yield from self._recount(index, length())
        self._limit.refresh(link, sum(size.bytes for size in self._sizes))
        if self._limit.is_exhausted != self._is_full:
            self._is_full = self._limit.is_exhausted
            self._store.set_meta({"full": int(self._is_full)})
        max_bytes = self._share()
        for index, size in enumerate(self._sizes):
            if size.is_coarse(max_bytes, self._run_bytes):
                self._sizes[index] = StreamSize()
                yield from self._recount(index, size.entries)
        self._is_counted = True
        while self._trim(writes := self._store.writes(), [0] * len(self._keys)) or has_changed:
            self._store.commit(writes)()
            has_changed = False
            yield

    @property
    def _run_bytes(self) -> int:
        return self._limit.bytes // _RUNS_PER_LIMIT

    def _share(self) -> float:
        """The most that one stream may hold: an equal part, plus what smaller ones leave unused."""
        left = self._limit.bytes
        for index, size in enumerate(sorted(size.bytes for size in self._sizes)):
            share = left / (len(self._sizes) - index)
            if size > share:
                return share
            left -= size
        return math.inf

    def _trim(self, writes: Writes, added: list[int]) -> bool:
        has_trimmed = False
        max_bytes = self._share()
        for index, size in enumerate(self._sizes):
            if size.trim(self._max_entries[index], max_bytes, added[index] + _TRIM_BYTES):
                writes.add("XTRIM", self._keys[index], ("MAXLEN", size.entries))
                has_trimmed = True
        writes.meta["sizes"] = msgspec.json.encode(self._sizes)
        return has_trimmed

    def _recount(self, index: int, length: int) -> Iterator[None]:
        """Others have removed entries or added some. They are taken to be the oldest."""
        key, known = self._keys[index], self._sizes[index]
        # A redrive takes entries from anywhere.
        known.trim(0 if key == self._store.keys.rejected else length, math.inf)
        older = StreamSize()
        after = START
        while count := min(length - known.entries - older.entries, _MEASURED_AT_ONCE):
            sizes, after = self._store.link.run(_MEASURE, [key], [after, count])()
            if not sizes:
                break
            older.add(sizes, self._run_bytes)
            yield
        self._sizes[index] = StreamSize(
            older.entries + known.entries, older.bytes + known.bytes, older.runs + known.runs
        )

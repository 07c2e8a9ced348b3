"""The part of a reshard that cannot be done in place: unread input, and source statistics.

Both are first copied to staging keys. Each shard then replaces its real keys with those at once.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from fusion.engine.pooling import share_out
from fusion.errors import InputError
from workers.keys import shard_of, staged
from workers.pipeline.entries import Entries, mute_field
from workers.shard.forwarder import PAGE_SIZE
from workers.storage.link import Script
from workers.storage.paging import split_by_bytes
from workers.storage.replies import id_after, id_order, time_us
from workers.storage.store import START, Store
from workers.storage.writes import Writes
from workers.wire import decode, decode_mute

_ROUNDS = 3
"""Each round copies what arrived during the one before, so that little is left for the swap."""
_SWAP = Script("swap")


class UnreadEntry(NamedTuple):
    """An evidence entry to be copied. Entries sort in order of arrival."""

    arrival: tuple[int, ...]
    order: tuple[int, int]
    """Its original id, as numbers. Ids that are ahead of the clock all have one arrival."""
    shard: int
    id: bytes
    """Its original id, from before any forwarding."""
    data: bytes
    is_mute: bool


def stage(stores: Sequence[Store], old: int, new: int, frames: Sequence[str]) -> int:
    """Fill the staging keys from empty, and return the count of entries. Workers read none yet."""
    for store in stores:
        store.link.ask("UNLINK", *map(staged, _swapped(store, frames)))()
    for frame in frames:
        shares = share_out([store.sources(frame) for store in stores[:old]], new)
        for store, stats in zip(stores, shares, strict=False):
            writes = store.writes()
            pairs = list(chain.from_iterable(stats.items()))
            writes.add("HSET", staged(store.keys.sources(frame)), pairs)
            store.commit(writes)()
    copier = _Copier(stores, new)
    count = sum(copier.copy() for _ in range(_ROUNDS))
    for store, last_id in zip(stores, copier.read_to, strict=True):
        fields: dict[str, bytes | int] = {"staged_to": last_id}
        if store.keys.shard >= old:  # this shard had no worker to keep the count up to date
            fields["removed"] = store.evidence_removed()
        store.set_meta(fields)
    return count


def swap(store: Store, frames: Sequence[str]) -> None:
    """Replace a shard's real keys with its staging keys."""
    keys = [name for key in _swapped(store, frames) for name in (key, staged(key))]
    store.link.replicate(store.link.run(_SWAP, [store.keys.meta, *keys], []))()


def _swapped(store: Store, frames: Sequence[str]) -> list[str]:
    return [store.keys.evidence, *map(store.keys.sources, frames)]


class _Copier:
    """Copies entries in order of arrival, each under an id of the millisecond that it arrived in.

    A shard's timers run up to the id of its next entry, so a later id would change results.
    """

    def __init__(self, stores: Sequence[Store], shards: int) -> None:
        self._stores = stores
        self._shards = shards
        self.read_to = [START] * len(stores)
        self._written_to = [START] * shards

    def copy(self) -> int:
        """Copy what has arrived since the last call, and return how much."""
        starts = self.read_to
        self.read_to = list(map(_newest_id, self._stores, starts))
        clocks_ms = [time_us(store.link.ask("TIME")()) // 1000 for store in self._stores]
        spans = list(zip(self._stores, starts, self.read_to, clocks_ms, strict=True))
        # A stream is in order of arrival, except for the entries that were forwarded to it.
        forwarded = sorted(entry for span in spans for entry in _read(*span, forwarded=True))
        merged = heapq.merge(forwarded, *(_read(*span, forwarded=False) for span in spans))
        count = 0
        while page := list(islice(merged, PAGE_SIZE)):
            by_target = defaultdict[int, list[UnreadEntry]](list)
            for entry in page:
                for target in self._targets(entry):
                    by_target[target].append(entry)
            for target, entries in by_target.items():
                for part in split_by_bytes(entries, (len(entry.data) for entry in entries)):
                    self._stores[target].commit(self._build_writes(target, part))()
            count += len(page)
        return count

    def _targets(self, entry: UnreadEntry) -> Sequence[int]:
        try:
            entity = (decode_mute if entry.is_mute else decode)(entry.data).entity
        except InputError:  # any worker can reject it
            return [entry.shard % self._shards]
        if entity is None:  # every shard was sent this mute, and the copy on shard 0 counts
            return range(self._shards) if entry.shard == 0 else []
        return [shard_of(str(entity), self._shards)]

    def _build_writes(self, target: int, entries: list[UnreadEntry]) -> Writes:
        store = self._stores[target]
        last = self._written_to[target]
        writes = store.writes()
        key = staged(store.keys.evidence)
        for entry in entries:
            last = b"%d-%d" % entry.arrival if entry.arrival > id_order(last) else id_after(last)
            arrived = () if last == entry.id else ("arrived", entry.id)
            content = ("mute", mute_field(entry.data)) if entry.is_mute else ("data", entry.data)
            writes.add("XADD", key, (last, *content, *arrived))
        self._written_to[target] = last
        return writes


def _newest_id(store: Store, default: bytes) -> bytes:
    newest = store.link.ask("XREVRANGE", store.keys.evidence, "+", "-", "COUNT", 1)()
    return newest[0][0] if newest else default


def _read(
    store: Store, after: bytes, last: bytes, clock_ms: int, forwarded: bool
) -> Iterator[UnreadEntry]:
    """Of the entries in a range of ids, either those that were forwarded here, or the others."""
    key = store.keys.evidence
    page: list[Any]
    while page := store.link.ask("XRANGE", key, id_after(after), last, "COUNT", PAGE_SIZE)():
        entries = Entries.from_stream(page)
        after = page[-1][0]
        for index, (own_id, _) in enumerate(page):
            first_id, data = entries.ids[index], entries.data[index]
            if (first_id != own_id) == forwarded:
                order = id_order(first_id)
                arrival = min(id_order(own_id), order, (clock_ms + 1, 0))
                yield UnreadEntry(
                    arrival, order, store.keys.shard, first_id, data, index in entries.mutes
                )

"""Lists what workers rejected and what producers refused, by frame and reason."""

from collections import Counter, deque
from collections.abc import Iterator
from heapq import nlargest
from typing import Any, NamedTuple

from workers.http import schemas
from workers.http.lookups import Lookups
from workers.keys import Keys
from workers.storage.connection import AnyRedis
from workers.storage.refusals import RefusalCount, read_totals
from workers.storage.replies import id_order
from workers.wire import read_sender

SHOWN_BYTES = 2000
"""How much of a rejected entry's data is shown."""
_PAGE = 200


class _Indexed(NamedTuple):
    """An entry of a rejected stream, without its texts."""

    order: tuple[int, int]
    shard: int
    frame: str
    reason: str

    @property
    def id(self) -> str:
        return "-".join(map(str, self.order))


class RejectIndex:
    """Remembers each rejected entry's frame and reason, so that it is read once. For one thread."""

    def __init__(self, redis: AnyRedis, lookups: Lookups) -> None:
        self._redis: Any = redis
        self._lookups = lookups
        self._frames: list[str] = []
        self._entries: dict[int, deque[_Indexed]] = {}

    def page(self, query: schemas.RejectedQuery) -> schemas.Rejects:
        if (frames := [*self._lookups.frames()]) != self._frames:
            self._frames = frames
            self._entries.clear()
        shards = self._lookups.all_keys()

        def is_in_frame(one: _Indexed | RefusalCount) -> bool:
            return not one.frame or query.frame in (None, one.frame)

        held = [one for keys in shards for one in filter(is_in_frame, self._follow(keys))]
        totals = [*filter(is_in_frame, read_totals(self._redis, shards[0], self._frames))]
        wanted = [one for one in held if query.reason in (None, one.reason)]
        page = sorted(wanted, reverse=True)[query.offset : query.offset + query.limit]
        refused = Counter[str]()
        for total in totals:
            refused[total.reason] += total.count
        samples = (
            schemas.RefusedEntry(one.time, total.reason, one.detail, one.data, one.count)
            for total in totals
            if query.reason in (None, total.reason)
            for one in total.samples
        )
        return schemas.Rejects(
            rejected=[entry for one in page for entry in self._read(shards[one.shard], one)],
            refused=nlargest(query.limit, samples, key=lambda entry: entry.time),
            rejected_counts=Counter(one.reason for one in held),
            refused_counts=refused,
        )

    def _follow(self, keys: Keys) -> deque[_Indexed]:
        """A stream gains entries at its end and loses them at its start, except in a redrive."""
        entries = self._entries.setdefault(keys.shard, deque())
        self._read_on(keys, entries)
        length = self._redis.xlen(keys.rejected)
        oldest = self._redis.xrange(keys.rejected, count=1)
        while entries and not (oldest and entries[0].order >= id_order(oldest[0][0])):
            entries.popleft()
        if len(entries) > length:
            entries.clear()
            self._read_on(keys, entries)
        return entries

    def _read_on(self, keys: Keys, entries: deque[_Indexed]) -> None:
        """Up to the stream's present end, since a flood could keep it growing."""
        for last, _ in self._redis.xrevrange(keys.rejected, count=1):
            after = f"({entries[-1].id}" if entries else "-"
            while page := self._redis.xrange(keys.rejected, after, last, _PAGE):
                for entry, fields in page:
                    frame, _ = read_sender(fields.get(b"data", b""), self._frames)
                    reason = _text(fields, b"reason")
                    entries.append(_Indexed(id_order(entry), keys.shard, frame, reason))
                after = f"({entries[-1].id}"

    def _read(self, keys: Keys, one: _Indexed) -> Iterator[schemas.RejectedEntry]:
        for _, fields in self._redis.xrange(keys.rejected, one.id, one.id):
            yield schemas.RejectedEntry(
                time=one.order[0] / 1000,
                shard=one.shard,
                id=_text(fields, b"id"),
                reason=one.reason,
                detail=_text(fields, b"detail"),
                data=_text(fields, b"data", SHOWN_BYTES),
            )


def _text(fields: dict[bytes, bytes], name: bytes, size: int | None = None) -> str:
    return fields.get(name, b"")[:size].decode(errors="replace")

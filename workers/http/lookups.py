"""The queries about entities that only the HTTP API makes."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from fusion.engine.state import HEAD, Head, fails_checksum, read_head
from fusion.limits import MEASURE_STEPS, STATUSES
from fusion.memo import Memo
from workers.client.reader import Reader
from workers.keys import Keys, shard_of
from workers.storage.layouts import stored_layouts

_PAGE = 1000
_UNTIMED = HEAD.size - 8
"""The bytes of a state's head that come before its time."""


class Summary(NamedTuple):
    """An entity as of its last evaluation."""

    entity: str
    time: float
    status: str
    decision: str | None
    measure: float
    """The frame's conflict measure, to within 0.002."""


class IndexFields(NamedTuple):
    """The fields by which the index filters and ranks an entity."""

    status: str
    decision: str | None
    measure: float


class Lookups(Reader):
    """A `Reader` that can also scan a frame, and summarise entities."""

    def scan(self, frame: str) -> Iterator[dict[bytes, IndexFields]]:
        """Every entity, at least once, in pages. Equal state heads are decoded only once."""
        self.frames()
        for keys in self._all_keys():
            layouts = stored_layouts(self._meta(keys), frame)
            cursor = None
            read = Memo(partial(_read_index_fields, layouts))
            while cursor != 0:
                cursor, page = self._redis.hscan(keys.states(frame), cursor or 0, count=2000)
                yield {entity: read[state[:_UNTIMED]] for entity, state in page.items()}

    def summaries(self, frame: str, entities: Iterable[str]) -> dict[str, Summary | None]:
        """Each entity as it is stored now, or None where it is not."""
        self.frames()
        by_shard: dict[int, list[str]] = {}
        for entity in entities:
            by_shard.setdefault(shard_of(entity, self._shards), []).append(entity)
        found: dict[str, Summary | None] = {}
        for shard, own in by_shard.items():
            keys = Keys(self._namespace, shard)
            layouts = stored_layouts(self._meta(keys), frame)
            for start in range(0, len(own), _PAGE):
                page = own[start : start + _PAGE]
                states = self._redis.hmget(keys.states(frame), page)
                for entity, state in zip(page, states, strict=True):
                    found[entity] = _checked_summary(entity, state, layouts) if state else None
        return found


def _checked_summary(entity: str, state: bytes, layouts: dict[int, list[str]]) -> Summary:
    """A damaged state is listed as `unknown`, and a lookup of it gives the remedy."""
    if fails_checksum(state):
        return Summary(entity, 0.0, "unknown", None, 0.0)
    return _summarise(entity, read_head(state), layouts)


def _summarise(entity: str, head: Head, layouts: dict[int, list[str]]) -> Summary:
    hypotheses = layouts.get(head.layout, [])
    decision = hypotheses[head.decision] if 0 <= head.decision < len(hypotheses) else None
    status = STATUSES[head.status % len(STATUSES)]
    measure = head.measure / MEASURE_STEPS
    return Summary(entity, head.time_us / 1e6, status, decision, measure)


def _read_index_fields(layouts: dict[int, list[str]], head: bytes) -> IndexFields:
    summary = _summarise("", read_head(head), layouts)
    return IndexFields(summary.status, summary.decision, summary.measure)

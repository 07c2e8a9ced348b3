"""The queries about entities that only the HTTP API makes."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from fusion.engine.state import HEAD, Head, fails_checksum, read_head
from fusion.frame import Frame
from fusion.limits import MEASURE_STEPS, STATUSES
from fusion.memo import Memo
from workers.client.reader import Reader
from workers.history.answers import Timeline
from workers.history.moments import Moment
from workers.keys import Keys, shard_of
from workers.storage.layouts import stored_layouts

if TYPE_CHECKING:
    from fusion.engine.inspection import StateEditor

_PAGE = 1000
_OPPOSED = 0.005
"""The least loss of probability that counts, which the page would show as 0.01."""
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
    last_report: float | None = None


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
        for keys in self.all_keys():
            layouts = stored_layouts(self._meta(keys), frame)
            cursor = None
            read = Memo(partial(_read_index_fields, layouts))
            while cursor != 0:
                cursor, page = self._redis.hscan(keys.states(frame), cursor or 0, count=2000)
                yield {entity: read[state[:_UNTIMED]] for entity, state in page.items()}

    def summaries(
        self, frame: str, entities: Iterable[str], dated: bool = False
    ) -> dict[str, Summary | None]:
        """Each entity as it is stored now, or None where it is not.

        With `dated`, each state is opened to find its last report, which takes far longer.
        """
        found: dict[str, Summary | None] = {}
        for layouts, states in self._states(frame, entities):
            for entity, state in states.items():
                found[entity] = summary = (
                    _checked_summary(entity, state, layouts) if state else None
                )
                if dated and summary and (hypotheses := layouts.get(read_head(state).layout)):
                    table = self._editor.open(state, Frame(hypotheses))
                    if table is not None and len(table):
                        last_report = int(table["time_us"].max()) / 1e6
                        found[entity] = summary._replace(last_report=last_report)
        return found

    def with_source(self, frame: str, entities: Iterable[str], source: str) -> set[str]:
        """At least those that have a report of a source. A state holds its name as JSON does."""
        name = msgspec.json.encode(source)[1:-1]
        return {
            entity
            for _, states in self._states(frame, entities)
            for entity, state in states.items()
            if state and name in state and not fails_checksum(state)
        }

    def opposes(self, frame: str, entity: str, source: str) -> bool:
        """Whether a source is the suspect, or makes a leading hypothesis less probable."""
        if not (found := self._find(entity, frame)):
            return False
        engine, state, now_us = found
        result = engine.result(entity, state, now_us)
        without = engine.result(entity, state, now_us, source).probability
        best = max(result.probability.values())
        leaders = (name for name, share in result.probability.items() if share == best)
        return result.suspect == source or any(without[name] > best + _OPPOSED for name in leaders)

    @cached_property
    def _editor(self) -> "StateEditor":
        from fusion.engine.inspection import StateEditor

        return StateEditor()

    def _states(
        self, frame: str, entities: Iterable[str]
    ) -> Iterator[tuple[dict[int, list[str]], dict[str, bytes]]]:
        """Pages of states, each with its shard's layouts. A state that is not there is empty."""
        self.frames()
        by_shard: dict[int, list[str]] = {}
        for entity in entities:
            by_shard.setdefault(shard_of(entity, self._shards), []).append(entity)
        for shard, own in by_shard.items():
            keys = Keys(self._namespace, shard)
            layouts = stored_layouts(self._meta(keys), frame)
            for start in range(0, len(own), _PAGE):
                page = own[start : start + _PAGE]
                states = self._redis.hmget(keys.states(frame), page)
                yield layouts, {name: one or b"" for name, one in zip(page, states, strict=True)}

    def timeline(
        self, frame: str, entity: str, period: tuple[Moment | None, Moment | None]
    ) -> Timeline:
        return self._archive.timeline(frame, entity, period)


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

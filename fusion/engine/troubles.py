"""What is wrong now with a frame's sources, and the events that announce each change of that.

A source can be muted and unhealthy at once, and several shards can each judge it across entities.
One state is shown for it all the same, and an event is published only when that state changes.
Nothing here loads the compiler.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Literal, get_args

import msgspec
from msgspec.structs import replace

from fusion.errors import InputError, show
from fusion.limits import MAX_MUTES, NEVER, HealthState
from fusion.mute import Mute, MuteEnds
from fusion.result import Explanation, HealthEvent, SourceHealth

ACROSS = ""
"""In place of an entity's name, which is never empty: the row of what concerns many entities."""

Origin = Literal["mute", "verdict", "other_shard"]
"""Who says that something is wrong. The first of these that does is shown."""


class Trouble(msgspec.Struct, omit_defaults=True):
    """All that is wrong with one source of one entity, or across entities."""

    shown: HealthEvent
    causes: dict[Origin, HealthEvent]
    muted_until_us: int = 0


read_row = msgspec.json.Decoder(dict[str, Trouble]).decode
"""An entity's saved troubles, by source."""


class Troubles:
    """One frame's troubles on one shard, from its `saved` rows by entity."""

    def __init__(self, frame: str, saved: Mapping[str, bytes] | None = None) -> None:
        self._frame = frame
        self._rows = {name: read_row(row) for name, row in (saved or {}).items()}
        self._changed: set[str] = set()
        self._events: list[HealthEvent] = []
        self.mute_ends: MuteEnds = {
            (name or None, source): trouble.muted_until_us
            for name, row in self._rows.items()
            for source, trouble in row.items()
            if trouble.muted_until_us
        }
        self.next_end_us = min(self.mute_ends.values(), default=NEVER)
        """When `end_mutes` next has something to do, or earlier."""

    def shown(self, name: str | None = None) -> list[HealthEvent]:
        """What is wrong now: in one row, or in all."""
        rows = self._rows.values() if name is None else [self._rows.get(name, {})]
        return [trouble.shown for row in rows for trouble in row.values()]

    def causes_across(self, origin: Origin) -> dict[str, HealthEvent]:
        """By source: what one origin holds against it across entities."""
        row = self._rows.get(ACROSS, {})
        return {source: one.causes[origin] for source, one in row.items() if origin in one.causes}

    def add(self, events: Iterable[HealthEvent], origin: Origin = "verdict") -> None:
        """Take in the engine's events, or those of other shards."""
        for event in events:
            key = event.entity, event.source
            if self.mute_ends.get(key, NEVER) / 1e6 <= event.time:
                self._end_mute(key, self.mute_ends[key])
            self._set(origin, event)

    def ends_after(self, mute: Mute, arrival_us: int) -> MuteEnds:
        """The mutes that would be in force after one more. Raises `InputError` if too many."""
        ends = mute.applied_to(self.mute_ends, arrival_us)
        if len(ends) > MAX_MUTES:
            raise InputError(
                f"source: {show(mute.source)} cannot be muted, since {MAX_MUTES:,} mutes are in "
                "force; unmute some, or mute a source for every entity at once"
            )
        return ends

    def apply(self, mute: Mute, arrival_us: int) -> None:
        """Take in a mute. Call it after its entities' timers, which may have ended older ones."""
        self.set_mutes(mute.applied_to(self.mute_ends, arrival_us), arrival_us)

    def set_mutes(self, ends: MuteEnds, time_us: int) -> None:
        """Start, change and end mutes, so that just these are in force from a time on."""
        for key, end_us in list(self.mute_ends.items()):
            if key not in ends or end_us <= time_us < ends[key]:
                self._end_mute(key, min(end_us, time_us))
        for (entity, source), end_us in ends.items():
            if self.mute_ends.get((entity, source)) != end_us:
                detail = f"is muted until {_describe_end(end_us)}"
                self._set("mute", self._event(entity, source, time_us, "muted", detail))
                self._rows[entity or ACROSS][source].muted_until_us = end_us
                self.mute_ends[entity, source] = end_us
        self.next_end_us = min(self.mute_ends.values(), default=NEVER)

    def end_mutes(self, now_us: int) -> bool:
        """End the mutes whose time is up, once entities' timers have run. True if any may have."""
        if self.next_end_us > now_us:
            return False
        due = [(key, end_us) for key, end_us in self.mute_ends.items() if end_us <= now_us]
        for key, end_us in sorted(
            due, key=lambda mute: (mute[1], mute[0][0] or ACROSS, mute[0][1])
        ):
            self._end_mute(key, end_us)
        self.next_end_us = min(self.mute_ends.values(), default=NEVER)
        return True

    def take_events(self) -> list[HealthEvent]:
        """The events to publish since the last call."""
        events = self._events
        self._events = []
        return events

    def take_rows(self) -> dict[str, bytes]:
        """The rows to save since the last call; empty for one that is deleted."""
        rows = {name: self._rows.get(name) for name in self._changed}
        self._changed.clear()
        return {name: msgspec.json.encode(row) if row else b"" for name, row in rows.items()}

    def _end_mute(self, key: tuple[str | None, str], time_us: int) -> None:
        entity, source = key
        del self.mute_ends[key]
        self._rows[entity or ACROSS][source].muted_until_us = 0
        self._set("mute", self._event(entity, source, time_us, "ok", "is no longer muted"))

    def _event(
        self, entity: str | None, source: str, time_us: int, state: HealthState, detail: str
    ) -> HealthEvent:
        about = {"frame": self._frame, "source": source, "detail": detail}
        return HealthEvent(entity=entity, time=time_us / 1e6, state=state, **about)

    def _set(self, origin: Origin, event: HealthEvent) -> None:
        name = event.entity or ACROSS
        self._changed.add(name)
        row = self._rows.setdefault(name, {})
        trouble = row.setdefault(event.source, Trouble(replace(event, state="ok"), {}))
        trouble.causes[origin] = event
        if event.state == "ok":
            del trouble.causes[origin]
        causes = (trouble.causes[one] for one in get_args(Origin) if one in trouble.causes)
        first = next(causes, event)
        if first.state != trouble.shown.state:
            trouble.shown = replace(first, time=event.time)
            self._events.append(trouble.shown)
        elif origin == "mute":  # it has a new end
            trouble.shown = replace(trouble.shown, detail=first.detail)
        if not trouble.causes:
            del row[event.source]
        if not row:
            del self._rows[name]


def _describe_end(end_us: int) -> str:
    if end_us == NEVER:
        return "it is unmuted"
    return datetime.fromtimestamp(end_us // 1_000_000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def shown_in(rows: Iterable[bytes | None]) -> Iterator[HealthEvent]:
    """What saved rows show. None stands for a row that is not there."""
    return (trouble.shown for row in rows if row for trouble in read_row(row).values())


def in_order(events: Iterable[HealthEvent]) -> list[HealthEvent]:
    return sorted(events, key=lambda event: (event.frame, event.source, event.entity or ACROSS))


def sources_with(
    sources: Iterable[SourceHealth], wrong: Iterable[HealthEvent]
) -> list[SourceHealth]:
    """One frame's sources with their states, the most dissenting first."""
    across: dict[str, HealthState] = {}
    counts = defaultdict[str, Counter[HealthState]](Counter)
    for event in wrong:
        if event.entity is None:
            across[event.source] = event.state
        else:
            counts[event.source][event.state] += 1
    found = []
    for source in sources:
        own = dict(counts[source.source].most_common())
        state = across.get(source.source) or next(iter(own), "ok")
        found.append(replace(source, state=state, unhealthy=own))
    return sorted(found, key=lambda source: (-source.dissent, source.source))


def explanation_with(explanation: Explanation, wrong: Iterable[HealthEvent]) -> Explanation:
    """`wrong` has the entity's troubles, and those across entities, of which its own are kept."""
    sources = {part.source for part in explanation.parts}
    own = (event for event in wrong if event.entity is not None or event.source in sources)
    return replace(explanation, health=in_order(own))

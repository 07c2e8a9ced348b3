"""A shard's record of what is wrong now, and its health stream.

What concerns many entities is published by shard 0 alone. Every shard is sent such a mute, so
shard 0 knows of it. The others tell it their verdicts, in its meta field `verdicts:<shard>`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

import msgspec
from msgspec.structs import replace

from fusion.engine.core import Engine
from fusion.engine.troubles import ACROSS, Origin, Troubles
from fusion.limits import NEVER, TICK_MS
from fusion.result import HealthEvent
from workers.pipeline.core import Output
from workers.shard.tally import Tally
from workers.storage.replies import time_us
from workers.storage.store import Store
from workers.storage.writes import Writes
from workers.wire import encode

_NO_DETAIL = "was found so across many entities"
_read_verdicts = msgspec.json.Decoder(list[HealthEvent]).decode


def verdicts_field(shard: int) -> str:
    return f"verdicts:{shard}"


def _differences(
    troubles: Troubles, origin: Origin, held: Mapping[str, HealthEvent]
) -> Iterator[tuple[Origin, HealthEvent]]:
    """The events that bring one origin's verdicts across entities to those that it holds."""
    known = troubles.causes_across(origin)
    for source, event in held.items():
        if source not in known or known[source].state != event.state:
            yield origin, event
    for source, event in known.items():
        if source not in held:
            detail = f"is no longer {event.state.replace('_', ' ')} on any shard"
            yield origin, replace(event, state="ok", detail=detail)


class ShardHealth:
    """Each frame's `Troubles`, as of the last commit that was prepared."""

    def __init__(self, store: Store, shards: int, engines: Mapping[str, Engine]) -> None:
        self._store = store
        self._shards = shards
        self._engines = engines
        self.troubles: dict[str, Troubles] = {}
        for frame, engine in engines.items():
            pages = store.scan(store.keys.troubles(frame))
            saved = {name: row for page in pages for name, row in page.items()}
            self.troubles[frame] = Troubles(frame, saved)
            engine.set_mutes(self.troubles[frame].mute_ends)
        self._timed_us = dict.fromkeys(engines, NEVER)
        """The end of a mute that a timer is known to be set for."""
        self._is_gauged = False

    def record(self, writes: Writes, output: Output) -> None:
        """Take in an output's events, and add all that has changed to it and to its commit."""
        for frame, step in output.steps.items():
            self.troubles[frame].add(step.health)
        events: list[HealthEvent] = []
        for frame, troubles in self.troubles.items():
            if rows := troubles.take_rows():
                writes.put(self._store.keys.troubles(frame), rows)
                events += filter(self._is_ours, troubles.take_events())
                self._is_gauged = False
        output.health = list(map(encode, events))
        writes.announce(output.health)

    def _is_ours(self, event: HealthEvent) -> bool:
        return event.entity is not None or self._store.keys.shard == 0

    def new_timers_ms(self) -> dict[str, int]:
        """By frame: a timer that the next end of a mute needs, and does not have yet."""
        return {
            frame: -(-troubles.next_end_us // (1000 * TICK_MS)) * TICK_MS
            for frame, troubles in self.troubles.items()
            if troubles.next_end_us < self._timed_us[frame]
        }

    def set_timers(self, writes: Writes) -> dict[str, int]:
        """Add `new_timers_ms` to a commit, and return them. They wake no entity."""
        timers_ms = self.new_timers_ms()
        for frame, due_ms in timers_ms.items():
            writes.set_timers(frame, {due_ms: [ACROSS]})
            self._timed_us[frame] = self.troubles[frame].next_end_us
        return timers_ms

    def has_timer(self, frame: str) -> bool:
        return self._timed_us[frame] < NEVER

    def end_mutes(self, frame: str, now_ms: int) -> None:
        """Call once all of a frame's timers have run up to a time."""
        if self.troubles[frame].end_mutes(1000 * now_ms):
            self._engines[frame].set_mutes(self.troubles[frame].mute_ends)
        if self._timed_us[frame] <= 1000 * now_ms:
            self._timed_us[frame] = NEVER

    def verdicts(self) -> bytes:
        """This shard's verdicts across entities, as it tells them to shard 0."""
        own = (troubles.causes_across("verdict").values() for troubles in self.troubles.values())
        return encode([event for events in own for event in events])

    def reconcile(self, stepped: Iterable[str]) -> bool:
        """Match the verdicts across entities to the accounts and to other shards. True if news.

        An account can change with no event: at a reshard, or when its slot is given away.
        `stepped` are the frames whose accounts may have changed since the last call.
        """
        told = self._told_by_others()
        news: list[tuple[Origin, HealthEvent]] = []
        for frame in stepped:
            troubles = self.troubles[frame]
            shown = {event.source: event for event in troubles.shown(ACROSS)}
            held = {}
            for source, state in self._engines[frame].source_stats.verdicts().items():
                about = {"frame": frame, "source": source, "detail": _NO_DETAIL}
                bare = HealthEvent(entity=None, time=0, state=state, **about)
                known = shown.get(source, bare)
                held[source] = known if known.state == state else bare
            news += _differences(troubles, "verdict", held)
        if self._store.keys.shard == 0:
            for frame, troubles in self.troubles.items():
                news += _differences(troubles, "other_shard", told[frame])
        if news:
            now = time_us(self._store.link.ask("TIME")()) / 1e6
            for origin, event in sorted(news, key=lambda one: one[1].state == "ok"):
                self.troubles[event.frame].add([replace(event, time=now)], origin)
        return bool(news)

    def _told_by_others(self) -> dict[str, dict[str, HealthEvent]]:
        """By frame and source. Only shard 0 is told anything."""
        told: dict[str, dict[str, HealthEvent]] = defaultdict(dict)
        if self._store.keys.shard == 0 and self._shards > 1:
            fields = list(map(verdicts_field, range(1, self._shards)))
            for verdicts in filter(None, self._store.values(self._store.keys.meta, fields)()):
                for event in _read_verdicts(verdicts):
                    told[event.frame].setdefault(event.source, event)
        return told

    def gauge(self, tally: Tally) -> None:
        """Count the troubles for the metrics. A source that is muted everywhere is only that."""
        if self._is_gauged:
            return
        counts = Counter[tuple[str, str, str]]()
        for frame, troubles in self.troubles.items():
            for event in filter(self._is_ours, troubles.shown()):
                if event.state == "muted" or (None, event.source) not in troubles.mute_ends:
                    counts[frame, event.source, event.state] += 1
        tally.set_unhealthy(counts)
        self._is_gauged = True

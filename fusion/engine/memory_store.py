"""States and timers in memory, for `Tracker` and `replay`."""

import heapq

from fusion.engine.core import Engine
from fusion.engine.step import Step
from fusion.engine.troubles import Troubles
from fusion.limits import TICK_MS
from fusion.mute import Mute
from fusion.result import HealthEvent


class MemoryStore:
    """The states, timers and troubles of one engine, as Redis holds them for a worker."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.states: dict[str, bytes] = {}
        self.pages: dict[str, bytes] = {}
        engine.read_pages = lambda names: list(map(self.pages.get, names))
        self.troubles = Troubles(engine.name)
        self._timers: list[tuple[int, list[str]]] = []

    def wake(self, now_us: int) -> Step:
        """Run every timer that is due, even one whose tick has not ended."""
        now_ms = now_us // 1000
        due: list[str] = []
        while self._timers and self._timers[0][0] <= now_ms:
            due += heapq.heappop(self._timers)[1]
        soon = []  # these stay set, since not all their entities may be due yet
        while self._timers and self._timers[0][0] <= now_ms + TICK_MS:
            soon.append(heapq.heappop(self._timers))
        for timer in soon:
            heapq.heappush(self._timers, timer)
            due += timer[1]
        step = self.keep(self.engine.wake(due, self.states, now_us))
        if self.troubles.end_mutes(now_us):
            self.engine.set_mutes(self.troubles.mute_ends)
        return step

    def mute(self, mute: Mute, arrival_us: int) -> Step:
        """Apply a mute, and judge the entities that it affects again. Raises `InputError`."""
        self.engine.set_mutes(self.troubles.ends_after(mute, arrival_us))
        names = self.states if mute.entity is None else [mute.entity]
        states = {name: self.states.get(name, b"") for name in names}
        step = self.keep(self.engine.remute(states, arrival_us))
        self.troubles.apply(mute, arrival_us)
        self.engine.set_mutes(self.troubles.mute_ends)
        return step

    def take_health(self) -> list[HealthEvent]:
        """The health events since the last call, in order of time."""
        self.troubles.take_rows()
        return sorted(self.troubles.take_events(), key=lambda event: event.time)

    def keep(self, step: Step) -> Step:
        """Take in a step's states, pages, timers and health events."""
        _update(self.states, step.states)
        _update(self.pages, step.pages)
        self.troubles.add(step.health)
        for timer in step.timers.items():
            heapq.heappush(self._timers, timer)
        return step


def _update(stored: dict[str, bytes], changes: dict[str, bytes]) -> None:
    """An empty value deletes its name."""
    stored.update(changes)
    if not all(changes.values()):
        for name in [name for name, value in changes.items() if not value]:
            del stored[name]

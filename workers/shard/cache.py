"""Entities' states as of this worker's last commit, within a bound on memory."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from workers.storage.link import Reply
from workers.storage.store import Store

_ENTRY_BYTES = 200
"""What Python spends on an entry besides its state."""

States = dict[str, dict[str, bytes]]
"""Frame -> entity -> state."""


class Fetch(NamedTuple):
    frame: str
    entities: list[str]
    reply: Reply


class StateCache:
    """Valid for as long as the shard's commit id is ours. An empty state means there is none."""

    def __init__(self, store: Store, frames: Iterable[str], limit_bytes: int) -> None:
        self._store, self._limit_bytes = store, limit_bytes
        self._states: States = {frame: {} for frame in frames}
        self._whole = {frame for frame in self._states if not store.entity_count(frame)()}
        """The frames of which every state is here, so that a miss is a new entity."""
        self._bytes = 0
        """At least what is held: replaced states are counted until the next `_trim`."""
        self._absent: list[tuple[str, str]] = []
        """Frames and entities with an empty state, which would pile up as entities come and go."""

    def fetch(self, wanted: Mapping[str, Iterable[str]]) -> list[Fetch]:
        """Ask Redis for those of each frame's entities that are not here."""
        fetches = []
        for frame in wanted.keys() - self._whole:
            known = self._states[frame]
            if missing := [entity for entity in wanted[frame] if entity not in known]:
                fetches.append(Fetch(frame, missing, self._store.states(frame, missing)))
        return fetches

    def receive(self, fetches: list[Fetch]) -> States:
        """Wait for what was fetched, and give all that is here."""
        for frame, entities, reply in fetches:
            self._add(
                frame, {name: state or b"" for name, state in zip(entities, reply(), strict=True)}
            )
        return self._states

    def keep(self, changes: Mapping[str, dict[str, bytes]]) -> None:
        """Take in a batch's new states. They stay until the next, since Redis may lack them."""
        while self._absent:
            frame, entity = self._absent.pop()
            self._states[frame].pop(entity, None)
        if self._bytes > self._limit_bytes:
            self._trim()
        for frame, states in changes.items():
            self._add(frame, states)

    def _add(self, frame: str, states: dict[str, bytes]) -> None:
        self._states[frame].update(states)
        self._bytes += _size(states)
        if not all(states.values()):
            self._absent += [(frame, entity) for entity, state in states.items() if not state]

    def _trim(self) -> None:
        self._bytes = sum(map(_size, self._states.values()))
        if self._bytes > self._limit_bytes * 3 // 4:
            self._bytes = 0
            self._whole.clear()
            for states in self._states.values():
                states.clear()


def _size(states: dict[str, bytes]) -> int:
    return sum(map(len, states.values())) + _ENTRY_BYTES * len(states)

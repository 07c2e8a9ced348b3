"""Entities' states as of this worker's last commit, within a bound on memory."""

from collections.abc import Callable, Iterable, Mapping

from workers.store import Store

_ENTRY_BYTES = 200
"""What Python spends on an entry besides its state."""


class StateCache:
    """Valid for as long as the shard's commit id is ours. An empty state means there is none."""

    def __init__(self, store: Store, frames: Iterable[str], limit_bytes: int) -> None:
        self._store, self._limit_bytes = store, limit_bytes
        self.states: dict[str, dict[str, bytes]] = {frame: {} for frame in frames}
        self._whole = {frame for frame in self.states if not store.entity_count(frame)()}
        """The frames of which every state is here, so that a miss is a new entity."""
        self._bytes = 0
        """At least what is held: replaced states are counted until the next `_trim`."""

    def fetch(self, frame: str, entities: Iterable[str]) -> Callable[[], None]:
        """Ask Redis for what is not here. Call the answer to wait for it."""
        known = self.states[frame]
        missing = [] if frame in self._whole else [name for name in entities if name not in known]
        if not missing:
            return _nothing
        reply = self._store.states(frame, missing)
        return lambda: self._add(
            frame, {name: state or b"" for name, state in zip(missing, reply(), strict=True)}
        )

    def keep(self, changes: Mapping[str, dict[str, bytes]]) -> None:
        """Take in a batch's new states. They stay until the next, since Redis may lack them."""
        if self._bytes > self._limit_bytes:
            self._trim()
        for frame, states in changes.items():
            self._add(frame, states)

    def _add(self, frame: str, states: dict[str, bytes]) -> None:
        self.states[frame].update(states)
        self._bytes += _size(states)

    def _trim(self) -> None:
        self._bytes = sum(map(_size, self.states.values()))
        if self._bytes > self._limit_bytes * 3 // 4:
            self._bytes = 0
            self._whole.clear()
            for states in self.states.values():
                states.clear()


def _size(states: dict[str, bytes]) -> int:
    return sum(map(len, states.values())) + _ENTRY_BYTES * len(states)


def _nothing() -> None:
    pass

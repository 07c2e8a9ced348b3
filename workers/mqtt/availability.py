"""Which of an input's devices are offline, and which were heard behind each availability topic."""

from typing import Any, NamedTuple

from workers.devices.topics import Pattern

MAX_DEVICES = 10_000
"""How many devices an input remembers."""
MAX_KEY_LENGTH = 4096

Key = tuple[str, ...]
"""One availability topic: its pattern, then what the placeholders stand for."""


class HeardDevice(NamedTuple):
    """A device, and its last message."""

    keys: list[Key]
    fields: dict[str, Any]
    """Its frame, entity and source."""
    sources: list[str]
    topic: str
    state: dict[str, Any] | None
    """Its last report, with the payload's own time. Only with `retained = true`."""


class Availability:
    """What an input knows of its availability topics. A device is offline if any says so."""

    def __init__(self, topics: list[str]) -> None:
        self.patterns = list(map(Pattern, topics))
        self.offline: dict[Key, bool] = {}
        """Each topic that says so, and whether it names its device."""
        self.withdrawn_at: dict[bytes, float] = {}
        self.away: dict[bytes, bool] = {}
        """The devices whose last report said that they are offline."""
        self._heard: dict[bytes, HeardDevice] = {}
        self._behind: dict[Key, dict[bytes, None]] = {}

    def match(self, topic: str) -> tuple[Key, dict[str, str]] | None:
        """An availability topic's key and placeholders. None for any other topic."""
        for pattern in self.patterns:
            if (names := pattern.match(topic)) is not None:
                return _key(pattern, names), names
        return None

    def keys_of(self, names: dict[str, str]) -> list[Key]:
        """The availability topics of the device that has these names."""
        return [_key(pattern, names) for pattern in self.patterns]

    def hear(self, identity: bytes, device: HeardDevice) -> None:
        known = self._heard.get(identity)
        if not known or known.keys != device.keys:
            if len(identity) + len(device.topic) > MAX_KEY_LENGTH:
                return
            if known or len(self._heard) >= MAX_DEVICES:
                self._forget(identity if known else next(iter(self._heard)))
            for key in device.keys:
                self._behind.setdefault(key, {})[identity] = None
        self._heard[identity] = device

    def behind(self, key: Key) -> dict[bytes, HeardDevice]:
        """The devices that were heard, and have this availability topic."""
        return {identity: self._heard[identity] for identity in self._behind.get(key, ())}

    def _forget(self, identity: bytes) -> None:
        for key in set(self._heard.pop(identity).keys):
            del self._behind[key][identity]
            if not self._behind[key]:
                del self._behind[key]


def _key(pattern: Pattern, names: dict[str, str]) -> Key:
    return pattern.text, *[names.get(name, "") for name in pattern.names]


def remember(table: dict[Any, Any], key: Any, value: Any) -> None:
    """Set an item of a table that stays small."""
    if key not in table and len(str(key)) > MAX_KEY_LENGTH:
        return
    table[key] = value
    if len(table) > MAX_DEVICES:
        del table[next(iter(table))]

"""Tells a retained message that was counted before from one that is new.

MQTT's Retain Handling cannot do that. It would also hold back a state that changed at QoS 0 while
the bridge was away, and it repeats every state when a filter is edited or the session is lost.
"""

from hashlib import blake2b
from itertools import islice
from typing import Any

from workers.storage.paging import MAX_ARGUMENTS
from workers.wire import encode

MAX_FIELDS = 100_000


class CountedStates:
    """A digest of what each device last said on each topic, and when it was last withdrawn."""

    def __init__(self) -> None:
        self._fields: dict[bytes, bytes] = {}
        self._changed: set[bytes] = set()

    def add(self, identity: bytes, topic: str, state: object) -> bool:
        """Returns whether the state is new. After a withdrawal, any state is."""
        digest = _digest(encode([state, self.withdrawn_at(identity)]))
        return self._set(_digest(identity + topic.encode()), digest)

    def withdraw(self, identity: bytes, now: float) -> None:
        self._set(_digest(identity), encode(now))

    def withdrawn_at(self, identity: bytes) -> float:
        return float(self._fields.get(_digest(identity), 0))

    def _set(self, field: bytes, value: bytes) -> bool:
        if self._fields.get(field) == value:
            return False
        self._fields.pop(field, None)  # so that the oldest change comes first
        self._fields[field] = value
        self._changed.add(field)
        if len(self._fields) > MAX_FIELDS:
            del self._fields[oldest := next(iter(self._fields))]
            self._changed.add(oldest)
        return True

    def load(self, redis: Any, key: str) -> None:
        self._fields = dict(redis.hscan_iter(key, count=1000))

    def save(self, redis: Any, key: str) -> None:
        """Call it only once the reports are stored, or a crash would lose them."""
        changed = iter(self._changed)
        while fields := list(islice(changed, MAX_ARGUMENTS // 2)):
            if kept := {one: self._fields[one] for one in fields if one in self._fields}:
                redis.hset(key, mapping=kept)
            if gone := set(fields) - kept.keys():
                redis.hdel(key, *gone)
        self._changed.clear()


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=8).hexdigest().encode()

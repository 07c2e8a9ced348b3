"""The time that each recent message was given, so that a redelivery gets the same one.

A message that is sent again keeps its packet id and is marked as a duplicate. Under its first
time its report is a resend, which changes nothing. Times reach Redis before their reports do.
"""

import struct
import time
import zlib
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from paho.mqtt.client import MQTTMessage

from workers.mqtt.broker import SESSION_SECONDS, WINDOW

_NOTE = struct.Struct("<HIq")
"""Packet id, a checksum of topic and payload, and the time in microseconds."""
_KEPT = 2 * WINDOW
_MAX_LEAD_US = 10_000_000
"""If the clock is set back by more than this, follow it: workers refuse future times."""


class Journal:
    def __init__(self, redis: Any, key: str) -> None:
        self._redis, self._key = redis, key
        notes = map(_NOTE.unpack, redis.lrange(key, 0, -1))
        self._times_us = OrderedDict(((mid, digest), at_us) for mid, digest, at_us in notes)
        self._last_us = max(self._times_us.values(), default=0)

    def stamp(self, message: MQTTMessage) -> tuple[int, bytes | None]:
        """A message's time, and the note to `save` if it can be delivered again."""
        if not message.qos:
            return self._next_us(), None
        key = message.mid, zlib.crc32(message.payload, zlib.crc32(message.topic.encode()))
        earlier_us = self._times_us.pop(key, None)
        time_us = self._times_us[key] = (message.dup and earlier_us) or self._next_us()
        if len(self._times_us) > _KEPT:
            self._times_us.popitem(last=False)
        return time_us, _NOTE.pack(*key, time_us)

    def _next_us(self) -> int:
        """Times only rise, so they keep the messages' order."""
        now_us = time.time_ns() // 1000
        is_ahead = now_us <= self._last_us < now_us + _MAX_LEAD_US
        self._last_us = self._last_us + 1 if is_ahead else now_us
        return self._last_us

    def save(self, notes: Sequence[bytes]) -> None:
        if notes:
            commands = self._redis.pipeline(transaction=False)
            commands.rpush(self._key, *notes).ltrim(self._key, -_KEPT, -1)
            commands.expire(self._key, SESSION_SECONDS).execute()

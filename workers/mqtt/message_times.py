"""Gives each message a time. A redelivery gets its first time again, which makes it a resend.

A packet id alone cannot show a redelivery: some brokers use ids again, or number each connection's
messages from 1. A reading that is taken for a resend is lost, so all of this must hold:

- The broker offers QoS 2, which cannot work unless packet ids last as long as the session.
- It has given the recent messages, at least two, an id each, and none twice.
- It sends again, marked as duplicates, a whole run of them up to the newest: id for id, and byte
  for byte. Acknowledgements go in order, so a true redelivery always has that form.
"""

import struct
import time
import zlib
from collections import deque
from typing import Any

from paho.mqtt.client import MQTTMessage

from workers.client.clock import RisingClock
from workers.mqtt.connection import SESSION_SECONDS, WINDOW

_RECORD = struct.Struct("<HIq")
"""Packet id, a checksum of topic and payload, and the time in microseconds."""
_KEPT = 2 * WINDOW
MAX_PAUSE_SECONDS = 2.0
"""How long a run of duplicates may pause before it is taken to have ended."""

Timed = tuple[MQTTMessage, int]


class MessageTimes:
    """Keeps the times of recent messages in Redis. They must be saved before their reports are."""

    def __init__(self, redis: Any, key: str) -> None:
        self._redis = redis
        self._key = key
        saved = dict.fromkeys(redis.lrange(key, 0, -1))
        self._recent = deque(map(_RECORD.unpack, saved), _KEPT)
        self._clock = RisingClock(max((time_us for _, _, time_us in self._recent), default=0))
        self._unsaved: list[bytes] = []
        self._is_saved_stale = False
        self._expected: deque[tuple[int, int, int]] = deque()
        """The records that a redelivery may yet repeat on this connection."""
        self._held: list[Timed] = []
        """The start of such a run, with first times, and the messages of QoS 0 within it."""
        self._give_up_at = 0.0

    def connected(self, has_session: bool, offers_qos_2: bool) -> None:
        if not has_session:
            self._recent.clear()
            self._unsaved.clear()
            self._is_saved_stale = True
        ids = {packet_id for packet_id, _, _ in self._recent}
        are_ids_stable = offers_qos_2 and len(ids) == len(self._recent) > 1
        self._expected = deque(self._recent) if are_ids_stable else deque()

    def stamp(self, message: MQTTMessage) -> list[Timed]:
        """The messages whose times are settled by this one's coming, in order."""
        if not self._expected or not (message.qos or self._held):
            return [self._as_new(message)]
        if not message.qos:
            self._held.append((message, 0))
            return []
        while self._expected and not self._held and self._expected[0][0] != message.mid:
            self._expected.popleft()  # it was acknowledged
        identity = message.mid, _checksum(message)
        if not (message.dup and self._expected and self._expected[0][:2] == identity):
            return [*self._give_up(), self._as_new(message)]
        self._held.append((message, self._expected.popleft()[2]))
        self._give_up_at = time.monotonic() + MAX_PAUSE_SECONDS
        if self._expected:
            return []
        run = [(one, time_us or self._clock.reserve()) for one, time_us in self._held]
        self._held = []
        return run

    def overdue(self, is_connected: bool) -> list[Timed]:
        """The messages of a run that has stopped short, as new ones."""
        if self._held and (not is_connected or time.monotonic() > self._give_up_at):
            return self._give_up()
        return []

    def _give_up(self) -> list[Timed]:
        messages = [self._as_new(message) for message, _ in self._held]
        self._held = []
        self._expected.clear()
        return messages

    def _as_new(self, message: MQTTMessage) -> Timed:
        time_us = self._clock.reserve()
        if message.qos:
            record = message.mid, _checksum(message), time_us
            self._recent.append(record)
            self._unsaved.append(_RECORD.pack(*record))
        return message, time_us

    def save(self) -> None:
        if not self._unsaved:
            return
        commands = self._redis.pipeline(transaction=False)
        if self._is_saved_stale:
            commands.ltrim(self._key, 1, 0)
        commands.rpush(self._key, *self._unsaved).ltrim(self._key, -_KEPT, -1)
        commands.expire(self._key, SESSION_SECONDS).execute()
        self._unsaved.clear()
        self._is_saved_stale = False


def _checksum(message: MQTTMessage) -> int:
    return zlib.crc32(message.payload, zlib.crc32(message.topic.encode()))

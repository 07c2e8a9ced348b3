"""Messages to reports. A message is acknowledged only once Redis has its reports."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from paho.mqtt.client import MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from fusion.errors import show
from workers.client import Client
from workers.devices.settings import InputSettings, patterns_of
from workers.devices.topics import Pattern, disjoint_filters
from workers.errors import ConfigError
from workers.keys import Keys
from workers.mqtt.connection import RETRY_SECONDS, WINDOW, BrokerConnection
from workers.mqtt.inputs import Inputs
from workers.mqtt.message_times import MessageTimes, Timed
from workers.storage.outage import Outage
from workers.storage.saved_text import SavedText

BATCH = WINDOW // 2
MAX_WAITING_BYTES = 64 * 1024 * 1024
"""Past this, while Redis is down, messages of QoS 0 are dropped. `WINDOW` limits the others."""
RETAINED_PAUSE_SECONDS = 0.25
"""Retained messages come in any order, so they are read together, after a pause this long."""

log = logging.getLogger(__name__)


class _Pending(NamedTuple):
    """A message that was received, and is not yet stored in Redis or acknowledged."""

    entries: list[bytes]
    size_bytes: int
    packet_id: int
    """0 at QoS 0, which needs no acknowledgement."""
    connection: int


class Inbound:
    """Subscribes to topics, and stores their messages as reports in batches."""

    def __init__(
        self,
        mqtt: BrokerConnection,
        settings: Sequence[InputSettings],
        inputs: Inputs,
        client: Client,
        redis: Any,
    ) -> None:
        keys = Keys(client.namespace, 0)
        self.on_subscribed: Callable[[], object] = lambda: None
        self._mqtt = mqtt
        self._inputs = inputs
        self._client = client
        self._redis = redis
        self._evidence = keys.evidence
        self._times = MessageTimes(redis, keys.mqtt_times(mqtt.client_id))
        self._filters = disjoint_filters(patterns_of(settings))
        # Availability first, for when there are more retained messages than the window holds.
        availability = [Pattern(text) for one in settings for text in one.availability]
        self._filters.sort(key=lambda text: not any(map(Pattern(text).overlaps, availability)))
        self._held: list[tuple[MQTTMessage, int, int]] = []
        """Messages that are not read yet, each with its time and its connection."""
        self._hold_until = 0.0
        self._retained = patterns_of(one for one in settings if one.retained)
        self._counted_key = keys.mqtt_counted(mqtt.client_id)
        if self._retained:
            inputs.counted.load(redis, self._counted_key)
        self._saved_filters = SavedText(redis, keys.mqtt_filters(mqtt.client_id))
        self._unanswered: dict[int | None, str] = {}
        self._has_unsaved_filters = False
        self._outage = Outage(client.url)
        self._waiting: deque[_Pending] = deque()
        self._waiting_bytes = 0
        self._received = 0
        self._dropped = 0
        mqtt.on_connect = self._on_connect
        mqtt.on_message = self._on_message
        mqtt.on_answer = self._on_answer

    def run(self) -> None:
        retry_at = 0.0
        while not self._mqtt.stop.is_set():
            self._receive()
            if (self._waiting or self._has_unsaved_filters) and time.monotonic() >= retry_at:
                self._store()
                retry_at = time.monotonic() + RETRY_SECONDS if self._outage.cause else 0.0
        self._read_held()
        while self._waiting and not self._outage.cause:
            self._store()

    def _receive(self) -> None:
        """Wait for one message, then take those that have come with it."""
        mqtt = self._mqtt
        first = count_before = self._received
        mqtt.poll(0 if self._waiting and not self._outage.cause else 0.2)
        room = BATCH if self._outage.cause else BATCH - len(self._waiting)
        while count_before < self._received < first + room:  # until a read brings nothing new
            count_before = self._received
            mqtt.paho.loop_read()
        self._queue(self._times.overdue(mqtt.is_connected))

    def _on_connect(self, has_session: bool) -> None:
        mqtt = self._mqtt
        self._times.connected(has_session, mqtt.limits.MaximumQoS == 2)
        self._unanswered = {}
        for text in self._filters:
            is_retained = any(map(Pattern(text).overlaps, self._retained))
            self._unanswered[mqtt.subscribe(text, repeat_retained=is_retained)] = text
        for text in set(self._saved_filters.get().splitlines()) - set(self._filters):
            self._unanswered[mqtt.paho.unsubscribe(text)[1]] = ""

    def _on_answer(self, packet_id: int, code: ReasonCode) -> None:
        if (text := self._unanswered.pop(packet_id, "")) and code.is_failure:
            raise ConfigError(
                f"the broker refused the subscription to {show(text, 200)} ({code}); "
                "let this user read it"
            )
        if not self._unanswered:
            self._has_unsaved_filters = True
            self.on_subscribed()
            log.info("subscribed", extra={"topics": self._filters})

    def _on_message(self, _paho: Any, _user: Any, message: MQTTMessage) -> None:
        self._received += 1
        if not message.qos and self._waiting_bytes > MAX_WAITING_BYTES:
            if not self._dropped:
                log.warning("too much waits for Redis; dropping messages of QoS 0")
            self._dropped += 1
            return
        self._queue(self._times.stamp(message))

    def _queue(self, messages: list[Timed]) -> None:
        for message, time_us in messages:
            self._held.append((message, time_us, self._mqtt.connections))
            if message.retain:
                self._hold_until = time.monotonic() + RETAINED_PAUSE_SECONDS
        if self._held and time.monotonic() >= self._hold_until:
            self._read_held()

    def _read_held(self) -> None:
        held = self._held
        self._held = []
        for message, _, _ in held:
            if message.retain:
                self._inputs.look_ahead(message.topic, bytes(message.payload))
        for message, time_us, connection in held:
            payload = bytes(message.payload)
            entries = self._inputs.entries(message.topic, payload, time_us, message.retain)
            if entries or message.qos:
                size = sum(map(len, entries))
                self._waiting.append(_Pending(entries, size, message.mid, connection))
                self._waiting_bytes += size

    def _store(self) -> None:
        """Each entry has its time, so storing one again after a failure is a resend."""
        batch = list(islice(self._waiting, BATCH))
        entries = [entry for item in batch for entry in item.entries]
        with self._outage.survived():
            self._times.save()
            refusals = self._client.publish_many(entries).refused
            # We cannot tell the sender. Pass on what was not sent, for a worker to reject visibly.
            if unsent := [entries[one.index] for one in refusals if not one.sources]:
                commands = self._redis.pipeline(transaction=False)
                for entry in unsent:
                    commands.xadd(self._evidence, {"data": entry})
                commands.execute()
            if len(batch) == len(self._waiting):
                self._inputs.counted.save(self._redis, self._counted_key)
            if self._has_unsaved_filters:
                self._saved_filters.set("\n".join(self._filters))
                self._has_unsaved_filters = False
        if self._outage.cause:
            return
        connection = self._mqtt.connections if self._mqtt.is_connected else None
        for item in batch:
            self._waiting_bytes -= self._waiting.popleft().size_bytes
            if item.packet_id and item.connection == connection:
                self._mqtt.paho.ack(item.packet_id, 1)
        if self._dropped:
            log.error("dropped messages of QoS 0", extra={"count": self._dropped})
            self._dropped = 0

"""Messages to reports. A message is acknowledged only once Redis has its report."""

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from paho.mqtt.client import MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from fusion.errors import show
from workers.client import Client
from workers.errors import ConfigError
from workers.keys import Keys
from workers.mqtt.broker import RETRY_SECONDS, WINDOW, Link
from workers.mqtt.journal import Journal
from workers.mqtt.payloads import to_entry
from workers.mqtt.topics import Subscription
from workers.storage.outage import Outage

BATCH = WINDOW // 2
MAX_WAITING_BYTES = 64 * 1024 * 1024
"""While Redis is away. Past this, messages of QoS 0 are dropped: no broker holds them for us."""

log = logging.getLogger(__name__)


class _Waiting(NamedTuple):
    entry: bytes
    """Empty for a message that is only to be acknowledged."""
    note: bytes | None
    mid: int
    connection: int


class Inbound:
    def __init__(
        self,
        link: Link,
        subscriptions: Sequence[Subscription],
        client: Client,
        redis: Any,
        keys: Keys,
    ) -> None:
        self._link, self._subscriptions = link, subscriptions
        self._client, self._redis, self._evidence = client, redis, keys.evidence
        self._journal = Journal(redis, keys.named(f"mqtt:{link.name}:journal"))
        self._outage = Outage(client.url)
        self._waiting: deque[_Waiting] = deque()
        self._waiting_bytes = self._dropped = self._subscribed_on = 0
        self._told: set[str] = set()
        link.paho.on_message, link.paho.on_subscribe = self._on_message, self._on_subscribe

    def run(self, stop: threading.Event) -> None:
        retry_at = 0.0
        while not stop.is_set():
            self._receive()
            if self._waiting and time.monotonic() >= retry_at:
                self._store()
                retry_at = time.monotonic() + RETRY_SECONDS if self._outage.cause else 0.0
        while self._waiting and not self._outage.cause:
            self._store()

    def _receive(self) -> None:
        """Wait for one message, then take those that have come with it."""
        link, count = self._link, len(self._waiting)
        link.turn(0 if self._waiting and not self._outage.cause else 0.2)
        if self._subscribed_on != link.connections:
            # Retained messages come only with a new session, and only they are marked as such.
            options = SubscribeOptions(qos=1, retainHandling=1)
            link.paho.subscribe([(pattern.filter, options) for pattern in self._subscriptions])
            self._subscribed_on = link.connections
        while count < (count := len(self._waiting)) < BATCH:
            link.paho.loop_read()

    def _on_subscribe(
        self, _paho: Any, _user: Any, _mid: int, codes: list[ReasonCode], _: Any
    ) -> None:
        for pattern, code in zip(self._subscriptions, codes, strict=True):
            if code.is_failure:
                raise ConfigError(
                    f"the broker refused the subscription to {show(pattern.filter, 200)} ({code}); "
                    "let this user read it"
                )
        log.info("subscribed", extra={"topics": [one.filter for one in self._subscriptions]})

    def _on_message(self, _paho: Any, _user: Any, message: MQTTMessage) -> None:
        if not message.qos and self._waiting_bytes > MAX_WAITING_BYTES:
            self._dropped += 1
            self._tell_once("too much waits for Redis; dropping messages of QoS 0")
            return
        time_us, note = self._journal.stamp(message)
        entry = self._entry(message, None if message.retain else time_us)
        self._waiting.append(_Waiting(entry, note, message.mid, self._link.connections))
        self._waiting_bytes += len(entry)

    def _entry(self, message: MQTTMessage, time_us: int | None) -> bytes:
        topic = message.topic
        levels = topic.split("/")
        for subscription in self._subscriptions:
            if subscription.meets(levels):
                entry = to_entry(subscription, topic, bytes(message.payload), time_us)
                if entry is None:
                    self._tell_once("skipping retained messages that have no time of their own")
                return entry or b""
        self._tell_once("skipping messages of a --topic that this --client-id had before")
        return b""

    def _tell_once(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            log.warning(message)

    def _store(self) -> None:
        """Each entry has its time, so storing one again after a failure is a resend."""
        batch = list(islice(self._waiting, BATCH))
        entries = [item.entry for item in batch if item.entry]
        with self._outage.survived():
            self._journal.save([item.note for item in batch if item.note])
            if refused := self._client.publish_many(entries).refused:
                # There is no sender to answer, so a worker gets them, to reject with the reason.
                commands = self._redis.pipeline(transaction=False)
                for refusal in refused:
                    commands.xadd(self._evidence, {"data": entries[refusal.index]})
                commands.execute()
        if self._outage.cause:
            return
        for item in batch:
            self._waiting_bytes -= len(self._waiting.popleft().entry)
            if item.note and item.connection == self._link.connections:
                self._link.paho.ack(item.mid, 1)
        if self._dropped:
            log.error("dropped messages of QoS 0", extra={"count": self._dropped})
            self._dropped = 0

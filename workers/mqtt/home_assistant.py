"""Announces the entities to Home Assistant, and keeps their states current.

The changes stream gives each decision and status at once. Lookups in turn give the rest: the
probability, the sources' health, and the end of an entity.
"""

import json
import logging
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from paho.mqtt.client import MQTTMessage

from fusion.errors import InputError
from fusion.result import HealthEvent, Result
from workers.client import Client, GapError, Update
from workers.client.reader import Reader
from workers.keys import Keys
from workers.mqtt.connection import RETRY_SECONDS, BrokerConnection
from workers.mqtt.discovery import Discovery, state_payload
from workers.mqtt.publisher import Message, Publisher
from workers.storage.outage import Outage
from workers.storage.saved_text import SavedText

LOOKUPS = 100
"""How many entities are looked up in one round."""
ROUND_SECONDS = 0.8

log = logging.getLogger(__name__)

Key = tuple[str, str]
"""A frame and an entity."""


@dataclass
class _Announced:
    """What Home Assistant has been told of an entity."""

    result: Result | None = None
    health: list[HealthEvent] = field(default_factory=list)
    hypotheses: tuple[str, ...] = ()
    state: bytes = b""


class HomeAssistant:
    """Announces entities up to a cap, and removes each when it ends."""

    def __init__(
        self, mqtt: BrokerConnection, discovery: Discovery, cap: int, client: Client, redis: Any
    ) -> None:
        self._mqtt = mqtt
        self._publisher = Publisher(mqtt)
        self._discovery = discovery
        self._cap = cap
        self._client = client
        self._reader = Reader(redis, client.namespace)
        self._saved = SavedText(redis, Keys(client.namespace, 0).mqtt_announced(mqtt.client_id))
        saved = json.loads(self._saved.get() or "[]")
        self._announced = {(frame, entity): _Announced() for frame, entity in saved}
        self._to_look_up: deque[Key] = deque()
        self._unsent: list[Message] = []
        self._changes: Iterator[list[Update]] | None = None
        """None when all must be looked up and announced afresh."""
        self._ended: set[Key] = set()
        self._has_left_out = self._has_warned = False
        self._availability = b""
        self._round_at = 0.0
        self._must_start_over = False
        mqtt.on_connect = self._on_connect
        mqtt.on_message = self._on_birth

    def _on_connect(self, _has_session: bool) -> None:
        self._must_start_over = True  # the broker may have lost what was retained
        self._mqtt.subscribe(self._discovery.birth, repeat_retained=False)

    def _on_birth(self, paho: Any, _user: Any, message: MQTTMessage) -> None:
        paho.ack(message.mid, message.qos)
        self._must_start_over |= message.payload == b"online" and not message.retain

    def run(self) -> None:
        outage = Outage(self._client.url)
        while not self._mqtt.stop.wait(RETRY_SECONDS if outage.cause else 0):
            self._mqtt.poll(0)
            if self._must_start_over:
                self._must_start_over = False
                self._changes = None
                self._availability = b""
            with outage.survived():
                self._follow()
                self._flush()
            availability = b"offline" if outage.cause else b"online"
            if availability != self._availability or not self._is_retained:
                self._availability = availability
                message = self._discovery.availability, availability
                self._publisher.send([message], self._is_retained)

    @property
    def _is_retained(self) -> bool:
        """If not, states are repeated, since Home Assistant subscribes only after discovery."""
        return bool(self._mqtt.limits.RetainAvailable)

    def _follow(self) -> None:
        if self._changes is None:
            changes = self._client.batches("changes")  # from before the lookups, so none is missed
            for key in list(self._announced)[self._cap :]:
                self._remove(key)
            self._announced = {key: _Announced() for key in self._announced}
            for key in list(self._announced):
                self._look_up(key)
            self._admit_stored()
            self._changes = changes
            return
        try:
            for update in next(self._changes):
                self._change(update.result)
        except GapError:
            self._changes = None
        if time.monotonic() >= self._round_at:
            self._round_at = time.monotonic() + ROUND_SECONDS
            self._to_look_up = self._to_look_up or deque(self._announced)
            for _ in range(min(LOOKUPS, len(self._to_look_up))):
                self._look_up(self._to_look_up.popleft())
            if self._has_left_out and len(self._announced) < self._cap:
                self._admit_stored()

    def _admit(self, key: Key) -> bool:
        """Add an entity if the cap allows. Returns whether it is one of those announced."""
        if len(self._announced) < self._cap:
            self._announced.setdefault(key, _Announced())
        elif key not in self._announced:
            if not self._has_warned:
                log.warning(
                    "some entities are not announced to Home Assistant; raise "
                    "mqtt.home_assistant_entities",
                    extra={"cap": self._cap},
                )
            self._has_left_out = self._has_warned = True
        return key in self._announced

    def _admit_stored(self) -> None:
        others = (key for key in self._reader.entities() if key not in self._announced)
        keys = list(islice(others, self._cap - len(self._announced) + 1))
        self._has_left_out = False
        for key in filter(self._admit, keys):
            self._look_up(key)

    def _change(self, result: Result) -> None:
        key = result.frame, result.entity
        if result.status == "unknown" and key not in self._announced:
            return  # an entity's last result
        if self._admit(key):
            self._announce(key, result)

    def _look_up(self, key: Key) -> None:
        if not (announced := self._announced.get(key)):
            return
        if self._mqtt.is_connected:  # or thousands of lookups in a row could outlast the keepalive
            self._mqtt.poll(0)
        frame, entity = key
        try:
            found = self._reader.explain(entity, frame) if frame in self._reader.frames() else None
        except InputError:  # a damaged state
            found = None
        if found is None:
            self._remove(key)
            return
        announced.health = found.health
        # Another decision or status may be ahead of changes that are still to be read.
        last = announced.result or found.result
        is_same = (last.decision, last.status) == (found.result.decision, found.result.status)
        self._announce(key, found.result if is_same else last)

    def _announce(self, key: Key, result: Result) -> None:
        announced = self._announced[key]
        announced.result = result
        if (hypotheses := tuple(result.probability)) != announced.hypotheses:
            announced.hypotheses = hypotheses
            configs = self._discovery.configs(*key, hypotheses)
            self._unsent += zip(self._discovery.config_topics(*key), configs, strict=True)
        state = state_payload(result, announced.health)
        if state != announced.state or not self._is_retained:
            announced.state = state
            self._unsent.append((self._discovery.state_topic(*key), state))

    def _remove(self, key: Key) -> None:
        del self._announced[key]
        self._ended.add(key)
        topics = [*self._discovery.config_topics(*key), self._discovery.state_topic(*key)]
        self._unsent += ((topic, b"") for topic in topics)

    def _flush(self) -> None:
        """The saved list has every entity that the broker may hold, so a restart can remove it."""
        if not self._unsent:
            return
        self._saved.set(json.dumps(list(self._announced | dict.fromkeys(self._ended))))
        if self._publisher.send(self._unsent, self._is_retained):
            self._unsent = []
            self._ended.clear()

"""The bridge's parts together, each with its own thread and its own connection to the broker."""

import logging
import threading
import zlib
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

from workers.client import Client
from workers.config import Config
from workers.config_watch import POLL_SECONDS
from workers.devices.settings import MqttSettings, patterns_of, refuse_feedback
from workers.devices.topics import Destination
from workers.keys import Keys
from workers.mqtt.broker import Broker
from workers.mqtt.connection import BrokerConnection
from workers.mqtt.discovery import Discovery
from workers.mqtt.home_assistant import HomeAssistant
from workers.mqtt.inbound import Inbound
from workers.mqtt.inputs import Inputs, Note
from workers.mqtt.outbound import Outbound
from workers.storage.connection import connect
from workers.storage.saved_text import SavedText

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Bridge:
    """What `dsfusion mqtt` runs: inputs, changes, and discovery for Home Assistant."""

    broker: Broker
    settings: MqttSettings
    frame: str | None = None
    """For messages that name none."""
    has_topic_options: bool = False
    """Whether the inputs are from `--topic`, so that other bridges may run beside this one."""
    on_ready: Callable[[], object] = field(default=lambda: None, compare=False)
    """Is called whenever the broker has accepted all the subscriptions."""

    def run(
        self,
        url: str | None,
        config: Config | None,
        stop: threading.Event,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> None:
        """Run until `stop` is set, or until a part fails in a way that no retry can fix.

        `meanwhile` is called a few times a second.
        """
        with ExitStack() as stack:
            # Bad messages are passed on, so a worker counts them.
            client = Client(url, config=config, retry_seconds=0, count_refusals=False)
            stack.enter_context(client)
            client.backlog()  # fail now on a wrong URL: later it would look like an outage
            redis: Any = stack.enter_context(connect(client.url))

            def open_connection(name: str, **options: Any) -> BrokerConnection:
                mqtt = BrokerConnection(self.broker, name, stop=stop, **options)
                return stack.enter_context(closing(mqtt))

            parts = self._parts(open_connection, client, redis)
            threads = stack.enter_context(ThreadPoolExecutor(3, "mqtt"))
            stack.callback(stop.set)
            runs = [threads.submit(part) for part in parts or [stop.wait]]
            while not wait(runs, POLL_SECONDS, FIRST_COMPLETED).done:
                meanwhile()
        for run in runs:
            run.result()

    def _parts(
        self, open_connection: Callable[..., BrokerConnection], client: Client, redis: Any
    ) -> list[Callable[[], object]]:
        settings = self.settings
        parts: list[Callable[[], object]] = []
        if settings.inputs:
            name = self._client_id(
                client, "in", [one.filter for one in patterns_of(settings.inputs)]
            )
            if not (self.has_topic_options or settings.client_id):  # so it outlasts any edit
                name = SavedText(redis, Keys(client.namespace, 0).mqtt_session).setdefault(name)
            mqtt = open_connection(name, keep_session=True)
            inputs = Inputs(
                settings.inputs, _log_once(), self.frame, self.has_topic_options, client.frames()
            )
            inbound = Inbound(mqtt, settings.inputs, inputs, client, redis)
            inbound.on_subscribed = self.on_ready
            parts.append(inbound.run)
        else:
            self.on_ready()
        if settings.changes:
            name = self._client_id(client, "out", [settings.changes])
            mqtt = open_connection(name, keep_session=False)
            destination = Destination(settings.changes)
            parts.append(Outbound(mqtt, destination, settings.retain, client, redis).run)
        if settings.home_assistant:
            discovery = Discovery(settings.home_assistant_prefix, client.namespace)
            for pattern in discovery.patterns:
                refuse_feedback(settings.inputs, pattern)
            name = self._client_id(client, "ha", [settings.home_assistant_prefix])
            will = discovery.availability, b"offline"
            mqtt = open_connection(name, keep_session=False, will=will)
            cap = settings.home_assistant_entities
            parts.append(HomeAssistant(mqtt, discovery, cap, client, redis).run)
        return parts

    def _client_id(self, client: Client, part: str, topics: list[str]) -> str:
        """An id that stays the same after a restart, and differs for other topics."""
        if given := self.settings.client_id:
            return given if part == "in" else f"{given}-{part}"
        digest = zlib.crc32("\n".join([client.namespace, *sorted(topics)]).encode())
        return f"dsfusion-{part}-{digest:08x}"


def _log_once() -> Note:
    """Logs the first note of each kind for each input. Later ones differ only in their values."""
    seen = set()

    def note(topic: str, text: str, is_fault: bool) -> None:
        if (kind := (topic, text.rpartition(";")[2])) not in seen:
            seen.add(kind)
            what = "a message cannot be used" if is_fault else "skipping some messages"
            level = logging.WARNING if is_fault else logging.INFO
            log.log(level, what, extra={"input": topic, "cause": text})

    return note

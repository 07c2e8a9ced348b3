"""Changes to messages. The position is saved once the broker has them, so none is missed."""

import logging
from typing import Any

from workers.client import Client, GapError, Update
from workers.devices.topics import Destination
from workers.keys import Keys
from workers.mqtt.connection import RETRY_SECONDS, BrokerConnection
from workers.mqtt.publisher import Message, Publisher
from workers.storage.outage import Outage
from workers.storage.saved_text import SavedText

log = logging.getLogger(__name__)


class Outbound:
    """Publishes each change to the broker.

    The first run starts with the next change, and later runs start where the last one ended.
    """

    def __init__(
        self,
        mqtt: BrokerConnection,
        destination: Destination,
        retain: bool,
        client: Client,
        redis: Any,
    ) -> None:
        self._mqtt = mqtt
        self._publisher = Publisher(mqtt)
        self._destination = destination
        self._retain = retain
        self._client = client
        self._saved = SavedText(redis, Keys(client.namespace, 0).mqtt_position(mqtt.client_id))
        self._saved.setdefault(client.position("changes"))

    def run(self) -> None:
        outage = Outage(self._client.url)
        position = self._saved.get()
        batches = self._client.batches("changes", position)
        while not self._mqtt.stop.wait(RETRY_SECONDS if outage.cause else 0):
            self._mqtt.poll(0)
            with outage.survived():
                try:
                    updates = next(batches)
                    if updates and self._publisher.send(map(self._message, updates), self._retain):
                        position = updates[-1].position
                except GapError as gap:
                    log.error("some changes were not published", extra={"error": str(gap)})
                    position = gap.position
                self._saved.set(position)

    def _message(self, update: Update) -> Message:
        result = update.result
        return self._destination.topic(result.frame, result.entity), update.data

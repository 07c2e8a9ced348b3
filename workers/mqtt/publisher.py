"""Publishes messages within the broker's limits, and through lost connections."""

import math
import time
from collections import deque
from collections.abc import Iterable

from paho.mqtt.reasoncodes import ReasonCode

from fusion.errors import show
from workers.errors import ConfigError
from workers.mqtt.connection import BrokerConnection

IN_FLIGHT = 100
GRACE_SECONDS = 2.0
"""How long a bridge that is told to stop goes on with the messages that it has begun to send."""
_REFUSALS = (0x87, 0x90, 0x95, 0x99, 0x9A, 0x9B)
"""Reasons for a disconnect that a second try would meet again."""

Message = tuple[str, bytes]


class Publisher:
    """Sends at QoS 1 if the broker allows it."""

    def __init__(self, mqtt: BrokerConnection) -> None:
        self._mqtt = mqtt
        self._in_flight: dict[int, Message] = {}
        mqtt.on_answer = self._on_answer

    def send(self, messages: Iterable[Message], retain: bool) -> bool:
        """Returns True once the broker has them all, or False if the bridge stops first."""
        mqtt = self._mqtt
        waiting = deque(messages)
        give_up_at = math.inf
        while waiting or self._in_flight:
            if mqtt.stop.is_set():
                give_up_at = min(give_up_at, time.monotonic() + GRACE_SECONDS)
                if not mqtt.is_connected or time.monotonic() > give_up_at:
                    return False
            window = min(IN_FLIGHT, mqtt.limits.ReceiveMaximum)
            while waiting and mqtt.is_connected and len(self._in_flight) < window:
                self._publish(waiting.popleft(), retain)
            if mqtt.is_connected:
                mqtt.poll(0.2 if self._in_flight else 0)
            if not mqtt.is_connected:
                if (
                    self._in_flight
                    and mqtt.disconnect_reason
                    and mqtt.disconnect_reason.value in _REFUSALS
                ):
                    raise _refusal(next(iter(self._in_flight.values())), mqtt.disconnect_reason)
                waiting.extendleft(reversed(self._in_flight.values()))
                self._in_flight.clear()
                mqtt.poll(0.2)
        return True

    def _publish(self, message: Message, retain: bool) -> None:
        mqtt = self._mqtt
        if retain and not mqtt.limits.RetainAvailable:
            raise ConfigError(
                "the broker keeps no retained messages; leave out retain, "
                "or allow them there (Mosquitto: retain_available)"
            )
        mqtt.check_size("a message for", *message)
        sent = mqtt.paho.publish(*message, qos=min(1, mqtt.limits.MaximumQoS), retain=retain)
        if sent.rc or not sent.is_published():  # at QoS 0, it is done once it is written
            self._in_flight[sent.mid] = message

    def _on_answer(self, packet_id: int, code: ReasonCode) -> None:
        message = self._in_flight.pop(packet_id, None)
        if message and code.is_failure:
            raise _refusal(message, code)


def _refusal(message: Message, code: ReasonCode) -> ConfigError:
    return ConfigError(
        f"the broker refused a message for {show(message[0], 200)} ({code}); "
        "let this user write there"
    )

"""An MQTT 5 connection that reconnects by itself, and knows the broker's limits."""

import logging
import ssl
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTMessage, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from fusion.errors import show
from workers.errors import ConfigError, UnavailableError
from workers.mqtt.broker import Broker
from workers.storage.certificates import remedy_for

WINDOW = 1000
"""Messages that the broker may send before we acknowledge one."""
SESSION_SECONDS = 24 * 3600
"""How long the broker keeps messages for a bridge that is away."""
KEEPALIVE_SECONDS = 30
CONNECT_SECONDS = 10
RETRY_SECONDS = 0.5
_TAKEN_OVER, _NO_RETAIN = 0x8E, 0x9A

log = logging.getLogger(__name__)


class BrokerLimits(NamedTuple):
    """What a broker grants in its CONNACK, under the standard's names and with its defaults."""

    ReceiveMaximum: int = 65535
    MaximumPacketSize: int = 1 << 28
    MaximumQoS: int = 2
    RetainAvailable: int = 1
    WildcardSubscriptionAvailable: int = 1
    SessionExpiryInterval: int = SESSION_SECONDS


class BrokerConnection:
    """One connection to the broker, driven by one thread that calls `poll`.

    If the first attempt to connect fails, that is an error. Later failures are retried, each with
    a new paho client, so that nothing is sent again under the limits of an earlier connection.
    """

    def __init__(
        self,
        broker: Broker,
        client_id: str,
        *,
        keep_session: bool,
        will: tuple[str, bytes] | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        self.broker = broker
        self.client_id = client_id
        self.stop = stop or threading.Event()
        self.limits = BrokerLimits()
        self.connections = 0
        """How often we have connected. A packet id is valid only on the connection it came on."""
        self.is_connected = False
        self.disconnect_reason: ReasonCode | None = None
        """Why the broker ended the last connection, if it said."""
        self.on_connect: Callable[[bool], None] = lambda _has_session: None
        self.on_message: Callable[[Any, Any, MQTTMessage], None] | None = None
        self.on_answer: Callable[[int, ReasonCode], None] = lambda _packet_id, _code: None
        """Is given each answer to a publish, a subscribe or an unsubscribe."""
        self._keeps_session = keep_session
        self._will = will
        self._failure: str | None = None
        self._retry_at = 0.0
        self.paho = self._new_client()

    def poll(self, wait_seconds: float) -> None:
        """Connect if need be, and do what the socket is ready for. Callbacks run in here."""
        if self.is_connected:
            self.paho.loop(wait_seconds)
        elif time.monotonic() < self._retry_at:
            time.sleep(wait_seconds)
        else:
            self._connect()

    def _new_client(self) -> Client:
        paho = Client(CallbackAPIVersion.VERSION2, self.client_id, protocol=MQTTv5, manual_ack=True)
        paho.max_inflight_messages = 0  # `Publisher` keeps to the broker's own limit
        paho.on_connect = self._on_connect
        paho.on_disconnect = self._on_disconnect
        paho.on_message = self.on_message
        paho.on_publish = lambda _paho, _user, mid, code, _: self.on_answer(mid, code)
        paho.on_subscribe = lambda _paho, _user, mid, codes, _: self.on_answer(mid, codes[0])
        paho.on_unsubscribe = lambda _paho, _user, mid, codes, _: self.on_answer(mid, codes[0])
        if self.broker.username:
            paho.username_pw_set(self.broker.username, self.broker.password)
        if self.broker.tls:
            paho.tls_set_context(self.broker.tls)
        if self._will:
            paho.will_set(*self._will, retain=bool(self.limits.RetainAvailable))
        return paho

    def _connect(self) -> None:
        last_failure = self._failure
        self._failure = self.disconnect_reason = None
        deadline = time.monotonic() + CONNECT_SECONDS
        before = self.connections
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.ReceiveMaximum = WINDOW
        properties.SessionExpiryInterval = SESSION_SECONDS if self._keeps_session else 0
        self.paho._reset_sockets()
        self.paho = paho = self._new_client()
        host, port = self.broker.host, self.broker.port
        try:
            paho.connect(host, port, KEEPALIVE_SECONDS, clean_start=False, properties=properties)
            while self.connections == before and paho.socket() and time.monotonic() < deadline:
                if self.stop.is_set():
                    return
                paho.loop(0.1)
        except ssl.SSLCertVerificationError as error:
            remedy = remedy_for(error.verify_message, "--ca-file")
            self._failure = (
                f"has a certificate that is not trusted ({error.verify_message}); {remedy}"
            )
        except OSError as error:
            self._failure = (
                f"cannot be reached ({error}); start it, or correct mqtt.broker or --broker"
            )
        self._retry_at = time.monotonic() + RETRY_SECONDS
        if self.connections > before:
            return
        if (
            self.disconnect_reason == _NO_RETAIN and self.limits.RetainAvailable
        ):  # it refused our last will
            self.limits = BrokerLimits(RetainAvailable=0)
            self._connect()
            return
        self._failure = (
            self._failure or "does not answer; check mqtt:// or mqtts://, and --cert-file"
        )
        if not self.connections:
            raise UnavailableError(f"the broker at {self.broker} {self._failure}")
        if self._failure != last_failure:
            log.warning("the broker %s", self._failure)

    def _on_connect(self, _: Any, _user: Any, flags: Any, reason: ReasonCode, granted: Any) -> None:
        if reason.is_failure:
            self.disconnect_reason = reason
            self._failure = f"refused us ({reason}); check the user and password, and for MQTT 5"
            return
        self.limits = BrokerLimits._make(
            getattr(granted, *item) for item in BrokerLimits._field_defaults.items()
        )
        if self.connections and self._keeps_session and not flags.session_present:
            log.error("the broker forgot our session and any messages in it; turn on persistence")
        if self._keeps_session and self.limits.SessionExpiryInterval < SESSION_SECONDS:
            log.warning(
                "the broker keeps messages for under a day while the bridge is away",
                extra={"seconds": self.limits.SessionExpiryInterval},
            )
        if not self.limits.MaximumQoS:
            log.warning("the broker allows only QoS 0, so messages can be lost; raise its max_qos")
        self.connections += 1
        self.is_connected = True
        log.info(
            "connected to the broker", extra={"broker": str(self.broker), "id": self.client_id}
        )
        self.on_connect(flags.session_present)

    def _on_disconnect(self, _: Any, _user: Any, flags: Any, reason: ReasonCode, __: Any) -> None:
        if not self.is_connected:
            return
        self.is_connected = False
        self.disconnect_reason = reason if flags.is_disconnect_packet_from_server else None
        if not self.stop.is_set():
            fields = {"broker": str(self.broker), "cause": str(reason)}
            log.warning("lost the broker; reconnecting", extra=fields)
        if self.disconnect_reason == _TAKEN_OVER:
            log.error(
                "another client has this id; stop it, or give one of the two its own client_id",
                extra={"id": self.client_id},
            )

    def check_size(self, what: str, topic: str, payload: bytes = b"") -> None:
        """Raise `ConfigError` for a packet that the broker would hang up on."""
        body = len(topic.encode()) + len(payload) + 5 + (not payload)
        size = 1 + (body.bit_length() + 6) // 7 + body
        if size > self.limits.MaximumPacketSize:
            raise ConfigError(
                f"{what} {show(topic, 200)} needs a packet of {size:,} bytes, and the broker takes "
                f"{self.limits.MaximumPacketSize:,}; raise its limit (Mosquitto: max_packet_size)"
            )

    def subscribe(self, topic_filter: str, *, repeat_retained: bool) -> int | None:
        """Returns the packet id. Retained messages come if asked for, or if the filter is new."""
        self.check_size("the subscription to", topic_filter)
        if set(topic_filter) & set("+#") and not self.limits.WildcardSubscriptionAvailable:
            raise ConfigError(
                f"the broker allows no wildcards, as in {show(topic_filter, 200)}; "
                "allow them there, or give each topic in full"
            )
        qos = min(1, self.limits.MaximumQoS)
        options = SubscribeOptions(qos=qos, retainHandling=0 if repeat_retained else 1)
        return self.paho.subscribe(topic_filter, options=options)[1]

    def close(self) -> None:
        """Disconnect, once our last acknowledgements have been sent. Any will is published."""
        if self.is_connected:
            self.is_connected = False
            why = "Disconnect with will message" if self._will else "Normal disconnection"
            self.paho.disconnect(ReasonCode(PacketTypes.DISCONNECT, why))
            deadline = time.monotonic() + 2
            while self.paho.socket() and time.monotonic() < deadline:
                self.paho.loop(0.05)
        self.paho._reset_sockets()  # paho has no `close`, and leaves them to the collector

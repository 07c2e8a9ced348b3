"""A link to a broker that can fail, and what must hold through that on any broker."""

import socket
import threading
from contextlib import suppress
from select import select

from tests.faults.proxy import Proxy
from tests.mqtt.mosquitto import device
from tests.support import drain, read_stream, wait_for
from workers import Client

HOME = "home/{entity}/{source}"
ROOM = """
[frames.room]
hypotheses = ["occupied", "empty"]
ttl = "1h"
sources.camera = { model = "label" }
sources.counter = { keep = "all" }
"""
WEAK = '{"mass": {"occupied": 0.001}}'


class FailingLink(Proxy):
    """`loses` is "messages" (from the broker) or "answers" (to it), until the link is cut."""

    def __init__(self, broker):
        super().__init__(broker.port)
        self.url = self.url.replace("redis", "mqtt")
        self.loses = None
        self.lost = threading.Event()
        self.answered = 0

    def cut(self):
        assert self.lost.wait(30)
        self.sever()
        self.lost.clear()
        self.loses = None

    def _relay(self, client, server):
        while True:
            for end in select([client, server], [], [])[0]:
                if not (data := end.recv(1 << 20)):
                    with suppress(OSError):
                        server.shutdown(socket.SHUT_RDWR)
                    return
                if self.loses == ("answers" if end is client else "messages"):
                    self.lost.set()
                else:
                    (server if end is client else client).sendall(data)
                    self.answered += end is client and data[0] == 0x40  # PUBACK


def lose_the_last(bridge, broker, config, redis, keys, source, payloads):
    """Send messages one by one, and cut the link during the last. Returns the entity's result."""
    with FailingLink(broker) as link, bridge(config, HOME, via=link.url), device(broker) as sensor:
        for count, payload in enumerate(payloads[:-1], 1):
            sensor.send(f"home/hall/{source}", payload)
            wait_for(lambda count=count: link.answered == count, 30)
        link.loses = "messages"
        sensor.send(f"home/hall/{source}", payloads[-1])
        link.cut()
        wait_for(lambda: len(read_stream(redis, keys.evidence)) >= len(payloads), 30)
    drain(config)
    with Client(config=config) as client:
        return client.get("hall")

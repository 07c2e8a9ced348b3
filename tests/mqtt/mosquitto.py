"""A real broker on loopback, and a plain client of it."""

import queue
import signal
import subprocess
import threading
import time
from contextlib import contextmanager

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion

from tests.support import wait_for
from workers.config import HOST
from workers.local.packages import install
from workers.local.server import free_port

MOSQUITTO = "mosquitto 2.*"


class Mosquitto:
    """Keeps its sessions across `stop` and `start`. `settings` are lines of its config."""

    def __init__(self, folder, settings="allow_anonymous true"):
        self.port = free_port()
        self.url = f"mqtt://{HOST}:{self.port}"
        self._config, self._log = folder / "mosquitto.conf", folder / "mosquitto.log"
        self._config.write_text(  # as root it would switch to a user that cannot write here
            f"user root\npersistence true\npersistence_location {folder}/\n"
            f"max_queued_messages 1000000\nset_tcp_nodelay true\n"
            f"listener {self.port} {HOST}\n{settings}\n"
        )

    def start(self):
        program = install(MOSQUITTO).parent / "sbin" / "mosquitto"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen([program, "-c", self._config], stderr=log)
        while " running" not in self._log.read_text():
            assert self._process.poll() is None, self._log.read_text()
            time.sleep(0.01)
        return self

    def stop(self, *_):
        self._process.terminate()
        self._process.wait()

    def save(self):
        """What it otherwise does every `autosave_interval`."""
        saved = self._config.with_name("mosquitto.db")
        saved.unlink(missing_ok=True)
        self._process.send_signal(signal.SIGUSR1)
        wait_for(saved.exists)

    def kill(self):
        self._process.kill()
        self._process.wait()

    __enter__, __exit__ = start, stop


class Device:
    def __init__(self):
        self.paho = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
        self._heard = queue.SimpleQueue()
        self.paho.on_message = lambda _paho, _user, message: self._heard.put(message)

    def send(self, topic, *payloads, qos=1, retain=False):
        """Returns once the broker has them."""
        for sent in [self.paho.publish(topic, payload, qos, retain) for payload in payloads]:
            sent.wait_for_publish(30)
            assert sent.is_published()

    def listen(self, topic):
        done = threading.Event()
        self.paho.on_subscribe = lambda *_: done.set()
        self.paho.subscribe(topic, qos=1)
        assert done.wait(30)

    def hear(self):
        return self._heard.get(timeout=90)


@contextmanager
def device(broker, prepare=lambda paho: None):
    made = Device()
    prepare(made.paho)
    made.paho.connect(HOST, broker.port)
    made.paho.loop_start()
    try:
        yield made
    finally:
        made.paho.disconnect()
        made.paho.loop_stop()
        made.paho._reset_sockets()

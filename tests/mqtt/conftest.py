import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.mqtt.mosquitto import Mosquitto
from tests.support import wait_for
from workers.config import HOST, load_config
from workers.devices.settings import parse_topic_option
from workers.mqtt.bridge import Bridge
from workers.mqtt.broker import Broker


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as running:
        yield running


@pytest.fixture
def closed_port():
    """One that refuses connections. It stays bound, so no other test's server can take it."""
    with socket.socket() as held:
        held.bind((HOST, 0))
        yield held.getsockname()[1]


@pytest.fixture(autouse=True)
def long_deadlines(monkeypatch):
    """One that a busy machine missed would make a message count twice."""
    monkeypatch.setattr("workers.mqtt.message_times.MAX_PAUSE_SECONDS", 20)
    monkeypatch.setattr("workers.mqtt.publisher.GRACE_SECONDS", 20)


@pytest.fixture
def bridge(request, caplog):
    """`with bridge(config_path, *topics):` runs one in this process, subscribed.

    With no topics it runs the config's inputs. `via` is a URL in place of the `broker` fixture's.
    """
    caplog.set_level(logging.INFO, "workers")

    @contextmanager
    def run(path, *topics, via=None, **settings):
        config, stop = load_config(path), threading.Event()
        if topics:
            settings["inputs"] = list(map(parse_topic_option, topics))
        mqtt = config.mqtt.model_copy(update=settings)
        url = via or request.getfixturevalue("broker").url
        made = Bridge(Broker.at(url), mqtt, has_topic_options=bool(topics))
        parts = sum(map(bool, (mqtt.inputs, mqtt.changes, mqtt.home_assistant)))
        awaited = ["subscribed"] * bool(mqtt.inputs) + ["connected to the broker"] * parts
        caplog.clear()
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(made.run, config.redis.url, config, stop)
            try:
                wait_for(
                    lambda: (
                        running.done()
                        or sum(said in awaited for said in caplog.messages) >= len(awaited)
                    )
                )
                yield running
            finally:
                stop.set()
                running.result()

    return run

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.mqtt.mosquitto import Mosquitto
from tests.support import wait_for
from workers.config import load_config
from workers.mqtt.bridge import Bridge
from workers.mqtt.broker import Broker
from workers.mqtt.topics import Destination, Subscription


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as running:
        yield running


@pytest.fixture
def bridge(broker, caplog):
    """`with bridge(config_path, *topics):` runs one in this process, subscribed."""
    caplog.set_level(logging.INFO, "workers")

    @contextmanager
    def run(path, *topics, changes=None, retain=False):
        config, stop = load_config(path), threading.Event()
        patterns = [Subscription(topic) for topic in topics]
        made = Bridge(Broker.at(broker.url), patterns, changes and Destination(changes), retain)
        awaited = ["subscribed"] * bool(topics) + ["connected to the broker"] * (
            bool(topics) + bool(changes)
        )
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
                yield
            finally:
                stop.set()
                running.result()

    return run

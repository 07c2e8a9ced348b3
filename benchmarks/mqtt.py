"""`dsfusion mqtt` beside the bridge that one would write with paho and redis-py."""

import math
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import redis

from benchmarks.harness import FIRST_VERSION, Row, cpu_seconds, first_release, progress
from benchmarks.traffic import KEYS, server
from tests.mqtt.mosquitto import Mosquitto, device
from workers.config import HOST

CONFIG = """
[frames.room]
hypotheses = ["occupied", "empty"]
ttl = "1h"
sources."*".model = "label"
"""
PLAIN_BRIDGE = f"""
import json, sys, redis
from paho.mqtt.client import CallbackAPIVersion, Client

store = redis.Redis.from_url(sys.argv[2])

def forward(client, userdata, message):  # paho acknowledges it on return
    _, entity, source = message.topic.split("/")
    report = {{"entity": entity, "source": source, "value": message.payload.decode()}}
    store.xadd({KEYS.evidence!r}, {{"data": json.dumps(report)}})

client = Client(CallbackAPIVersion.VERSION2, "plain", clean_session=False)
client.on_message = forward
client.on_subscribe = lambda *_: print("subscribed", file=sys.stderr, flush=True)
client.connect({HOST!r}, int(sys.argv[1]))
client.subscribe("plain/+/+", qos=1)
client.loop_forever()
"""


def run(scale: float = 1) -> Iterator[Row]:
    """Each drains messages of QoS 1 that the broker has kept for it, so no sender competes."""
    count = int(30_000 * scale)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "room.toml").write_text(CONFIG)
        with server() as url, Mosquitto(folder) as broker:
            ours = ["-m", "workers", "mqtt", "--broker", broker.url, "--redis-url", url]
            flags = [*ours, "-c", folder / "room.toml", "--topic"]
            bridges = {
                "ours": ([*flags, "ours/{entity}/{source}"], None),
                "release": ([*flags, "release/{entity}/{source}"], first_release()),
                "plain": (["-c", PLAIN_BRIDGE, str(broker.port), url], None),
            }
            start_seconds = {}
            for prefix in [*bridges] * 2:  # the first start also writes bytecode
                with _running(*bridges[prefix]) as process:
                    next(line for line in process.stderr if b"subscribed" in line)
                    start_seconds[prefix] = cpu_seconds(process.pid)
            rates, costs_us = dict.fromkeys(bridges, 0.0), dict.fromkeys(bridges, math.inf)
            for prefix in [*bridges] * 2:
                _send(broker, prefix, count)
                with _running(*bridges[prefix]) as process:
                    rates[prefix] = max(rates[prefix], _drain(process, url, count))
                    seconds = cpu_seconds(process.pid) - start_seconds[prefix]
                costs_us[prefix] = min(costs_us[prefix], 1e6 * seconds / count)
                progress(f"{prefix}: {rates[prefix]:,.0f} messages/s")
    yield Row("Bridge", "messages/s", rates["ours"], "paho", rates["plain"])
    yield Row("Its CPU", "µs/message", costs_us["ours"], FIRST_VERSION, costs_us["release"], "≤1x")


@contextmanager
def _running(arguments: list, folder: Path | None) -> Iterator[subprocess.Popen]:
    with subprocess.Popen([sys.executable, *arguments], cwd=folder, stderr=subprocess.PIPE) as one:
        try:
            yield one
        finally:
            one.terminate()


def _send(broker: Mosquitto, prefix: str, count: int) -> None:
    with device(broker) as sensor:
        for start in range(0, count, 200):
            readings = [f"occupied, {random.random():.2f}" for _ in range(min(200, count - start))]
            sensor.send(f"{prefix}/room-{start}/camera", *readings)


def _drain(process: subprocess.Popen, url: str, count: int) -> float:
    """Messages a second, from the first entry's arrival to the last one's."""
    with redis.Redis.from_url(url) as plain:
        while plain.xlen(KEYS.evidence) < count:
            assert process.poll() is None
            time.sleep(0.1)
        stream = plain.xinfo_stream(KEYS.evidence)
        plain.unlink(KEYS.evidence)
    first_ms, last_ms = (
        int(stream[end][0].split(b"-")[0]) for end in ("first-entry", "last-entry")
    )
    assert stream["length"] == count
    return 1000 * count / max(last_ms - first_ms, 1)

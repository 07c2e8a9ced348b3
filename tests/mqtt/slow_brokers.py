"""The bridge on RabbitMQ, and through kills of everything. Run: make brokers.

RabbitMQ numbers each connection's messages from 1.
"""

import json
import signal
import subprocess
from contextlib import ExitStack

import pytest

from tests.faults.servers import Node
from tests.mqtt.links import HOME, ROOM, WEAK, FailingLink, lose_the_last
from tests.mqtt.mosquitto import Mosquitto, device
from tests.mqtt.rabbitmq import RabbitMQ
from tests.support import cli_process, drain, read_stream, send, wait_for, write_config
from workers.keys import Keys

KEYS = Keys("fusion", 0)


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq")) as running:
        yield running


def test_a_reading_under_an_earlier_one_s_id_counts(bridge, broker, config_file, redis, keys):
    payloads = ["occupied", "empty", "occupied"]
    result = lose_the_last(bridge, broker, config_file(ROOM), redis, keys, "camera", payloads)
    assert result.decision == "occupied"


def test_equal_readings_are_not_taken_for_resends(bridge, broker, config_file, redis, keys):
    config = config_file(ROOM)
    with FailingLink(broker) as link, bridge(config, HOME, via=link.url), device(broker) as sensor:
        for count in (1, 2):
            sensor.send("home/hall/counter", WEAK)
            wait_for(lambda count=count: link.answered == count, 30)
        link.loses = "messages"
        sensor.send("home/hall/counter", WEAK, WEAK)
        link.cut()
        wait_for(lambda: redis.xlen(keys.evidence) >= 4, 30)
    assert len({report["time"] for report in read_stream(redis, keys.evidence)}) >= 4


def test_changes_and_discovery_go_out(bridge, broker, config_file, redis, namespace):
    config = config_file(ROOM)
    with device(broker) as listener:
        listener.listen("fused/#")
        listener.listen("dsfusion/+/room/+")
        with bridge(config, changes="fused/{entity}", home_assistant=True):
            send(redis, namespace, {"entity": "a.b", "source": "camera", "value": "empty"})
            drain(config)
            heard = [listener.hear() for _ in "12"]
    assert {one.topic.split("/")[0] for one in heard} == {"fused", "dsfusion"}
    assert {json.loads(one.payload)["decision"] for one in heard} == {"empty"}


def through_kills(broker, folder):
    """Kill the bridge, Redis and the broker, each during a backlog."""

    def start_bridge():
        arguments = ("-c", config, "--broker", broker.url, "--topic", HOME)
        return running.enter_context(cli_process("mqtt", *arguments, stderr=subprocess.PIPE))

    def stored():
        return read_stream(node.redis, KEYS.evidence)

    sent = 0
    with Node(folder / "redis", "--appendonly", "yes") as node, ExitStack() as running:
        config = write_config(folder / "room.toml", ROOM, url=node.url)
        process = start_bridge()
        assert any(b"subscribed" in line for line in process.stderr)
        for victim in ("bridge", "redis", "broker"):
            process.send_signal(signal.SIGSTOP)
            with device(broker) as sensor:
                numbers = range(sent, sent + 1500)
                sensor.send("home/hall/camera", *(f"occupied, {n / 10_000}" for n in numbers))
            broker.save()
            before = node.redis.xlen(KEYS.evidence)
            sent += 1500
            process.send_signal(signal.SIGCONT)
            while node.redis.xlen(KEYS.evidence) == before:
                assert process.poll() is None
            if victim == "bridge":
                process.kill()
                process = start_bridge()
            elif victim == "redis":
                node.restart()
            else:
                broker.kill()
                broker.start()
            wait_for(lambda sent=sent: len({one["value"] for one in stored()}) == sent, 60)
        assert stored()[-1]["value"] == f"occupied, {(sent - 1) / 10_000}"
        print(f"{sent} sent, {len({one['time'] for one in stored()})} counted")


def test_kills_lose_nothing_on_rabbitmq(broker, tmp_path):
    through_kills(broker, tmp_path)


def test_kills_lose_nothing_on_mosquitto(tmp_path):
    with Mosquitto(tmp_path) as broker:
        through_kills(broker, tmp_path)

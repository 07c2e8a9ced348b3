"""The bridge on RabbitMQ, which numbers each connection's messages from 1. Run: make rabbitmq."""

import json

import pytest

from tests.mqtt.links import HOME, ROOM, WEAK, FailingLink, lose_the_last
from tests.mqtt.mosquitto import device
from tests.mqtt.rabbitmq import RabbitMQ
from tests.support import cli_process, drain, read_stream, send, wait_for


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq")) as running:
        yield running


def test_a_reading_under_an_earlier_one_s_id_counts(bridge, broker, config_file, redis, keys):
    payloads = ["occupied", "empty", "occupied"]
    result = lose_the_last(bridge, broker, config_file(ROOM), redis, keys, "camera", payloads)
    assert result.decision == "occupied"


def test_equal_readings_are_not_taken_for_resends(bridge, broker, config_file, redis, keys):
    with FailingLink(broker) as link, device(broker) as sensor:
        with bridge(config_file(ROOM), HOME, via=link.url):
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


def test_kills_of_the_bridge_and_the_broker_lose_nothing(bridge, broker, config_file, redis, keys):
    def numbers():
        return {report["value"] for report in read_stream(redis, keys.evidence)}

    config = config_file(ROOM)
    with bridge(config, HOME):
        pass
    with device(broker) as sensor:
        sensor.send("home/hall/camera", *(f"occupied, {n / 2000}" for n in range(2000)))
    with cli_process("mqtt", "-c", config, "--broker", broker.url, "--topic", HOME) as process:
        wait_for(lambda: redis.xlen(keys.evidence))
        process.kill()
    broker.kill()
    broker.start()
    with bridge(config, HOME):
        wait_for(lambda: len(numbers()) == 2000, 30)

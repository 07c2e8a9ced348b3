"""Brokers that grant less than the bridge asks for."""

import json

import pytest

from tests.mqtt.links import HOME, ROOM
from tests.mqtt.mosquitto import Mosquitto, device
from tests.support import drain, send, wait_for
from workers.errors import ConfigError


def limited(folder, *lines):
    return Mosquitto(folder, "\n".join(["allow_anonymous true", *lines]))


def decide(config, redis, keys, count):
    reports = ({"entity": n, "source": "camera", "value": "empty"} for n in range(count))
    send(redis, keys.namespace, *reports)
    drain(config)


@pytest.mark.parametrize(
    ("line", "remedy"),
    [("retain_available false", "leave out retain"), ("max_packet_size 200", "raise its limit")],
)
def test_a_change_that_cannot_go_ends_the_bridge(
    bridge, tmp_path, config_file, redis, keys, line, remedy
):
    config = config_file(ROOM)
    with (
        limited(tmp_path, line) as broker,
        pytest.raises(ConfigError, match=remedy),
        bridge(config, via=broker.url, changes="{entity}", retain=True, client_id="b") as run,
    ):
        decide(config, redis, keys, 1)
        wait_for(run.done)
    assert redis.get(keys.mqtt_position("b-out")) == b"changes:0-0.0"


@pytest.mark.parametrize("line", ["max_inflight_messages 2", "max_qos 0"])
def test_all_goes_both_ways_on_one_connection(
    bridge, tmp_path, config_file, redis, keys, caplog, line
):
    config = config_file(ROOM)
    with limited(tmp_path, line, "max_keepalive 10") as broker, device(broker) as other:
        other.listen("out/#")
        with bridge(config, HOME, via=broker.url, changes="out/{entity}"):
            decide(config, redis, keys, 50)
            heard = [json.loads(other.hear().payload)["entity"] for _ in range(50)]
            other.send("home/hall/camera", "empty", qos=0)
            wait_for(
                lambda: redis.xlen(keys.evidence) and "hall" in str(redis.xrange(keys.evidence))
            )
    assert heard == list(map(str, range(50)))
    assert "lost the broker; reconnecting" not in caplog.messages

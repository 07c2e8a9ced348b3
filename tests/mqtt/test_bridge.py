"""The bridge between a real Mosquitto and a real Redis."""

import json
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack

import pytest
from paho.mqtt.client import Client as Paho

from tests import releases
from tests.docs.pages import documented_rights
from tests.faults.servers import Node
from tests.mqtt.links import HOME, ROOM, WEAK, FailingLink, lose_the_last
from tests.mqtt.mosquitto import device
from tests.support import cli_process, drain, read_stream, send, wait_for, write_config
from workers import Client
from workers.keys import Keys
from workers.local.server import run_server
from workers.storage.connection import connect


def waiting(redis, keys, count):
    wait_for(lambda: redis.xlen(keys.evidence) >= count, 30)


def counted(config):
    """How many weak reports the hall's belief is made of."""
    drain(config)
    with Client(config=config) as client:
        return client.sources()[0].reports, round(client.get("hall").belief["occupied"], 4)


def exactly(count):
    return count, round(1 - 0.999**count, 4)


def test_messages_are_fused_and_bad_ones_rejected(bridge, broker, config_file, redis, keys):
    config = config_file(ROOM)
    with bridge(config, HOME), device(broker) as sensor:
        sensor.send("home/hall/camera", "lounging", b"\xff", "Occupied, 0.8")
        sensor.send("home/Küche 2/radar", '{"mass": {"empty": 0.6}}', qos=0)
        waiting(redis, keys, 4)
    drain(config)
    with Client(config=config) as client:
        assert client.get("hall").decision == "occupied"
        assert client.get("Küche 2").belief["empty"] == 0.6
        rejected = client.rejected()
    assert {item.reason for item in rejected} == {"unmapped_value", "bad_json"}
    assert all(b"home/hall/camera" in item.data for item in rejected)


def test_a_retained_message_counts_only_at_its_own_time(bridge, broker, config_file, redis, keys):
    then = round(time.time()) - 600
    with device(broker) as sensor:
        sensor.send("home/stale/camera", "occupied", retain=True)
        sensor.send("home/dated/camera", json.dumps({"value": "empty", "time": then}), retain=True)
        with bridge(config_file(ROOM), HOME):
            sensor.send("home/live/camera", "occupied", retain=True)
            waiting(redis, keys, 2)
    times = {report["entity"]: report["time"] for report in read_stream(redis, keys.evidence)}
    assert times.keys() == {"dated", "live"}
    assert times["dated"] == then < times["live"] - 500


def test_redeliveries_change_nothing(bridge, broker, config_file, redis, keys, monkeypatch):
    config = config_file(ROOM)
    with device(broker) as sensor:
        with monkeypatch.context() as patch, bridge(config, HOME):
            patch.setattr(Paho, "ack", lambda *_: None)  # as if it died just before
            sensor.send("home/hall/counter", *[WEAK] * 50)
            waiting(redis, keys, 50)
        sensor.send("home/hall/counter", *[WEAK] * 10)
        with bridge(config, HOME):
            waiting(redis, keys, 110)
        with bridge(config, HOME):
            sensor.send("home/hall/counter", WEAK)
            waiting(redis, keys, 111)
    assert redis.xlen(keys.evidence) == 111
    assert counted(config) == exactly(61)


def test_nothing_is_lost_or_doubled_through_kill_9(broker, config_file, redis, keys, bridge):
    config = config_file(ROOM)
    with bridge(config, HOME):
        pass  # the broker now holds messages for it
    with device(broker) as sensor:
        sensor.send("home/hall/counter", *[WEAK] * 3000)
        with cli_process("mqtt", "-c", config, "--broker", broker.url, "--topic", HOME) as process:
            while not redis.xlen(keys.evidence):
                assert process.poll() is None
                time.sleep(0.001)
            process.kill()
        with bridge(config, HOME):
            sensor.send("home/last/counter", "")
            wait_for(lambda: b"last" in redis.xrevrange(keys.evidence, count=1)[0][1][b"data"])
    assert counted(config) == (3001, exactly(3000)[1])


def test_restarts_of_redis_and_the_broker_lose_nothing(bridge, broker, tmp_path, caplog):
    keys = Keys("fusion", 0)
    with ExitStack() as first, ExitStack() as later:
        server = first.enter_context(run_server(tmp_path / "redis"))
        config = write_config(tmp_path / "room.toml", ROOM, url=server.url)
        with bridge(config, HOME):
            first.close()
            with device(broker) as sensor:
                sensor.send("home/hall/counter", *[WEAK] * 30)
            wait_for(lambda: "Redis failed; trying again" in caplog.messages)
            broker.stop()
            broker.start()
            wait_for(lambda: caplog.messages.count("subscribed") == 2)
        # That bridge has ended with all of them in hand, and so must have acknowledged none.
        second = later.enter_context(ExitStack())
        second.enter_context(run_server(tmp_path / "redis", port=server.port))
        with bridge(config, HOME), connect(server.url) as redis:
            waiting(redis, keys, 30)
            second.close()
            with device(broker) as sensor:
                sensor.send("home/hall/counter", *[WEAK] * 20)
            wait_for(lambda: "Redis failed; trying again" in caplog.messages)
            broker.stop()
            broker.start()
            wait_for(lambda: caplog.messages.count("subscribed") == 2)
            later.enter_context(run_server(tmp_path / "redis", port=server.port))
            redis.connection_pool.disconnect()
            waiting(redis, keys, 70)
        assert counted(config) == exactly(50)


def test_changes_go_back_through_restarts(bridge, broker, config_file, redis, namespace, caplog):
    config, names = config_file(ROOM), ["hall", "a/#", "\0+"]

    def decide(*entities):
        reports = ({"entity": one, "source": "camera", "value": "empty"} for one in entities)
        send(redis, namespace, *reports)
        drain(config)

    decide("before the first run")
    with device(broker) as listener:
        listener.listen("#")
        with bridge(config, changes="fused/{frame}/{entity}"):
            decide(*names)
            heard = [listener.hear() for _ in names]
        decide("while away")
        with bridge(config, changes="fused/{frame}/{entity}"):
            heard.append(listener.hear())
    assert [(one.topic, json.loads(one.payload)["entity"]) for one in heard] == [
        ("fused/room/hall", "hall"),
        ("fused/room/a%2F%23", "a/#"),
        ("fused/room/%00%2B", "\0+"),
        ("fused/room/while away", "while away"),
    ]

    with bridge(config, changes="fused/{frame}/{entity}", retain=True):
        broker.stop()
        decide(*map(str, range(60)))
        wait_for(lambda: "lost the broker; reconnecting" in caplog.messages)
        broker.start()
        with device(broker) as listener:
            listener.listen("#")
            topics = Counter(listener.hear().topic for _ in range(60))
    assert topics == Counter(f"fused/room/{number}" for number in range(60))


def test_a_message_that_the_link_loses_counts(bridge, broker, config_file, redis, keys):
    config = config_file(ROOM)
    lose_the_last(bridge, broker, config, redis, keys, "counter", [WEAK] * 3)
    assert counted(config) == exactly(3)


def test_an_unusable_reading_is_rejected_alone_and_once(bridge, broker, config_file, redis, keys):
    table = '[[mqtt.inputs]]\ntopic = "z/{entity}"\nreadings = { camera = "a", counter = "b" }'
    config = config_file(ROOM + table)
    with bridge(config), device(broker) as sensor:
        sensor.send("z/hall", '{"a": ["occupied", "83%"], "b": 1}')
        waiting(redis, keys, 1)
    drain(config)
    with Client(config=config) as client:
        assert client.get("hall").belief["occupied"] == 0.83
        assert [item.reason for item in client.rejected()] == ["no_model"]


def inputs(*topics):
    return ROOM + "".join(f'[[mqtt.inputs]]\ntopic = "{topic}"\n' for topic in topics)


def test_edits_of_the_inputs_keep_the_session(bridge, broker, config_file, redis, keys):
    with bridge(config_file(ROOM), HOME, "old/{entity}/{source}"):
        pass
    with device(broker) as sensor:
        sensor.send("home/a/camera", "empty")
        with bridge(config_file(inputs(HOME, "old/{entity}/{source}"))):
            waiting(redis, keys, 1)
        sensor.send("home/b/camera", "empty")
        with bridge(config_file(inputs("new/{entity}/{source}", HOME))):
            sensor.send("new/c/camera", "empty")
            waiting(redis, keys, 3)
            answers = []
            sensor.paho.on_publish = lambda *arguments: answers.append(str(arguments[3]))
            sensor.send("old/d/camera", "empty")
    assert answers == ["No matching subscribers"]
    assert [report["entity"] for report in read_stream(redis, keys.evidence)] == list("abc")


def test_a_running_bridge_follows_edits_and_outlasts_sighup(
    broker, closed_port, config_file, redis, keys
):
    def edit(topic, url=broker.url):
        table = f'[mqtt]\nbroker = "{url.replace("//", "//ann:s3cret@")}"'
        return config_file(inputs(topic) + table)

    def until(words):
        assert any(words in line for line in process.stderr if not said.append(line))

    said, config = [], edit(HOME)
    with cli_process("mqtt", "-c", config, stderr=subprocess.PIPE, text=True) as process:
        until("subscribed")
        process.send_signal(signal.SIGHUP)
        edit("new/{entity}/{source}")
        until("new/+/+")
        edit("new/{entity}/{source}", f"mqtt://127.0.0.1:{closed_port}")
        until("cannot be reached")
        with device(broker) as sensor:
            sensor.send("new/hall/camera", "empty")
        waiting(redis, keys, 1)
        process.terminate()
        assert process.wait() == 0
    drain(config)
    stored = [redis.dump(key) for key in redis.keys(f"{keys.namespace}:*")]
    assert "s3cret" not in str([said, stored, redis.hgetall(keys.meta)])


@pytest.mark.skipif(not releases.is_in_history(releases.FIRST_RELEASE), reason="needs git history")
def test_the_first_release_s_session_and_position_carry_over(
    bridge, broker, config_file, redis, keys, tmp_path
):
    config = config_file(ROOM)
    command = [sys.executable, "-m", "workers", "mqtt", "-c", config, "--broker", broker.url]
    command += ["--topic", HOME, "--changes", "out/{entity}"]
    folder = releases.unpack(releases.FIRST_RELEASE, tmp_path / "release")
    with FailingLink(broker) as link, device(broker) as sensor:
        command[command.index(broker.url)] = link.url
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE) as old:
            try:
                assert any(b"subscribed" in line for line in old.stderr)
                link.loses = "answers"
                sensor.send("home/hall/counter", *[WEAK] * 5)
                waiting(redis, keys, 5)
            finally:
                old.kill()
        sensor.send("home/hall/counter", *[WEAK] * 3)
        send(redis, keys.namespace, {"entity": "away", "source": "camera", "value": "empty"})
        drain(config)
        sensor.listen("out/away")
        with bridge(config, HOME, changes="out/{entity}"):
            assert json.loads(sensor.hear().payload)["decision"] == "empty"
            wait_for(lambda: len(read_stream(redis, keys.evidence)) >= 8)
    drain(config)
    with Client(config=config) as client:
        assert {one.source: one.reports for one in client.sources()}["counter"] == 8


def test_the_position_is_saved_on_a_full_redis(bridge, broker, tmp_path):
    keys = Keys("fusion", 0)
    with Node(tmp_path / "redis") as node:
        node.ask("ACL", "SETUSER", "mqtt", "on", ">x", *documented_rights("mqtt"))
        config = write_config(tmp_path / "all.toml", ROOM, url=node.url)
        send(node.redis, "fusion", {"entity": "hall", "source": "camera", "value": "empty"})
        drain(config)
        node.redis.set(keys.mqtt_position("b-out"), "changes:0-0.0")
        node.redis.config_set("maxmemory", 1)
        config = write_config(config, ROOM, url=node.url.replace("//", "//mqtt:x@"))
        with bridge(config, changes="{entity}", client_id="b"):
            wait_for(lambda: node.redis.get(keys.mqtt_position("b-out")).endswith(b".1"), 30)

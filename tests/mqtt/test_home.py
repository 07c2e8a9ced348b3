"""The example in config/home, and Home Assistant's topics."""

import json
import re
import time
from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

from tests.docs.pages import documented_rights
from tests.mqtt.links import ROOM
from tests.mqtt.mosquitto import Mosquitto, device
from tests.notify.helpers import notifying
from tests.notify.receiver import Receiver
from tests.support import ROOT, cli, drain, send, wait_for, worker_thread
from workers import Client
from workers.client.reader import Reader
from workers.config import load_config
from workers.keys import Keys
from workers.mqtt.connection import BrokerConnection
from workers.mqtt.inputs import Inputs

EXAMPLE = (ROOT / "config/home/dsfusion.toml").read_text()
ROOMS = {f"room_{number}": number % 3 == 0 for number in range(30)}
"""Whether each is occupied."""


class Panel:
    """What a subscriber to Home Assistant's topics knows."""

    def __init__(self, listener):
        self.topics = {}
        listener.paho.on_message = lambda _paho, _user, one: self._hear(one)
        listener.listen("homeassistant/#")
        listener.listen("dsfusion/#")

    def _hear(self, message):
        kept = self.topics | {message.topic: message.payload}
        self.topics = {topic: payload for topic, payload in kept.items() if payload}

    def configs(self):
        return [json.loads(data) for topic, data in self.topics.items() if "/config" in topic]

    def states(self, field):
        """By the name of each device that is announced."""
        topics = self.topics
        return {
            one["device"]["name"]: json.loads(topics.get(one["state_topic"], "{}")).get(field)
            for one in self.configs()
        }


def air(ppm, seconds_ago):
    local = datetime.fromtimestamp(time.time() - seconds_ago, ZoneInfo("Europe/Berlin"))
    readings = f'{{"CarbonDioxide":{ppm},"eCO2":{ppm},"Temperature":nan,"Humidity":41.2}}'
    return f'{{"Time":"{local:%Y-%m-%dT%H:%M:%S}","SCD40":{readings},"TempUnit":"C"}}'


def messages(room, is_occupied):
    """Those of a room's five devices, in the shapes that their makers document."""
    zigbee = {"battery": 91, "linkquality": 120, "voltage": 2985}
    motion = {"occupancy": is_occupied, "illuminance": 240 if is_occupied else 3}
    energy = {"Total": 3.2, "Power": 85 if is_occupied else 1, "Voltage": 231, "Current": 0.4}
    yield f"zigbee2mqtt/{room}_motion/availability", {"state": "online"}
    yield f"zigbee2mqtt/{room}_motion", zigbee
    yield f"zigbee2mqtt/{room}_motion", zigbee | motion
    yield f"zigbee2mqtt/{room}_radar", {"presence": is_occupied, "target_distance": 1.4}
    yield f"zigbee2mqtt/{room}_lamp", {"state": "ON"}
    yield f"tele/{room}_plug/LWT", "Online"
    yield f"tele/{room}_plug/SENSOR", {"Time": "2027-01-04T09:00:00", "ENERGY": energy}
    yield f"frigate/{room}/cat", 1
    yield f"frigate/{room}/person", 2 * is_occupied
    yield f"tele/{room}_air/SENSOR", air(900 if is_occupied else 450, 0)


def test_thirty_rooms_reach_home_assistant_and_a_webhook_names_the_stuck_sensor(
    bridge, broker, config_file
):
    assert len(EXAMPLE.splitlines()) < 60
    with Receiver() as receiver, device(broker) as devices:
        config = config_file(EXAMPLE.replace("http://127.0.0.1:9000", receiver.url))
        panel = Panel(devices)
        with notifying(config), worker_thread(config), bridge(config):
            for minutes in (90, 60, 30):
                devices.send("tele/room_3_air/SENSOR", air(900, 60 * minutes))
                devices.send("tele/room_6_air/SENSOR", air(900 + minutes, 60 * minutes))
            for room, is_occupied in ROOMS.items():
                for topic, payload in messages(room, is_occupied):
                    text = payload if isinstance(payload, str) else json.dumps(payload)
                    devices.send(topic, text, qos=0)
            decisions = {room: "occupied" if full else "empty" for room, full in ROOMS.items()}
            wait_for(lambda: panel.states("decision") == decisions)
            problems = dict.fromkeys(ROOMS, "OFF") | {"room_3": "ON"}
            wait_for(lambda: panel.states("problem") == problems, 30)
            (post,) = wait_for(lambda: receiver.posts, 30)
            named = [post.data[field] for field in ("entity", "source", "state")]
            assert named == ["room_3", "co2", "stuck"]

            with Client(config=config) as client:
                assert client.get("room_0").sources == 6
                devices.send("zigbee2mqtt/room_0_motion/availability", '{"state":"offline"}')
                devices.send("frigate/available", "offline")
                wait_for(lambda: client.get("room_0").sources == 3, 30)
                assert client.rejected() == []
            assert len({one["unique_id"] for one in panel.configs()}) == 4 * 30
            availability = panel.configs()[0]["availability_topic"]
            assert panel.topics[availability] == b"online"
        wait_for(lambda: panel.topics[availability] == b"offline", 30)


def test_a_device_that_stays_offline_is_a_problem_until_it_is_back(
    bridge, broker, config_file, redis, namespace
):
    with Receiver() as receiver, device(broker) as devices:
        config = config_file(EXAMPLE.replace("http://127.0.0.1:9000", receiver.url))
        inputs = Inputs(load_config(config).mqtt.inputs, lambda *_: None)
        said = [("zigbee2mqtt/hall_radar/availability", b'{"state":"offline"}')]
        said += [("tele/hall_plug/SENSOR", b'{"ENERGY":{"Power":85}}')] * 8
        first_ms = round(time.time() - 600) * 1000
        for minute, (topic, payload) in enumerate(said):  # an entry's id is its arrival
            at_ms = first_ms + 60_000 * minute
            (entry,) = inputs.entries(topic, payload, 1000 * at_ms, False)
            redis.xadd(Keys(namespace, 0).evidence, {"data": entry}, id=f"{at_ms}-0")
        panel = Panel(devices)
        with notifying(config), worker_thread(config), bridge(config):
            wait_for(lambda: panel.states("problem") == {"hall": "ON"}, 30)
            devices.send("zigbee2mqtt/hall_radar", '{"presence":true}')
            wait_for(lambda: panel.states("problem") == {"hall": "OFF"}, 30)
            wait_for(lambda: len(receiver.posts) == 2, 30)
    assert [(post.data["state"], post.data["detail"]) for post in receiver.posts] == [
        ("silent", "has been offline for 6 min, while the other sources went on"),
        ("ok", "is reporting again"),
    ]


def test_an_offline_device_s_retained_reading_never_counts(
    bridge, broker, config_file, redis, namespace
):
    def stored():
        reports = [json.loads(one[b"data"]) for _, one in redis.xrange(Keys(namespace, 0).evidence)]
        return sorted((one["entity"], one["value"]) for one in reports)

    table = 'topic = "z/{entity}_cam"\navailability = "z/{entity}_up"\nretained = true'
    config = config_file(f'{ROOM}[[mqtt.inputs]]\n{table}\nreadings = {{ camera = "@" }}')
    with device(broker) as devices:
        for room, state in (("hall", "online"), ("shed", "offline")):
            devices.send(f"z/{room}_cam", "occupied", retain=True)
            devices.send(f"z/{room}_up", state, retain=True)
    with bridge(config):
        wait_for(lambda: len(stored()) >= 2)
    assert stored() == [("hall", "occupied"), ("shed", "unavailable")]


def test_readings_that_came_before_their_model_are_recovered_as_the_error_says(
    bridge, broker, config_file
):
    table = '[[mqtt.inputs]]\ntopic = "z/{entity}"\nreadings = { radar = "@" }\n'
    config = config_file(ROOM + table)
    with worker_thread(config), Client(config=config) as client:
        with bridge(config), device(broker) as devices:
            devices.send("z/den", "occupied")
            (rejected,) = wait_for(client.rejected)
        config.write_text(config.read_text() + '[frames.room.sources.radar]\nmodel = "label"\n')
        for command in re.findall(r"`dsfusion (.*?)`", rejected.detail):
            assert cli(*command.split(), "-c", config).exit_code == 0
        assert "--redrive sends these again" in cli("rejected", "-c", config).stderr
        assert cli("rejected", "--redrive", "-c", config).exit_code == 0
        assert wait_for(lambda: client.get("den"), 30).decision == "occupied"


def test_entities_are_announced_up_to_the_cap_and_removed_when_they_end(
    bridge, broker, config_file, redis, namespace
):
    def forget(entity):
        assert cli("forget", entity, "-c", config).exit_code == 0
        names.remove(entity)

    def has_shown(count):
        shown = panel.states("decision")
        return len(shown) == count and shown.items() <= dict.fromkeys(names, "empty").items()

    config = config_file(f"{ROOM}[mqtt]\nhome_assistant = true\nhome_assistant_entities = 2")
    names = ["a/b", "a+b", "a b", "{{ 1 }}"]
    send(redis, namespace, *({"entity": n, "source": "camera", "value": "empty"} for n in names))
    drain(config)
    with device(broker) as listener:
        panel = Panel(listener)
        with bridge(config):
            wait_for(lambda: has_shown(2))
        forget(next(iter(panel.states("decision"))))
        with bridge(config):
            wait_for(lambda: has_shown(2), 30)
            forget(next(iter(panel.states("decision"))))
            wait_for(lambda: has_shown(2), 30)
    assert len(panel.topics) == 2 * 5 + 1


def test_with_nothing_retained_and_the_least_rights_home_assistant_is_told_when_it_starts(
    bridge, tmp_path, config_file, redis, redis_url, namespace, request
):
    send(redis, namespace, {"entity": "hall", "source": "camera", "value": "empty"})
    drain(config_file(ROOM))
    rights = " ".join(documented_rights("mqtt", "Home Assistant"))
    rights = rights.replace("fusion:", f"{namespace}:")
    redis.execute_command("ACL", "SETUSER", namespace, "on", ">x", *rights.split())
    request.addfinalizer(lambda: redis.acl_deluser(namespace))
    config = config_file(ROOM, url=redis_url.replace("//", f"//{namespace}:x@"))
    settings = "allow_anonymous true\nretain_available false"
    with Mosquitto(tmp_path, settings) as broker, device(broker) as listener:
        panel = Panel(listener)
        with bridge(config, via=broker.url, home_assistant=True):
            wait_for(lambda: panel.states("decision"), 30)
            panel.topics = {}
            listener.send("homeassistant/status", "online")
            wait_for(lambda: panel.states("decision") == {"hall": "empty"}, 30)


def test_the_connection_is_kept_alive_between_lookups(
    bridge, config_file, redis, namespace, monkeypatch
):
    def record(kind, method):
        real = getattr(kind, method)
        monkeypatch.setattr(kind, method, lambda *given: calls.append(method) or real(*given))

    calls, config = [], config_file(ROOM)
    send(redis, namespace, *({"entity": n, "source": "camera", "value": "empty"} for n in range(5)))
    drain(config)
    record(Reader, "explain")
    record(BrokerConnection, "poll")
    with bridge(config, home_assistant=True):
        wait_for(lambda: calls.count("explain") >= 5)
    assert ("explain", "explain") not in pairwise(calls)

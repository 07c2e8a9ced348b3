"""Retained states count once, and follow their devices' availability."""

import pytest

from tests.docs.pages import documented_rights
from tests.mqtt.links import ROOM
from tests.mqtt.mosquitto import device
from tests.mqtt.test_inputs import NOW, hearing
from tests.support import read_stream, wait_for
from workers.mqtt.counted import CountedStates

HUB = "z/bridge/state"
CAMERA = {
    "topic": "z/{entity}",
    "availability": ["z/{entity}/up", HUB],
    "readings": {"camera": "v"},
    "retained": True,
}
GONE = "unavailable"


def values(reports):
    return [(one["entity"], one["value"]) for one in reports]


def test_a_retained_state_counts_once_through_edits_restarts_and_outages(
    bridge, broker, config_file, redis, redis_url, keys, namespace, request, monkeypatch
):
    def run(*more):
        """What one run of the bridge adds."""
        tables = "".join(
            f'[[mqtt.inputs]]\ntopic = "{topic}"\nreadings = {{ camera = "@" }}\n'
            f'availability = "up/{{entity}}"\nretained = true\n'
            for topic in ("z/{entity}", *more)
        )
        redis.delete(keys.evidence)
        with bridge(config_file(ROOM + tables, url=url)):
            sensor.send("z/end", "empty")
            wait_for(lambda: ("end", "empty") in values(read_stream(redis, keys.evidence)), 30)
        return values(read_stream(redis, keys.evidence))[:-1]

    monkeypatch.setattr("workers.mqtt.inbound.RETAINED_PAUSE_SECONDS", 0)
    rights = [one.replace("fusion:", f"{namespace}:") for one in documented_rights("mqtt")]
    redis.execute_command("ACL", "SETUSER", namespace, "on", ">x", *" ".join(rights).split())
    request.addfinalizer(lambda: redis.acl_deluser(namespace))
    url = redis_url.replace("//", f"//{namespace}:x@")
    with device(broker) as sensor:
        sensor.send("z/hall", "occupied", retain=True)
        assert run() == [("hall", "occupied")]
        sensor.send("y/shed", "empty", retain=True)
        assert run("y/{entity}", "+/{entity}_2") == [("shed", "empty")]  # the filters are joined
        sensor.send("z/hall", "empty", retain=True)  # it comes from the queue, then as retained
        assert run() == [("hall", "empty")]
        sensor.send("z/hall", "occupied", qos=0, retain=True)  # which is not queued
        sensor.send("elsewhere", "")
        assert run() == [("hall", "occupied")]
        sensor.send("up/hall", "offline", "online", retain=True)
        assert run() == [("hall", GONE), ("hall", None), ("hall", "occupied")]
        assert run() == []


@pytest.mark.parametrize("is_retained", [False, True])
def test_a_state_comes_back_once_its_device_and_its_hub_are_online(is_retained):
    hear = hearing(CAMERA | {"time_field": "t"})
    hear("z/hall", {"v": "occupied", "t": NOW - 60}, is_retained)
    hear("z/hall", {"battery": 80})
    hear("z/shed", {"v": "empty"}, is_retained)
    assert hear("z/hall/up", "online") == hear(HUB, "online") == []
    assert values(hear("z/hall/up", "offline")) == [("hall", GONE)]
    assert values(hear(HUB, {"state": "offline"})) == [("hall", GONE), ("shed", GONE)]
    assert hear("z/shed/up", "online") == []
    assert values(hear(HUB, {"state": "online"})) == [("shed", "empty")]
    assert hear("z/hall/up", "online") == [
        {"entity": "hall", "source": "camera", "value": "occupied"}
    ]
    assert hear("z/hall/up", "online") == hear("z/shed", {"v": "empty"}, True) == []


@pytest.mark.parametrize("retained", [False, True])
def test_online_repeats_no_reading_that_counts_or_is_not_a_state(retained):
    hear = hearing(CAMERA | {"retained": retained})
    hear("z/hall", {"v": "occupied"})
    hear("z/hall/up", "offline")
    if retained:
        assert hear("z/hall", {"v": "occupied"})
    assert values(hear("z/hall/up", "online")) == ([] if retained else [("hall", None)])


def test_a_hub_that_went_offline_while_the_bridge_was_away_withdraws_its_devices():
    hear = hearing(CAMERA)
    assert hear(HUB, "offline", is_retained=True) == []
    assert values(hear("z/hall", {"v": "empty"}, is_retained=True)) == [("hall", GONE)]
    assert values(hear(HUB, "online")) == [("hall", "empty")]


def test_only_so_many_devices_are_remembered(redis, keys, monkeypatch):
    monkeypatch.setattr("workers.mqtt.availability.MAX_DEVICES", 2)
    monkeypatch.setattr("workers.mqtt.counted.MAX_FIELDS", 2)
    hear, before, after = hearing(CAMERA), CountedStates(), CountedStates()
    for name in "abc":
        hear(f"z/{name}", {"v": "empty"})
        before.add(name.encode(), "z", 1)
        before.save(redis, keys.mqtt_counted("in"))
    assert values(hear(HUB, "offline")) == [("b", GONE), ("c", GONE)]
    after.load(redis, keys.mqtt_counted("in"))
    assert [after.add(name, "z", 1) for name in (b"c", b"b", b"a")] == [False, False, True]

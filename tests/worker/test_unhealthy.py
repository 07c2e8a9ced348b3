"""Each trouble is announced once at its start and once at its end, and is listed in between."""

import time

from tests.support import VEHICLE, cli, drain, wait_for, worker_thread
from tests.worker.helpers import health_events
from workers import Client
from workers.admin import reshard as resharding
from workers.config import load_config


def tracks(numbers, camera):
    masses = {"radar": "car", "lidar": "car", "scale": "car", "camera": camera}
    return [
        {"entity": number, "source": source, "mass": {kind: 0.9}}
        for number in numbers
        for source, kind in masses.items()
    ]


def settle(path):
    """Shard 0 hears in the second run what the others told it at the end of the first."""
    drain(path)
    drain(path)


def listed(client):
    return [(event.entity, event.source, event.state) for event in client.health()]


def test_a_verdict_across_entities_is_announced_once_whatever_the_shards(
    config_file, redis, monkeypatch
):
    monkeypatch.setattr(resharding, "GRACE_SECONDS", 0)
    path = config_file(shards=3)
    trouble = [(None, "camera", "dissenting")]
    with Client(config=path) as client:
        client.publish_many(tracks(range(300), "bus"))
        settle(path)
        assert health_events(redis, path) == listed(client) == trouble
        detail = client.health()[0].detail
        resharding.reshard(redis, load_config(path).redis, 4)
        path = config_file(shards=4)
        settle(path)
        assert health_events(redis, path) == listed(client) == trouble
        assert client.explain(299).health[0].detail == detail
        assert (client.sources()[0].source, client.sources()[0].state) == ("camera", "dissenting")
    with Client(config=path) as client:
        client.publish_many(tracks(range(300, 1100), "car"))
        settle(path)
        assert health_events(redis, path) == [*trouble, (None, "camera", "ok")]
        assert listed(client) == []


def stick(client, entity):
    now = time.time()
    reports = ({"entity": entity, "source": "door", "mass": {"car": 0.9}} for _ in range(2))
    client.publish_many(
        one | {"time": now - age} for one, age in zip(reports, (0.2, 0), strict=True)
    )


STICKY = VEHICLE + "[frames.vehicle.sources.door]\nstuck_after = 0.1\n"


def test_a_trouble_shows_again_after_a_mute_and_ends_with_its_entity(config_file, redis):
    path = config_file(STICKY)
    with Client(config=path) as client:
        for entity in "abc":
            stick(client, entity)
        client.mute("door", "a")
        client.unmute("door", "a")
        drain(path)
        assert listed(client) == [(entity, "door", "stuck") for entity in "abc"]
        assert cli("forget", "b", "-c", path).exit_code == 0
        with worker_thread(config_file(STICKY + "ttl = 0.01")):
            wait_for(lambda: not client.health())
    states = {entity: [] for entity in "abc"}
    for entity, _, state in health_events(redis, path):
        states[entity].append(state)
    assert states == {
        "a": ["stuck", "muted", "stuck", "ok"],
        "b": ["stuck", "ok"],
        "c": ["stuck", "ok"],
    }

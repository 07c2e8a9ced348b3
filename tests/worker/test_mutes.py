"""A mute takes effect at once, lasts through restarts and reshards, and ends by itself."""

import json
import time
from contextlib import suppress

import pytest

from tests.support import VEHICLE, cli, drain, send, wait_for, worker_thread
from tests.worker.helpers import every_shard, health_events, published
from workers import Client
from workers.admin import reshard as resharding
from workers.config import load_config
from workers.errors import ConfigError
from workers.keys import Keys
from workers.shard.committer import Committer
from workers.storage.store import Overtaken

ENTITIES = [f"track-{number}" for number in range(8)]


def reports(entities=ENTITIES):
    """The radar outweighs the camera, so each decision says whether the radar counts."""
    masses = {"radar": {"bus": 0.95}, "camera": {"car": 0.6}}
    return [{"entity": e, "source": s, "mass": masses[s]} for e in entities for s in masses]


def decisions(client, entities=ENTITIES):
    return {client.get(entity).decision for entity in entities}


@pytest.fixture
def path(config_file):
    return config_file(shards=3)


@pytest.fixture
def client(path):
    with Client(config=path) as client:
        client.publish_many(reports())
        drain(path)
        yield client


def test_a_mute_changes_results_at_once_and_ends_by_itself(client, path, redis):
    with worker_thread(path):
        wait_for(lambda: all(shard.worker for shard in client.status()))
        updates = client.subscribe("health")
        assert client.mute("radar")
        assert decisions(client) == {"car"}
        (muted,) = client.health()
        assert next(updates).event == muted
        assert (muted.entity, muted.state) == (None, "muted")
        explanation = client.explain("track-1")
        assert {part.source: part.left_out for part in explanation.parts} == {
            "radar": "muted",
            "camera": None,
        }
        assert explanation.health == [muted]
        assert {one.source: one.state for one in client.sources()}["radar"] == "muted"
        assert sum(shard.unhealthy for shard in client.status()) == 1
        assert client.mute("radar", duration=0.05)
        assert next(updates).event.state == "ok"
        wait_for(lambda: len(published(redis, path, "changes")) == 3 * len(ENTITIES))
    assert decisions(client) == {"bus"}
    assert client.health() == []
    assert health_events(redis, path) == [(None, "radar", "muted"), (None, "radar", "ok")]
    changes = [one for one in published(redis, path, "changes") if one["entity"] == "track-1"]
    assert [change["decision"] for change in changes] == ["bus", "car", "bus"]


def test_a_mute_outlasts_a_restart_a_reload_and_reshards(client, config_file, redis, monkeypatch):
    monkeypatch.setattr(resharding, "GRACE_SECONDS", 0)
    path = config_file(shards=3)
    client.mute("radar")
    client.mute("camera", "track-1")
    drain(path)
    redis.delete(*(keys.health for keys in every_shard(load_config(path))))
    client.mute("camera", "track-2")  # these are still unread at the reshard
    client.mute("sonar")
    for shards in (5, 2):
        resharding.reshard(redis, load_config(path).redis, shards)
        path = config_file(
            VEHICLE + "rule = 'yager'\n[frames.vehicle.sources.radar]", shards=shards
        )
        newcomers = [f"{shards}-{entity}" for entity in ENTITIES]
        send(redis, client.namespace, *reports(newcomers))
        drain(path)
        assert decisions(client, [*newcomers, "track-0", *ENTITIES[3:]]) == {"car"}
        assert decisions(client, ["track-1", "track-2"]) == {None}
        assert [(one.source, one.entity) for one in client.health()] == [
            ("camera", "track-1"),
            ("camera", "track-2"),
            ("radar", None),
            ("sonar", None),
        ]
    client.unmute("camera")
    client.unmute("radar")
    drain(path)
    assert decisions(client) == {"bus"}
    assert [one.source for one in client.health()] == ["sonar"]
    assert health_events(redis, path).count((None, "sonar", "muted")) == 1


@pytest.mark.parametrize("ids_are_ahead", [False, True])
def test_a_mute_that_is_cut_short_is_finished_with_no_result_twice(
    client, path, redis, namespace, monkeypatch, ids_are_ahead
):
    shards = [Keys(namespace, shard) for shard in range(3)]
    for keys in shards if ids_are_ahead else ():
        redis.execute_command("XSETID", keys.evidence, f"{int(time.time() + 600) * 1000}-0")
    step_entities = Committer.step_entities
    failed = set()

    def fail_once(self, frame, states, work):
        yield from step_entities(self, frame, states, work)
        if states and not failed.issuperset(states):
            failed.update(states)
            self.wait_for_commits()
            raise Overtaken

    monkeypatch.setattr(Committer, "step_entities", fail_once)
    client.mute("radar")
    drain(path)
    assert failed == set(ENTITIES)
    assert len(published(redis, path, "results")) == 3 * len(ENTITIES)
    assert health_events(redis, path) == [(None, "radar", "muted")]
    for keys in shards if ids_are_ahead else ():  # the record has the time of the first try
        ((_, record),) = redis.xrange(keys.arrivals)
        ((_, last),) = redis.xrevrange(keys.results, count=1)
        assert round(1000 * json.loads(last[b"data"])["time"]) == int(record[b"clock"])


def test_a_mute_that_is_cut_short_is_finished_before_another_config_starts(
    config_file, redis, keys, monkeypatch
):
    step_entities = Committer.step_entities

    def crash(self, frame, states, work):
        yield from step_entities(self, frame, states, work)
        self.wait_for_commits()
        raise ConfigError("it ends here")

    path = config_file()
    with Client(config=path) as client:
        client.publish_many(reports())
        drain(path)
        client.mute("radar")
    ((mute_id, _),) = redis.xrevrange(keys.evidence, count=1)
    with monkeypatch.context() as patch, suppress(ConfigError):
        patch.setattr(Committer, "step_entities", crash)
        drain(path)
    assert redis.hget(keys.meta, "cursor") != mute_id
    drain(config_file(VEHICLE + "rule = 'yager'"))
    assert redis.xrevrange(keys.configs, count=1)[0][1][b"cursor"] == mute_id


def test_forget_ends_an_entitys_troubles(client, path, redis):
    client.mute("radar", "track-1")
    drain(path)
    assert cli("forget", "track-1", "-c", path).exit_code == 0
    assert client.health() == []
    assert health_events(redis, path) == [("track-1", "radar", "muted"), ("track-1", "radar", "ok")]


def test_no_report_can_mute(client, path, redis):
    mute = {"mute": {"source": "radar"}}
    assert client.publish_many([mute]).refused
    client.publish_many([mute | reports()[0]])
    send(redis, client.namespace, mute)  # as the MQTT bridge passes on what it cannot read
    drain(path)
    assert client.redrive() == 1
    drain(path)
    assert (client.health(), decisions(client)) == ([], {"bus"})


@pytest.mark.parametrize(
    "mute",
    [b"{", b'{"source": ""}', b'{"source": "a", "seconds": -1}', b'{"source": "a", "frame": "x"}'],
)
def test_a_bad_mute_is_rejected(mute, config_file, redis, keys):
    redis.xadd(keys.evidence, {"mute": mute})
    drain(config_file())
    assert (redis.xlen(keys.rejected), redis.xlen(keys.health)) == (1, 0)


def test_the_health_stream_keeps_to_retention_and_the_record_stays(config_file, redis, keys):
    path = config_file(retention=3)
    with Client(config=path) as client:
        for entity in ENTITIES:
            client.mute("radar", entity)
        drain(path)
        assert redis.xlen(keys.health) == 3
        assert [one.entity for one in client.health()] == ENTITIES


def test_the_commands_mute_and_show_it(client, path):
    def run(*arguments):
        return cli(*arguments, "-c", path)

    assert run("mute", "radar", "--for", "soon").stderr.startswith("error: for: ")
    assert "did you mean" in run("mute", "rader", "--entity", "x").stderr
    said = run("mute", "radar", "--entity", "track-1", "--for", "1h").stderr
    assert "when a worker" in said and "warning" not in said
    drain(path)
    assert json.loads(run("health", "--json").stdout)[0]["entity"] == "track-1"
    assert "is muted until" in run("health").stdout
    assert "muted for 1 entity" in run("sources").stdout
    assert "muted: radar is muted until" in run("explain", "track-1").stdout
    assert "`dsfusion health`" in run("status").stderr
    watched = run("watch", "--health", "--after", "start", "--count", 1, "--entity", "track-1")
    assert "radar is muted until" in watched.stdout
    run("unmute", "radar")
    drain(path)
    assert decisions(client) == {"bus"}


def test_a_mute_of_a_mistyped_entity_warns_each_time(client, path):
    for _ in range(2):
        done = cli("mute", "radar", "--entity", "Track-1", "-c", path)
        assert done.exit_code == 0 and '"Track-1"; did you mean "track-1"?' in done.stderr
        drain(path)


def test_replay_takes_mutes_between_reports(config_file, tmp_path):
    lines = [{"time": 10} | report for report in reports(["a"])]
    lines += [{"time": 20, "mute": {"source": "radar", "seconds": 5}}]
    lines += [{"time": 30, "mute": True} | reports(["b"])[0]]
    text = "\n".join(map(json.dumps, lines))

    def replay(flag, *fields):
        out = cli("replay", "-", flag, "-c", config_file(), input=text).stdout
        return [tuple(map(json.loads(line).get, fields)) for line in out.splitlines()]

    assert replay("--health", "time", "state") == [(20, "muted"), (25, "ok")]
    assert replay("--changes", "time", "decision")[1:] == [(20, "car"), (25, "bus"), (30, "bus")]

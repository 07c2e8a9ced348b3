"""`dsfusion reload` and SIGHUP."""

import json
import os
import signal
import subprocess
import time

import pytest

from tests.faults.script import contents
from tests.http.conftest import serve, stopping  # noqa: F401
from tests.support import (
    VEHICLE,
    cli,
    drain,
    read_stream,
    send,
    wait_for,
    worker_process,
    worker_thread,
    write_config,
)
from tests.worker.helpers import Scrape, report, status
from workers.admin import reload as reload_command
from workers.client import Client
from workers.config import load_config
from workers.daemon import reloading
from workers.daemon.monitor import monitor
from workers.errors import ConfigError
from workers.local.server import free_port
from workers.storage import link
from workers.storage.in_force import read_stored

DISTRUSTED = VEHICLE + "sources.radar.reliability = 0\n"
NO_BUS = VEHICLE.replace(', "bus"', "")
ROOM = '[frames.room]\nhypotheses = ["on", "off"]\nttl = "1h"\n'


@pytest.fixture
def other_file(tmp_path, redis_url, namespace):
    def write(frames, **redis):
        settings = {"url": redis_url, "namespace": namespace} | redis
        return write_config(tmp_path / "other.toml", frames, **settings)

    return write


@pytest.fixture
def no_wait_for_clients(monkeypatch):
    monkeypatch.setattr(reload_command, "REFRESH_SECONDS", 0)


def test_workers_and_readers_all_follow_a_reload(
    config_file,
    other_file,
    redis,
    namespace,
    keys,
    serve,  # noqa: F811
):
    old = config_file()
    api = serve(old)
    with worker_thread(old) as worker, worker_thread(old) as standby, Client(config=old) as client:
        client.publish(report("a"))
        wait_for(lambda: redis.xlen(keys.changes) and worker.joined and standby.joined)
        assert client.get("a").decision == api.get("/v1/entities/a").json()["decision"] == "car"

        new = other_file(DISTRUSTED + ROOM, retention=50)
        done = cli("reload", "--config", new)
        digest = load_config(new).digest()
        assert done.exit_code == 0 and f"{digest} is in force on 2 workers" in done.stdout
        assert "names no `frame` is rejected" in done.stderr
        assert worker.config == standby.config == load_config(new)

        (listed,) = api.get("/v1/entities?frame=vehicle").json()["entities"]
        answers = [
            listed,
            read_stream(redis, keys.changes)[-1],
            api.get("/v1/entities/a?frame=vehicle").json(),
            json.loads(cli("get", "a", "--frame", "vehicle", "--json", "-c", old).stdout),
        ]
        assert [(one["status"], one["decision"]) for one in answers] == [("unknown", None)] * 4
        assert [(one.reports, one.trust) for one in client.sources()] == [(1, 0)]
        (shard,) = api.get("/v1/status").json()["shards"]
        assert (shard["config_digest"], shard["follows_config"]) == (digest, True)
        assert list(client.status()[0].entities) == ["vehicle", "room"]
        client.publish_many(
            report(number, frame="room", mass={"on": 0.5}) for number in range(1000)
        )
        wait_for(lambda: redis.hlen(keys.states("room")) == 1000)
        assert redis.xlen(keys.results) == 50
        assert cli("forget", "7", "--frame", "room", "-c", old).exit_code == 0
        assert "in force already" in cli("reload", "--config", new).stdout
    assert b"redis://" not in b"".join(redis.hvals(keys.meta))


@pytest.mark.parametrize(
    ("frames", "settings", "message"),
    [
        ("[frames", {}, "is not TOML"),
        (NO_BUS, {}, 'stored evidence names "bus"'),
        (DISTRUSTED, {"wait_replicas": 1}, "too few replicas answer"),
        (DISTRUSTED, {"shards": 2}, "dsfusion reshard --shards 2"),
        (DISTRUSTED, {"namespace": "elsewhere"}, "cannot change the url or the namespace"),
    ],
)
def test_a_bad_config_changes_nothing(
    config_file, other_file, redis, namespace, keys, frames, settings, message, monkeypatch
):
    monkeypatch.setattr(link, "_WAIT_MS", 50)
    send(redis, namespace, report(mass={"bus": 0.5}))
    drain(config_file())
    before = contents(redis, namespace), redis.hgetall(keys.meta)
    done = cli("reload", "--config", other_file(frames, **settings))
    assert (done.exit_code, message in done.stderr) == (2, True), done.stderr
    assert (contents(redis, namespace), redis.hgetall(keys.meta)) == before
    assert redis.keys("elsewhere:*") == []


def test_evidence_that_comes_just_after_the_check_is_noticed(
    config_file, other_file, redis, namespace, keys, monkeypatch
):
    check = reloading.check_shards
    is_followed_by_evidence = iter([True, False, True])

    def check_then_send(client, config):
        yield from check(client, config)
        if next(is_followed_by_evidence):
            send(redis, namespace, report(mass={"bus": 0.5}))
            if redis.exists(keys.config_lock):
                time.sleep(0.3)  # time enough for a shard that is not paused to store it
            else:
                wait_for(lambda: redis.exists(keys.states("vehicle")))

    with worker_thread(config_file()) as worker:
        wait_for(lambda: worker.health().active)
        monkeypatch.setattr(reloading, "check_shards", check_then_send)
        before, new = read_stored(redis, namespace), load_config(other_file(NO_BUS))
        with pytest.raises(ConfigError, match='names "bus"'):
            reloading.reload(redis, new)
        assert read_stored(redis, namespace) == before

        # After the last check the shard is paused, so the new config judges what comes then.
        assert cli("forget", "e", "-c", config_file()).exit_code == 0
        reloading.reload(redis, new)
        wait_for(lambda: redis.xlen(keys.rejected) and not redis.xlen(keys.evidence), 10)


def test_a_reloaded_config_outlives_the_loss_of_redis(config_file, other_file, redis, keys):
    with worker_thread(config_file()) as worker:
        wait_for(lambda: worker.joined)
        reloading.reload(redis, new := load_config(other_file(DISTRUSTED)))
        wait_for(lambda: worker.config == new)
        before = read_stored(redis, keys.namespace)
        redis.delete(keys.meta)
        wait_for(lambda: redis.hget(keys.meta, "follows") == before.config_id)
        assert read_stored(redis, keys.namespace) == before


def test_counters_follow_their_names(config_file, redis, namespace, no_wait_for_clients):
    reordered = ROOM + VEHICLE.replace('"car", ', '"van", "car", ') + "sources.radar = {}\n"
    with worker_thread(config_file()) as worker, monitor(worker, "127.0.0.1", port := free_port()):
        for count, frames in enumerate([VEHICLE, reordered, VEHICLE], 1):
            wait_for(lambda: worker.health().active)
            assert cli("reload", "-c", path := config_file(frames)).exit_code == 0
            assert status(port, "/readyz") == 200
            scrape = Scrape(port)
            assert scrape("decisions_total", decision="car") == count - 1
            assert scrape("config_info", digest=load_config(path).digest()) == 1
            for label in ('frame="room"', 'decision="van"', 'source="radar"'):
                assert (label in scrape.text) == (frames == reordered)
            send(redis, namespace, report(frame="vehicle"))
            wait_for(lambda want=count: Scrape(port)("latency_seconds_count") == want)


@pytest.mark.parametrize("processes", [1, 2])
def test_sighup_reloads_and_a_bad_file_stops_nothing(config_file, redis, namespace, processes):
    def logged(message):
        return next(line for line in worker.stderr if message in line)

    port = free_port()
    arguments = "--processes", processes, "--metrics-port", port
    options = {"stderr": subprocess.PIPE, "text": True, "process_group": 0}
    with worker_process(config_file(shards=2), *arguments, **options) as worker:
        send(redis, namespace, *map(report, range(10)))
        wait_for(lambda: status(port, "/readyz") == 200 and Scrape(port)("results_total") == 10)
        path = config_file(ROOM + DISTRUSTED, shards=2)
        worker.send_signal(signal.SIGHUP)
        logged("reloaded the config file")
        wait_for(lambda: Scrape(port)("results_total", status="unknown") == 10, 20)
        wait_for(lambda: 'frame="room"' in Scrape(port).text, 20)
        digest = load_config(path).digest()

        config_file(ROOM, shards=2)
        worker.send_signal(signal.SIGHUP)
        assert "frames.vehicle: missing" in logged("was not reloaded")
        config_file(VEHICLE, shards=2, url="redis://:hunter2@127.0.0.1:1")
        os.killpg(worker.pid, signal.SIGHUP)
        line = logged("was not reloaded")
        assert "redis.url" in line and "hunter2" not in line
        send(redis, namespace, report(frame="room", mass={"on": 0.5}))
        wait_for(lambda: Scrape(port)("results_total") == 21, 20)
        assert Scrape(port)("config_info", digest=digest) == 1
        assert Scrape(port)("restarts_total") == 0
    assert worker.returncode == 0

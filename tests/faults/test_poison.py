"""An entry or a timer that crashes the engine. None is known, so these tests plant the fault."""

import json
import os
import signal
from multiprocessing import get_context

import pytest
from redis import ConnectionError

from fusion.engine.core import Engine
from fusion.errors import InputError
from tests.faults.script import drain_without_timers
from tests.support import VEHICLE, cli, drain, read_stream, send
from tests.worker.helpers import rejects, report
from workers.client import Client
from workers.config import load_config
from workers.daemon.worker import Worker
from workers.pipeline.core import Pipeline
from workers.shard.poison import MAX_DEATHS
from workers.storage.store import Store
from workers.wire import REASONS

NAMES = [f"e{number}" for number in range(30)]
REPORTS = [*map(report, NAMES[:20]), report("toxic"), *map(report, NAMES[20:])]


def planted(crash, apply=Pipeline.apply):
    def apply_or_crash(self, batch, *arguments):
        output = apply(self, batch, *arguments)
        if any(b"toxic" in data for data in batch.entries.data):
            crash()
        return output

    return apply_or_crash


def assert_only_it_was_rejected(redis, keys):
    (reject,) = rejects(redis, keys)
    assert (reject["reason"], b"toxic" in reject["data"]) == ("poison", True)
    assert [result["entity"] for result in read_stream(redis, keys.results)] == NAMES


@pytest.mark.parametrize("batch_size", [1, 7, 500])
@pytest.mark.parametrize("stage", ["decoding", "fusing"])
def test_one_that_raises_is_rejected_alone(
    configure, redis, namespace, keys, monkeypatch, stage, batch_size
):
    read = Pipeline.read

    def read_or_crash(self, entries):
        return 1 / 0 if any(b"toxic" in data for data in entries.data) else read(self, entries)

    if stage == "decoding":
        monkeypatch.setattr(Pipeline, "read", read_or_crash)
    else:
        monkeypatch.setattr(Pipeline, "apply", planted(lambda: 1 / 0))
    send(redis, namespace, *REPORTS)
    drain(configure(batch_size=batch_size))
    assert_only_it_was_rejected(redis, keys)
    assert "ZeroDivisionError" in rejects(redis, keys)[0]["detail"]


def drain_or_die(path):
    Pipeline.apply = planted(lambda: os.kill(os.getpid(), signal.SIGKILL))
    drain(load_config(path))


def exit_codes_until_drained(target, path, redis, keys):
    exit_codes = []
    context = get_context("forkserver")
    context.set_forkserver_preload(["workers.daemon.worker", "tests.faults.test_poison"])
    while 0 not in exit_codes and len(exit_codes) < 10:
        process = context.Process(target=target, args=[path])
        process.start()
        process.join()
        exit_codes.append(process.exitcode)
        redis.delete(keys.lease, keys.heartbeats)  # rather than wait for them to expire
    return exit_codes


def test_one_that_kills_the_process_is_rejected_and_can_be_sent_again(
    config_file, redis, namespace, keys
):
    path = config_file()
    send(redis, namespace, *REPORTS)
    exit_codes = exit_codes_until_drained(drain_or_die, path, redis, keys)
    assert exit_codes == [-signal.SIGKILL] * (1 + MAX_DEATHS) + [0]
    assert_only_it_was_rejected(redis, keys)

    assert cli("rejected", "--redrive", "--config", path).exit_code == 0
    drain(path)
    assert read_stream(redis, keys.results)[-1]["entity"] == "toxic"


def test_lost_replies_do_not_count_as_deaths(configure, redis, namespace, keys, monkeypatch):
    failures, begin_attempt = [ConnectionError] * (2 * MAX_DEATHS), Store.begin_attempt

    def lose_the_reply(store):
        deaths = begin_attempt(store)
        if failures:
            raise failures.pop()
        return deaths

    monkeypatch.setattr(Store, "begin_attempt", lose_the_reply)
    monkeypatch.setattr(Pipeline, "apply", planted(lambda: 1 / 0))
    send(redis, namespace, *REPORTS)
    drain(configure())
    assert not failures
    assert_only_it_was_rejected(redis, keys)


BRIEF_AND_LASTING = """
[frames.vehicle]
hypotheses = ["car", "bus"]
ttl = "never"
sources.radar.ttl = 1
"""


def planted_in_timers(crash, wake=Engine.wake):
    def wake_or_crash(self, entities, states, now_us, *more):
        if now_us and "toxic" in entities:
            crash()
        return wake(self, entities, states, now_us, *more)

    return wake_or_crash


def send_long_ago(redis, keys):
    for one in [report("toxic", "lidar"), *REPORTS]:
        redis.xadd(keys.evidence, {"data": json.dumps(one)}, id="1000-*")


def expired(redis, keys):
    return sorted(one["entity"] for one in read_stream(redis, keys.results) if not one["cause"])


def assert_only_its_timer_was_rejected(redis, keys, reason):
    (reject,) = rejects(redis, keys)
    assert (reject["reason"], json.loads(reject["data"])["entity"]) == (reason, "toxic")
    assert expired(redis, keys) == sorted(NAMES)


def test_an_entity_whose_timer_raises_is_set_aside_until_it_is_resumed(
    config_file, redis, namespace, keys, monkeypatch, caplog
):
    path = config_file(BRIEF_AND_LASTING)
    send_long_ago(redis, keys)
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "wake", planted_in_timers(lambda: 1 / 0))
        worker = Worker(load_config(path), drain=True)
        worker.run()
        assert_only_its_timer_was_rejected(redis, keys, "poison")
        assert worker.tallies.of(worker.config)[0].record["rejects"][REASONS.index("poison")] == 1
        assert "set an entity aside" in caplog.text
        send(redis, namespace, report("toxic", "sonar"))
        drain(path)
    assert "dsfusion resume" in rejects(redis, keys)[1]["detail"]
    with Client(config=load_config(path)) as client, pytest.raises(InputError, match="set aside"):
        client.get("toxic")

    assert [cli("resume", "toxic", "--config", path).exit_code for _ in range(2)] == [0, 1]
    drain(path)
    assert "toxic" in expired(redis, keys)
    assert cli("rejected", "--redrive", "--config", path).exit_code == 0
    drain(path)
    assert read_stream(redis, keys.results)[-1]["sources"] == 2
    assert redis.xlen(keys.rejected) == 1


def wake_or_die(path):
    Engine.wake = planted_in_timers(lambda: os.kill(os.getpid(), signal.SIGKILL))
    drain(load_config(path))


def test_an_entity_whose_timer_kills_the_process_is_set_aside(config_file, redis, keys):
    send_long_ago(redis, keys)
    exit_codes = exit_codes_until_drained(wake_or_die, config_file(BRIEF_AND_LASTING), redis, keys)
    assert exit_codes == [-signal.SIGKILL] * (1 + MAX_DEATHS) + [0]
    assert_only_its_timer_was_rejected(redis, keys, "poison")


def test_a_timer_on_a_damaged_state_is_reported(config_file, redis, keys, monkeypatch, caplog):
    path = config_file(BRIEF_AND_LASTING)
    send_long_ago(redis, keys)
    drain_without_timers(redis, load_config(path), monkeypatch)
    damaged = redis.hget(keys.states("vehicle"), "toxic")[:-1]
    redis.hset(keys.states("vehicle"), "toxic", damaged)
    drain(path)
    assert_only_its_timer_was_rejected(redis, keys, "damaged_state")
    assert "stored state is damaged" in caplog.text
    assert redis.hget(keys.states("vehicle"), "toxic") == damaged


def test_an_entity_that_crashes_under_a_new_config_is_set_aside(
    config_file, redis, namespace, keys, monkeypatch
):
    def rejudge_or_crash(self, states, *more, rejudge=Engine.rejudge):
        return 1 / 0 if "toxic" in states else rejudge(self, states, *more)

    send(redis, namespace, *REPORTS)
    drain(config_file())
    path = config_file(
        VEHICLE.replace('"car", "truck"', '"truck", "car"') + "sources.radar.reliability = 0"
    )
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "rejudge", rejudge_or_crash)
        drain(path)
    assert_only_its_timer_was_rejected(redis, keys, "poison")
    assert cli("resume", "toxic", "--config", path).exit_code == 0
    drain(path)
    assert expired(redis, keys) == sorted([*NAMES, "toxic"])

"""A config that changes while state is in place."""

import json
import time

import pytest

from tests.faults.script import TIMELESS, Script, contents, drain_without_timers, lessons
from tests.oracle.compare import assert_same
from tests.oracle.stream import fold
from tests.support import drain, read_stream, send, wait_for, worker_thread
from tests.worker.helpers import Scrape, report
from workers.admin.forget import forget_entity
from workers.client import Client
from workers.daemon.monitor import monitor
from workers.daemon.reloading import reload
from workers.errors import ConfigError
from workers.local.server import free_port
from workers.shard import migration

THREE = ["car", "truck", "bus"]


def vehicle(hypotheses=THREE, ttl="1h", **more):
    return {"vehicle": {"hypotheses": hypotheses, "ttl": ttl, **more}}


def get(config, entity="e"):
    with Client(config=config) as client:
        return client.get(entity)


def test_reordering_hypotheses_and_sources_changes_no_result(configure, redis):
    frame = TIMELESS["vehicle"]
    script = Script(redis, configure(TIMELESS))
    for order, sources in [
        (THREE, frame["sources"]),
        (THREE[::-1], frame["sources"]),
        (["truck", "bus", "car"], {"new": {}} | dict(reversed(frame["sources"].items()))),
        (THREE, frame["sources"]),
    ]:
        script.send(150)
        drain(configure({"vehicle": frame | {"hypotheses": order, "sources": sources}}))
    script.check()


@pytest.mark.parametrize("keep", [1, "all"])
@pytest.mark.parametrize(
    ("old", "new"),
    [(THREE, ["van", *THREE]), (THREE, ["truck", "car"]), (THREE, [*map(str, range(61)), *THREE])],
)
def test_after_adding_or_removing_it_is_as_if_the_frame_had_always_been_so(
    configure, redis, namespace, keys, old, new, keep
):
    masses = [
        {"car|truck": 0.3, "car": 0.5, "*": 0.2},
        {"car|truck": 0.4, "*": 0.6},
        {"truck": 0.6},
    ]
    reports = [report(source=f"s{at}", mass=mass) for at, mass in enumerate(masses)]
    before, after = (vehicle(one, "never", sources={"*": {"keep": keep}}) for one in (old, new))
    ids = send(redis, namespace, *reports[:2])
    drain(configure(before))
    reload(redis, configure(after))
    not_yet_adapted = get(configure(before))
    ids += send(redis, namespace, reports[2])
    entries = [
        (entry, int(entry.split("-")[0]) * 1000, json.dumps(one).encode())
        for entry, one in zip(ids, reports, strict=True)
    ]
    drain(configure(after))
    expected = fold(after, entries).results["vehicle", "e"]
    assert_same(read_stream(redis, keys.results)[-1:], {("vehicle", "e"): expected[-1:]})
    assert not_yet_adapted.probability == pytest.approx(expected[1]["probability"], abs=1e-6)


def test_removing_a_hypothesis_that_evidence_names_is_refused(configure, redis, namespace):
    send(redis, namespace, report("fine"), report("e", mass={"truck|bus": 0.5}))
    drain(old := configure(vehicle()))
    before, new = contents(redis, namespace), configure(vehicle(["car", "truck"]))
    with pytest.raises(ConfigError, match=r'entity "e", stored evidence names "bus".*forget'):
        drain(new)
    assert contents(redis, namespace) == before
    assert get(old).belief == {"car": 0, "truck": 0, "bus": 0}

    assert forget_entity(redis, new.redis, "vehicle", new.frames["vehicle"], "e")
    drain(new)
    assert get(new, "fine").probability == {"car": 0.9, "truck": 0.1}


@pytest.mark.parametrize("ttl", ["1h", "never"])
def test_a_shortened_ttl_expires_what_is_stored(configure, redis, namespace, keys, ttl):
    send(redis, namespace, report(time=(then := round(time.time() - 30))))
    drain(configure(vehicle(ttl=ttl)))
    with worker_thread(configure(vehicle(ttl=10))):
        wait_for(lambda: not redis.exists(keys.states("vehicle")))
    first, last = read_stream(redis, keys.results)
    assert (last["status"], last["cause"]) == ("unknown", None)
    assert then + 10 < first["time"] == last["time"]  # time never goes back


def test_a_lengthened_ttl_outlives_the_old_timer(configure, redis, namespace, keys, monkeypatch):
    send(redis, namespace, report())
    drain_without_timers(redis, configure(vehicle(ttl=0.2)), monkeypatch)
    due_ms = redis.zrange(keys.timers("vehicle"), 0, 0, withscores=True)[0][1]
    with worker_thread(config := configure(vehicle(ttl="1h"))):
        wait_for(lambda: not redis.zcount(keys.timers("vehicle"), 0, due_ms))
    assert get(config).decision == "car"
    assert redis.xlen(keys.results) == redis.zcard(keys.timers("vehicle")) == 1


@pytest.mark.parametrize(
    ("old", "new", "doubt"),
    [(3, 1, 0.5), (1, 3, 0.25), (3, "all", 0.5**4), ("all", 2, 0.5**4), ("all", 1, 0.5)],
)
def test_a_change_of_keep(configure, redis, namespace, old, new, doubt):
    for keep, count in [(old, 3), (new, 1)]:
        send(redis, namespace, *[report(mass={"car": 0.5})] * count)
        drain(config := configure(vehicle(sources={"radar": {"keep": keep}})))
    assert get(config).belief["car"] == 1 - doubt


def test_what_was_learned_follows_its_hypotheses(configure, redis, namespace):
    send(redis, namespace, *lessons(), report("e", "liar", mass={"bus": 0.7}))
    drain(config := configure(vehicle(learn=True)))
    learned = get(config)
    assert learned.decision == "car"
    drain(config := configure(vehicle(THREE[::-1], learn=True)))
    assert get(config).probability == pytest.approx(learned.probability)
    send(redis, namespace, report("new", "liar", mass={"bus": 0.7}))
    drain(config := configure(vehicle(["van", *THREE], learn=True)))
    assert get(config).decision == get(config, "new").decision == "car"
    drain(config := configure(vehicle()))
    assert get(config).belief == {"car": 0, "truck": 0, "bus": 0.7}


def test_an_adaptation_that_was_interrupted_is_finished_by_any_config(
    configure, redis, namespace, keys, monkeypatch
):
    with Client(config=configure()) as client:
        client.publish_many(report(number) for number in range(2500))
    drain(configure())
    sweep = migration._sweep
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(migration, "_sweep", lambda *given: (1 / 0 for _ in sweep(*given)))
        drain(configure(vehicle(THREE[::-1])))
    assert len({state[:5] for state in redis.hvals(keys.states("vehicle"))}) == 2
    redis.delete(keys.results)
    with Client(config=configure()) as client:
        client.publish_many(report(number, "camera") for number in range(2500))
    drain(configure(vehicle(["van", "bus", "car", "truck"])))
    assert [one["belief"]["car"] for one in read_stream(redis, keys.results)] == [0.96] * 2500


def test_a_dropped_frame_rejects_its_reports_and_keeps_its_state(configure, redis, namespace, keys):
    both = vehicle() | {"old": vehicle()["vehicle"]}
    for frames, source in [(both, "a"), (vehicle(), "b"), (both, "c")]:
        send(redis, namespace, report(frame="old", source=source))
        drain(configure(frames))
    assert [one["sources"] for one in read_stream(redis, keys.results)] == [1, 2]
    assert redis.xrange(keys.rejected)[0][1][b"reason"] == b"unknown_frame"


def test_workers_with_different_configs_show_in_a_metric(configure):
    digests = set()
    for config in (configure(), configure(batch_size=9), configure(vehicle(ttl="2h"))):
        with worker_thread(config) as worker, monitor(worker, "127.0.0.1", port := free_port()):
            samples = Scrape(port).samples
        digests |= {one.labels["digest"] for one in samples if one.name == "dsfusion_config_info"}
    assert len(digests) == 2

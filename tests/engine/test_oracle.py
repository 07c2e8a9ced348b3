"""The oracle gives the worked cases, the comparison is strict, and the traffic uses everything."""

import json
from collections import defaultdict
from functools import cache

import pytest

from fusion import Result
from fusion.settings import models
from tests.cases import each_case
from tests.chaos import traffic as chaos
from tests.oracle import sensors
from tests.oracle.compare import assert_same
from tests.oracle.masses import Rejected
from tests.oracle.reports import read, settings_of
from tests.oracle.stream import fold
from tests.oracle.traffic import FRAMES, START_MS, traffic


@cache
def random_results():
    expected = fold(FRAMES, traffic(seed=0, count=600))
    return expected, [result for results in expected.results.values() for result in results]


@each_case
def test_the_oracle_gives_each_worked_case(case):
    reports = [{"entity": "e", "source": source, "mass": mass} for source, mass in case.reports]
    entries = [(None, 0, json.dumps(report).encode()) for report in reports]
    expected = fold({"f": {"hypotheses": case.hypotheses, "ttl": "never"}}, entries)
    case.check(expected.results["f", "e"][-1])


def test_random_traffic_reaches_every_outcome_status_and_rule():
    expected, results = random_results()
    assert set(expected.outcomes) == {"applied", "superseded", "duplicate", "rejected"}
    assert {result["status"] for result in results} == {"unknown", "ok", "contested", "conflict"}
    assert {result["rule"] for result in results} == {"dempster", "discounted", "abstain"}
    assert any(result["cause"] is None and result["suspect"] for result in results)


def test_the_oracle_knows_every_field_of_a_result():
    """It is exact, so what it knows of `approximate` is that no result has it."""
    given = {field for result in random_results()[1] for field in result}
    assert given | {"approximate"} == set(Result.__struct_fields__)


def test_the_oracle_knows_every_kind_of_model():
    assert set(sensors.KINDS) == set(models.KINDS)


RESULT = {"frame": "f", "entity": "e", "cause": None, "belief": {"a": 0.5}, "mass": {"a": 0.5}}


@pytest.mark.parametrize(
    ("published", "message"),
    [
        (RESULT | {"novelty": 1}, "does not expect.*novelty"),
        (RESULT | {"approximate": True}, "does not expect.*approximate"),
        ({name: RESULT[name] for name in RESULT if name != "mass"}, "lacks.*mass"),
        ({name: RESULT[name] for name in RESULT if name != "cause"}, "lacks.*cause"),
        (RESULT | {"belief": {"a": 0.5, "b": 0.0}}, "want"),
        (RESULT | {"belief": {"a": 0.500002}}, "want"),
        (RESULT | {"mass": {"a": 0.5, "b": 0.0}}, "want"),
        (RESULT | {"mass": {}}, "want"),
    ],
)
def test_the_comparison_fails_on_any_difference(published, message):
    expected = {("f", "e"): [RESULT]}
    assert_same([RESULT | {"cause": 7}], expected, ignore={"cause"})
    with pytest.raises(AssertionError, match=message):
        assert_same([published], expected, ignore={"cause"})


def chaos_entries():
    """A few seconds of a chaos run. To save time, they leave out most entities of `lane`."""
    source = chaos.Traffic(seed=0, shards=2)
    for serial in range(30_000):
        arrival_us = START_MS * 1000 + serial * 200
        _, report = source.report(serial, arrival_us / 1e6)
        if report["frame"] == "photo" or (report["frame"] == "lane" and report["entity"][-1] < "3"):
            yield serial, arrival_us, json.dumps(report).encode()


@cache
def entries_of(origin, frame):
    """(The frame's table, the entries about it) in the "random" or the "chaos" traffic."""
    if origin == "chaos":
        frames, entries = chaos.FRAMES, chaos_entries()
    else:
        frames, entries = FRAMES, traffic(seed=11, count=8000)
    return frames[frame], [entry for entry in entries if b'"%b"' % frame.encode() in entry[2]]


@cache
def results_of(origin, frame, without=None):
    table, entries = entries_of(origin, frame)
    return fold({frame: remove(table, without)}, entries[:200]).results


def remove(table, setting):
    """A table without a setting, at any depth."""
    if not isinstance(table, dict):
        return table
    return {key: remove(value, setting) for key, value in table.items() if key != setting}


def assert_differ(results, others):
    with pytest.raises(AssertionError, match="want"):
        assert_same([result for own in results.values() for result in own], others)


each_traffic = pytest.mark.parametrize("origin", ["random", "chaos"])


@each_traffic
@pytest.mark.parametrize(
    ("frame", "setting"),
    [
        ("lane", "stuck_after"),
        ("lane", "group"),
        ("lane", "hysteresis"),
        ("lane", "certainty"),
        ("photo", "learn"),
        ("photo", "group"),
    ],
)
def test_results_of_the_traffic_depend_on(origin, frame, setting):
    assert_differ(results_of(origin, frame), results_of(origin, frame, without=setting))


@each_traffic
def test_what_is_learned_depends_on_which_entities_share_a_shard(origin):
    table, entries = entries_of(origin, "photo")
    apart = fold({"photo": table}, entries[:200], shard_of=lambda entity: entity)
    assert_differ(results_of(origin, "photo"), apart.results)


@each_traffic
def test_each_kind_of_model_gets_readings_withdrawals_and_bad_values(origin):
    table, entries = entries_of(origin, "lane")
    seen = defaultdict(set)
    for _, _, data in entries:
        report = json.loads(data)
        model = settings_of(str(report.get("source")), table).model
        if model and report.get("value") is not None:
            # With no other field, only the value can be at fault.
            bare = {"entity": "e", "source": report["source"], "value": report["value"]}
            try:
                mass = read(json.dumps(bare).encode(), 0, {"lane": table}).mass
                seen[model["kind"]].add("reading" if mass else "withdrawal")
            except Rejected:
                seen[model["kind"]].add("bad")
    assert seen == {kind: {"reading", "withdrawal", "bad"} for kind in sensors.KINDS}

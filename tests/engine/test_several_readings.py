"""A report with `values`: all its readings are stored, and then there is one result."""

import json
from itertools import product

import numpy as np
import pytest

from fusion import FrameSettings, InputError, Report, Tracker
from fusion.engine.core import Engine
from fusion.engine.intake import Intake
from fusion.engine.memory_store import MemoryStore
from fusion.limits import APPLIED, DUPLICATE, MAX_READINGS, TO_RESULTS
from workers.config import parse_config
from workers.pipeline.budget import Budget
from workers.pipeline.core import Pipeline
from workers.pipeline.entries import Entries
from workers.pipeline.replay import replay

LEVEL = {"kind": "sigmoid", "threshold": 5, "scale": 2, "above": "busy", "below": "idle"}
SWITCH = {"kind": "states", "states": {"on": {"busy": 0.9}, "off": {"idle": 0.9}}}
ROOM = {
    "hypotheses": ["busy", "idle"],
    "ttl": 100,
    "sources": {
        "pir": {"model": SWITCH},
        "lux*": {"model": LEVEL},
        "quick": {"model": LEVEL, "ttl": 2},
        "fading*": {"model": LEVEL, "half_life": 8},
        "vote*": {"model": LEVEL, "keep": "all", "reliability": 0.01},
    },
}
CONFIG = parse_config({"frames": {"room": ROOM}})
SETTINGS = FrameSettings(**ROOM)


def hall(time=100, **values):
    return Report(entity="hall", time=time, values=values)


def step(engine, reports, states, is_enough=None):
    arrivals_us = np.array([round(report.time * 1e6) for report in reports])
    return engine.step(engine.read(reports), states, arrivals_us, b"1\n" * len(reports), is_enough)


def entries(*reports):
    data = [one if isinstance(one, bytes) else json.dumps(one).encode() for one in reports]
    return Entries.from_stream([[b"100000-%d" % at, [b"data", one]] for at, one in enumerate(data)])


def apply(*reports, budget=None):
    pipeline = Pipeline(CONFIG, None)
    return pipeline.apply(pipeline.read(entries(*reports)), {"room": {}}, budget)


@pytest.mark.parametrize(
    "values",
    [
        {"pir": False, "lux1": 9, "lux2": "8.5"},
        {"lux1": 1, "lux2": 9.5, "lux3": True},
        {"lux1": 1e308, "lux2": 1e308, "lux3": np.float32(2)},
        {f"{kind}{number}": number % 11 for number in range(150) for kind in ("fading", "vote")},
    ],
)
def test_the_one_result_is_the_last_of_the_readings_sent_one_by_one(values):
    together, apart = Tracker(SETTINGS), Tracker(SETTINGS)
    for time in (100, 100.5):
        (result,) = together.push([hall(time, **values)])
        singles = [Report(entity="hall", time=time, source=s, value=v) for s, v in values.items()]
        last = apart.push(singles)[-1]
        assert (result.sources, result.belief) == (len(values), last.belief)
    assert together.explain("hall").parts == apart.explain("hall").parts
    assert {one.source: one.reports for one in together.sources()} == dict.fromkeys(values, 2)


def test_a_text_that_came_before_is_read_as_it_was_the_first_time():
    choices = ["on", "OFF", "8.5", "unknown", "nonsense", 1, 2.5, True, None, [1], 10**400]
    engine = Engine("room", SETTINGS)
    for pir, lux in 2 * list(product(choices, repeat=2)):
        reports = [hall(pir=pir, lux1=lux)]
        known, new = engine.read(reports), Intake(SETTINGS).read(reports)
        assert (known.evidence, known.source_lists) == (new.evidence, new.source_lists)
        assert str(known.reading_errors) == str(new.reading_errors)


def test_null_withdraws_that_source_alone():
    _, result = Tracker(SETTINGS).push([hall(pir=True, lux=0), hall(101, pir=None)])
    assert (result.sources, result.decision) == (1, "idle")


def test_each_reading_is_compared_with_the_others_of_its_report():
    tracker = Tracker(SETTINGS)
    tracker.push([hall(lux1=4, lux2=9, lux3=9)])
    (result,) = Tracker(SETTINGS).push([hall(lux1=4)])
    conflict = 1 - min(result.plausibility.values()) / max(result.plausibility.values())
    dissents = [source.dissent for source in tracker.sources()]
    assert dissents == pytest.approx([conflict, 0, 0], abs=0.004)


def test_the_tracker_warns_of_an_unusable_reading_and_counts_the_others():
    tracker = Tracker(SETTINGS)
    with pytest.warns(UserWarning, match=r'values\["lux"\]: "dark" does not suit'):
        _, result = tracker.push([hall(pir=False), hall(lux="dark", pir=True, battery=90)])
    assert (result.sources, result.decision) == (1, "busy")
    assert [(index, error.sources, error.reason) for index, error in tracker.rejected] == [
        (1, ["lux"], "bad_value"),
        (1, ["battery"], "no_model"),
    ]
    with pytest.raises(InputError, match=r'"lux".*"battery"'):
        tracker.push([hall(lux="dark", battery=90)])


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"values": {}}, "bad_evidence"),
        ({"values": [1, 2]}, "bad_evidence"),
        ({"values": {"lux": 1}, "source": "lux", "value": 1}, "bad_evidence"),
        ({"values": {"lux": 1}, "mass": {"busy": 1}}, "bad_evidence"),
        ({"values": None}, "bad_source"),
        ({"values": {f"lux{number}": 1 for number in range(MAX_READINGS + 1)}}, "too_large"),
        ({"values": {"lux": 1, "pir": 1}, "entity": ""}, "bad_entity"),
        ({"values": {"lux": 1, "pir": 1}, "time": 4000}, "future"),
        ({"values": {"lux": 1, "pir": 1}, "time": 0}, "expired"),
    ],
)
def test_a_report_that_is_wrong_as_a_whole_is_rejected_once(fields, reason):
    report = {"entity": "hall"} | fields
    output = apply(report)
    assert [(one.reason, json.loads(one.data)) for one in output.rejects] == [(reason, report)]
    assert not output.steps["room"].states


def test_beside_a_source_a_field_values_that_is_no_object_is_ignored():
    output = apply({"entity": "hall", "source": "lux", "value": 1, "values": [1, 2]})
    assert (len(output.results.rows), output.rejects) == (1, [])


def test_a_reject_holds_only_its_own_reading():
    shared = b'{"entity":"hall","time":97,"id":7,"values":{%b}}'
    bad = [b'"lux1":1e999', b'"":1', b'"pir":[{}]', b'"quick":1']
    output = apply((shared % b",".join([*bad, b'"lux2":9']))[:-1] + b',"ignored\xff":1}')
    assert [reject.data for reject in output.rejects] == [shared % reading for reading in bad]
    reasons = [reject.reason for reject in output.rejects]
    assert reasons == ["bad_value", "bad_source", "bad_value", "expired"]
    assert output.rejects[3].detail.startswith('values["quick"]: time: 97.0 is 3.000 s before')
    (result,) = map(json.loads, output.results.lines(TO_RESULTS))
    assert (result["sources"], result["decision"]) == (1, "busy")


def test_very_many_bad_readings_give_few_rejects_and_lose_none():
    values = {f"other{number}": number for number in range(1000)}
    rejects = apply({"entity": "hall", "values": values | {"lux": 1}}).rejects
    assert len(rejects) == 16
    assert "likewise 984 more" in rejects[-1].detail
    assert {k: v for one in rejects for k, v in json.loads(one.data)["values"].items()} == values


def test_a_commit_takes_a_bounded_number_of_rejected_readings():
    report = {"entity": "hall", "values": dict.fromkeys("abcdefghijklmnop", 1)}
    output = apply(*[report] * 400, budget=Budget())
    assert len(output.rejects) == 16 * output.consumed < 4200


def test_of_a_resend_only_what_is_new_counts():
    engine = Engine("room", SETTINGS)
    first = hall(vote1=9, lux=9)
    done = step(engine, [first, first, hall(vote1=9, vote2=9, lux=9)], {})
    assert done.outcomes.tolist() == [APPLIED] * 2 + [DUPLICATE] * 3 + [APPLIED, DUPLICATE]
    assert done.results.rows["event"].tolist() == [0, 2]


def test_a_report_waits_between_two_readings_for_pages_of_receipts():
    engine = Engine("room", SETTINGS)
    store = MemoryStore(engine)
    store.keep(step(engine, [hall(100 + turn / 100, vote=9) for turn in range(300)], store.states))
    assert store.pages
    done = step(engine, [hall(100, lux1=9, vote=9, lux2=9)], store.states)
    assert done.outcomes.tolist() == [APPLIED, DUPLICATE, APPLIED]
    assert [json.loads(result)["sources"] for result in done.results.lines(TO_RESULTS)] == [3]


def test_a_damaged_state_rejects_all_the_readings_together():
    done = step(Engine("room", SETTINGS), [hall(lux=9, pir=True)], {"hall": b"\x02damaged"})
    (error,) = done.reading_errors[0]
    assert (error.reason, error.sources, done.states) == ("damaged_state", ["lux", "pir"], {})


def test_a_step_that_ends_early_never_splits_a_report():
    values = {f"fading{number}": number % 11 for number in range(600)}
    reports = [hall(100 + 3 * turn, bad=1, **values) for turn in range(3)]
    # Among many other sources, each of those is enough work for a step to stop.
    crowd = [hall(99, **{f"lux{turn}-{at}": at % 11 for at in range(1000)}) for turn in range(2)]
    engine, other = Engine("room", SETTINGS), Engine("room", SETTINGS)
    whole = step(other, reports, step(other, crowd, {}).states)
    states, results = step(engine, crowd, {}).states, []
    while reports:
        part = step(engine, reports, states, is_enough=lambda _: True)
        assert len(part.events) == len(part.reading_errors) == len(part.outcomes) / 601 <= 1
        states |= part.states
        results += part.results.lines(TO_RESULTS)
        del reports[: len(part.events)]
    assert results == whole.results.lines(TO_RESULTS)


def test_in_a_replay_a_report_with_a_bad_reading_still_moves_the_clock():
    reports = [
        {"entity": "a", "time": 1, "values": {"quick": 1}},
        {"entity": "b", "time": 50, "values": {"lux": 1, "pir": "?"}},
    ]
    lines = [(number, json.dumps(report).encode()) for number, report in enumerate(reports, 1)]
    (batch,) = replay(CONFIG, lines)
    assert [json.loads(result)["time"] for result in batch.results] == [1, 3, 50]

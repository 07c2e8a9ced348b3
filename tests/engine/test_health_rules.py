"""Who is named, who is left out, and above all who is not."""

import random

import numpy as np
import pytest
from pydantic import ValidationError

from fusion import FrameSettings, Report, Tracker
from fusion.engine.adapter import Adapter
from fusion.engine.core import Engine
from fusion.fitting.frame_settings import amend
from fusion.fitting.health import health_limits
from fusion.fitting.samples import Samples
from fusion.fitting.timing import source_timings

SWITCH = {"kind": "states", "states": {"on": {"busy": 0.9}, "off": {"idle": 0.7}}}
METER = {"kind": "sigmoid", "threshold": 5, "scale": 1, "above": "busy"}
HOUR = 3600


def settings(sources=None, **frame):
    sources = {name: {"model": SWITCH} | own for name, own in (sources or {"*": {}}).items()}
    return FrameSettings(**{"hypotheses": ["busy", "idle"], "ttl": "1d"} | frame, sources=sources)


def send(tracker, rows, start=0, seconds=60, entity=lambda number: "hall"):
    """Push a report for each row of readings, and return the (source, state) of each event."""
    reports = (
        Report(entity=entity(number), time=start + number * seconds, values=row)
        for number, row in enumerate(rows)
    )
    tracker.push(list(reports))
    return [(event.source, event.state) for event in tracker.health_events()]


def day(count, names="abc"):
    return [dict.fromkeys(names, number // 10 % 2 == 0) for number in range(count)]


def left_out(tracker, entity="hall"):
    return {(part.source, part.left_out) for part in tracker.explain(entity).parts if part.left_out}


def track(number):
    return f"track-{number}"


@pytest.mark.parametrize("mode", ["exclude", "report"])
def test_a_stuck_source_is_named_once_and_is_back_with_its_first_new_reading(mode):
    tracker = Tracker(settings(health=mode))
    assert send(tracker, [row | {"a": False} for row in day(200)]) == [("a", "stuck")]
    assert tracker.health()[0].detail == (
        'has read "off" for 63 min, while b and c changed and opposed it 4 times or more'
    )
    assert left_out(tracker) == ({("a", "stuck")} if mode == "exclude" else set())
    assert send(tracker, [{"a": True}], start=200 * 60) == [("a", "ok")]
    assert tracker.get("hall").sources == 3


def test_nobody_is_named_with_health_off_or_by_one_witness_or_by_a_group():
    rows = [row | {"a": False} for row in day(2000)]
    assert not send(Tracker(settings(health="off")), rows)
    assert not send(Tracker(settings()), [{"a": row["a"], "b": row["b"]} for row in rows])
    assert not send(Tracker(settings({"a": {}, "*": {"group": "twins"}})), rows)


def test_a_source_that_is_always_right_is_not_stuck_beside_two_that_flicker():
    rng = random.Random(0)
    rows = [{"a": False, "b": rng.random() < 0.2, "c": rng.random() < 0.2} for _ in range(3000)]
    assert not send(Tracker(settings()), rows)


@pytest.mark.parametrize(("claim", "periods"), [(0.9, 4), (0.3, 4), (0.2, 8), (0.1, None)])
def test_the_less_a_reading_claims_the_longer_it_may_be_opposed(claim, periods):
    door = {"kind": "states", "states": {"on": {"busy": 0.9}, "off": {"idle": claim}}}
    tracker = Tracker(settings({"a": {"model": door}, "*": {}}))
    tracker.push(
        [
            Report(entity="hall", time=60 * number, values=row | {"a": False})
            for number, row in enumerate(day(2000))
        ]
    )
    found = [(event.state, event.time // (20 * 60) + 1) for event in tracker.health_events()]
    assert found == ([("stuck", periods)] if periods else [])


def test_a_meter_that_is_frozen_near_its_threshold_is_stuck():
    tracker = Tracker(settings({"a": {"model": METER | {"certainty": 0.5}}, "*": {}}))
    assert send(tracker, [row | {"a": 4.7} for row in day(80)]) == [("a", "stuck")]


def test_an_alarm_that_one_source_raises_stands_for_a_day():
    smoke = {"kind": "states", "states": {"on": {"busy": 0.99}, "off": {"idle": 0.1}}}
    tracker = Tracker(settings({"a": {"model": smoke}, "*": {"reliability": 0.7}}))
    rows = [{"a": hour >= 2000, "b": False, "c": False} for hour in range(2024)]
    assert not send(tracker, rows, seconds=HOUR)
    assert tracker.get("hall").decision == "busy"


def test_a_liar_is_left_out_and_its_witnesses_are_not():
    tracker = Tracker(settings())
    rows = [row | {"a": not row["a"]} for row in day(300)]
    assert send(tracker, rows, seconds=600) == [("a", "dissenting")]
    assert send(tracker, day(20), start=300 * 600, seconds=600) == [("a", "ok")]


def test_only_a_regular_source_is_silent_and_only_while_the_others_go_on():
    rng = random.Random(0)
    tracker = Tracker(settings())
    rows = [{"b": True, "c": True} for _ in range(600)]
    for count, number in enumerate(sorted(rng.sample(range(200), 40))):
        rows[number]["door"] = count % 2 == 1
    assert not send(tracker, rows)
    assert not send(tracker, [{"b": True}, {"c": True}] * 3, start=20 * HOUR, seconds=30)
    assert send(tracker, [{"b": True}] * 30, start=21 * HOUR) == [("c", "silent")]
    tracker.advance(50 * HOUR)
    (event,) = tracker.health_events()
    assert (event.state, event.detail) == ("ok", "was still silent when the entity expired")


@pytest.mark.parametrize("source", [{}, {"ttl": 90}, {"keep": "all"}, {"model": None}])
@pytest.mark.parametrize("again", [{}, {"a": "unavailable"}])
def test_an_offline_source_is_silent_once_after_five_minutes(source, again):
    tracker = Tracker(settings({"a": source, "*": {}}))
    for room in ("yard", "hall"):
        rows = [{"a": "unavailable"}] + [{"b": True} | again] * 5
        assert not send(
            tracker, rows, entity=lambda _, room=room: room, start=HOUR * (room == "hall")
        )
    assert send(tracker, [{"b": True} | again] * 60, start=HOUR + 360) == [("a", "silent")]
    assert (
        tracker.health()[0].detail == "has been offline for 6 min, while the other sources went on"
    )
    tracker.push([Report(entity="hall", source="a", mass={"busy": 0.5}, time=3 * HOUR)])
    assert [event.detail for event in tracker.health_events()] == ["is reporting again"]


def test_a_withdrawal_a_restart_and_an_outage_of_all_sources_are_no_events():
    on, gone = dict.fromkeys("abc", True), dict.fromkeys("abc", "unavailable")
    others = [{"b": True, "c": True}]
    rows = [on, {"a": None}, *others * 30, {"a": "unavailable"}, *others * 4, on, *[gone] * 60]
    rows += [{"c": True}, {"b": True}, {"a": "unknown"}, *others * 30]
    assert not send(Tracker(settings()), rows)


def test_a_silent_source_that_is_then_called_offline_has_one_trouble():
    rows = day(30) + day(30, "bc") + [{"a": "unavailable"}] + day(30, "bc") + day(1)
    assert send(Tracker(settings()), rows) == [("a", "silent"), ("a", "ok")]


def test_stuck_after_leaves_out_all_of_a_sources_reports_and_takes_all_back():
    tracker = Tracker(settings({"a": {"stuck_after": 120, "keep": 2}}))
    assert send(tracker, [{"a": True}] * 3) == [("a", "stuck")]
    assert [part.left_out for part in tracker.explain("hall").parts] == ["stuck", "stuck"]
    assert send(tracker, [{"a": False}], start=180) == [("a", "ok")]
    assert not left_out(tracker)


@pytest.mark.parametrize("change", [{"stuck_after": "1h"}, {"stuck_after": 120, "health": "off"}])
def test_a_new_config_ends_a_trouble_at_once(change):
    tracker = Tracker(settings({"a": {"stuck_after": 120}}))
    send(tracker, [{"a": True}] * 3)
    new = settings({"z": {}, "a": change}, health=change.get("health", "exclude"))
    engine = Engine("default", new)
    state = Adapter(new, new.hypotheses).adapt(tracker._memory.states["hall"])
    step = engine.rejudge({"hall": state}, 130_000_000)
    assert [event.state for event in step.health] == ["ok"]
    assert engine.result("hall", step.states["hall"], 130_000_000).decision == "busy"
    assert not engine.rejudge(step.states, 130_000_000).states


def test_a_camera_is_judged_across_its_tracks():
    tracker = Tracker(settings(ttl=60))
    rows = day(200) + [row | {"a": True} for row in day(200)]
    assert send(tracker, rows, seconds=5, entity=track) == [("a", "stuck")]
    assert tracker.health()[0].entity is None
    assert left_out(tracker, "track-399") == {("a", "stuck")}


def test_a_track_that_leaves_the_radars_view_is_no_event():
    reports = [
        Report(entity=track(number), time=20 * number + second, source=source, value=True)
        for number in range(8)
        for source, seconds in (("radar", 40), ("camera", 200))
        for second in range(seconds)
    ]
    tracker = Tracker(settings(ttl=60))
    tracker.push(sorted(reports, key=lambda report: report.time))
    tracker.advance(HOUR)
    assert not tracker.health_events()


def machine(count, seed, worn):
    """Three meters that follow a load. In the `worn` rows, the first alone reads far higher."""
    rng = np.random.default_rng(seed)
    labels = np.zeros(count, int)
    labels[worn] = 1
    readings = np.sin(np.arange(count) / 9)[:, None] + rng.normal(0, 0.05, (count, 3))
    readings[:, 0] += 6 * labels
    return Samples("abc", ["idle", "busy"], readings, labels, times=60.0 * np.arange(count))


def fitted_events(readings, **options):
    frame = settings({name: {"model": METER} for name in "abc"})
    samples = machine(2000, 0, slice(900, 920))
    limits = health_limits(frame, samples, source_timings(samples))
    rows = [dict(zip("abc", row, strict=True)) for row in readings.tolist()]
    return send(Tracker(amend(frame, {"sources": limits})), rows, **options)


@pytest.mark.parametrize(
    ("state", "fault"),
    [
        ("stuck", lambda column, rng: 0.25),
        ("stuck", lambda column, rng: rng.normal(0.25, 0.01, len(column))),
        ("noisy", lambda column, rng: column + rng.normal(0, 1, len(column))),
        ("dissenting", lambda column, rng: column + np.linspace(0, 3, len(column))),
    ],
)
def test_fitted_limits_name_a_fault_once(state, fault):
    readings = machine(1500, 1, slice(0)).readings
    readings[500:, 1] = fault(readings[500:, 1], np.random.default_rng(2))
    assert fitted_events(readings) == [("b", state)]


def test_fitted_limits_let_a_rare_state_last_and_grow_and_let_the_rate_rise():
    readings = machine(3000, 1, slice(500, None)).readings
    readings[1500:, 0] += 4
    assert not fitted_events(readings)
    assert not fitted_events(readings[:100].repeat(60, axis=0), seconds=1)


@pytest.mark.parametrize(
    ("model", "healthy", "message"),
    [
        (METER, {"steady": 5}, "steady needs `mean` and `deviation`"),
        (METER, {"repeats": 5}, "healthy.deviation: missing"),
        (METER, {"deviation": 1, "repeats_at": {"high": 5}}, 'repeats_at: "high"'),
        (SWITCH, {"deviation": 1}, "whose model reads numbers"),
    ],
)
def test_limits_that_do_not_suit_the_source_are_refused(model, healthy, message):
    with pytest.raises(ValidationError, match=message):
        settings({"a": {"model": model, "healthy": healthy}})


def test_a_source_with_half_its_readings_absurd_is_named_once():
    model = {"kind": "sigmoid", "threshold": 700, "scale": 100, "above": "occupied"}
    sources = {"co2": {"range": [300, 5000], "model": model}}
    tracker = Tracker(FrameSettings(hypotheses=["occupied", "empty"], ttl="1h", sources=sources))
    rng = random.Random(0)
    values = [rng.choice([65535, rng.randint(400, 900)]) for _ in range(2000)] + [500] * 30
    tracker.push(
        [Report(entity="lab", source="co2", value=v, time=t) for t, v in enumerate(values)]
    )
    assert [event.state for event in tracker.health_events()] == ["out_of_range", "ok"]

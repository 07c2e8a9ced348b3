"""What a fitted frame must get right, on made-up sensors, through the engine."""

import json
import re
import tomllib
from dataclasses import replace

import numpy as np
import pytest

from fusion.errors import NoInformation
from fusion.fitting.evaluation import Split, evaluate
from fusion.fitting.methods import fit
from fusion.fitting.samples import Samples
from fusion.fitting.sentinels import without_sentinels
from fusion.fitting.timing import source_timings
from fusion.fitting.toml import to_toml
from fusion.fitting.training_rows import TrainingRows
from fusion.fitting.verdicts import judge
from fusion.report import Report
from fusion.tracker import Tracker
from tests.sensing.scenes import ROOM, START, office, say
from tests.support import cli
from workers.config import parse_config
from workers.errors import ConfigError


def table(labels, hypotheses=("ok", "fault"), **columns):
    return Samples(list(columns), hypotheses, np.column_stack(list(columns.values())), labels)


def machine(seed, rows=1500, shift=8.0, share=0.02):
    """Only the vibration shows the rare fault."""
    random = np.random.default_rng(seed)
    labels = (random.random(rows) < share).astype(int)
    noise = random.normal(size=(3, rows))
    return table(labels, vibration=20 + noise[0] + shift * labels, heat=noise[1], speed=noise[2])


def score(settings, test, faults=False):
    """As the config is saved."""
    settings = parse_config(tomllib.loads(to_toml(settings, "f"))).frames["f"]
    return evaluate([Split(settings, test, test)], faults)


def decision(settings, **values):
    return Tracker(settings).push([Report(entity="it", values=values)])[0].decision


@pytest.mark.parametrize("method", ["scores", "gaussian", "bins"])
def test_a_rare_fault_that_one_sensor_shows_is_not_traded_for_robustness(method):
    notes = []
    settings = fit(machine(0), method, note=notes.append)
    assert min(score(settings, machine(1, 5000)).recall.values()) > 0.98
    assert 'depends most on "vibration"' in notes[-1]
    assert decision(settings, vibration=400, heat=0, speed=0) == "fault"  # worse than any fitted


def test_without_the_sensor_that_shows_a_fault_the_others_do_not_invent_it():
    def episodes(seed):
        samples = machine(seed, 4000, share=0)
        samples.labels[np.arange(4000) % 800 < 25] = 1
        samples.readings[:, 0] += 12 * samples.labels
        return replace(samples, times=START + np.arange(4000.0))

    blind = episodes(1)
    blind.readings[:, 0] = np.nan
    assert score(fit(episodes(0)), blind).recall["ok"] > 0.97


def test_a_state_that_rules_out_the_commonest_class_does_so():
    labels = np.repeat(np.arange(6), [300, 10, 10, 10, 10, 12])
    samples = table(labels, list("abcdef"), bed=1.0 * (labels == 0))
    settings = fit(replace(samples, states={"bed": ["0", "1"]}))
    assert (decision(settings, bed=1), decision(settings, bed=0)) == ("a", "f")


def test_a_source_that_says_one_thing_or_nothing_is_evidence():
    labels = np.arange(200) % 2
    samples = table(labels, yes=np.where(labels, 1, np.nan), no=np.where(labels, np.nan, 0))
    assert score(fit(samples), samples).accuracy == 1


def test_probabilities_are_those_of_bayes_and_costs_act_on_them():
    samples = machine(0, 20_000, shift=2, share=0.1)
    settings = fit(samples, miss_cost={"fault": 4})
    readings = np.array([20.5, 21, 21.75, 22.5, 25])
    exact = 1 / (1 + 9 * np.exp(2 - 2 * (readings - 20)))
    found = judge(settings, np.column_stack([readings, 0 * readings, 0 * readings])).probability
    assert found[:-1, 1] == pytest.approx(exact[:-1], abs=0.05)
    assert found[-1, 1] > 0.85  # the gravest faults look most like a broken sensor
    assert score(settings, machine(1, 5000, 2, 0.1)).calibration_error < 0.02
    for reading in np.linspace(19, 24, 26).tolist():
        (result,) = Tracker(settings).push([say("vibration", reading)])
        assert (result.decision == "fault") == (result.probability["fault"] > 1 / 5)


@pytest.mark.parametrize(
    ("given", "written"),
    [([], {"occupied": 1.4}), (["5"], {"occupied": 5}), (["1"], None), (["Empty=3"], {"empty": 3})],
)
def test_fit_takes_the_cost_of_a_miss(given, written):
    text = "lux,state\n" + "".join(
        f"{n % 3 // 2 * 50 + n % 7},{ROOM[n % 3 // 2]}\n" for n in range(60)
    )
    options = [part for cost in given for part in ("--miss-cost", cost)]
    fitted = cli("fit", "-", "--target", "state", *options, input=text)
    assert tomllib.loads(fitted.stdout)["frames"]["state"]["decision"].get("miss_cost") == written


def shaking(seed, rows=2000):
    """A fault leaves the level as it is, and makes it jump about."""
    labels = np.arange(rows) // 100 % 2
    level = np.random.default_rng(seed).normal(size=rows) * (1 + labels)
    return replace(table(labels, level=level), times=START + np.arange(float(rows)))


def test_windows_see_what_one_reading_cannot_and_hysteresis_steadies_the_decision():
    settings = fit(shaking(0))
    steady = score(settings, shaking(1))
    assert (
        steady.accuracy
        > 0.84
        > 0.7
        > score(fit(replace(shaking(0), times=None)), shaking(1)).accuracy
    )
    without = settings.decision.model_copy(update={"hysteresis": 0.0})
    assert (
        steady.changes
        < score(settings.model_copy(update={"decision": without}), shaking(1)).changes / 2
    )


def test_the_engine_sees_the_features_that_were_fitted():
    samples = office(300)
    samples.readings[np.random.default_rng(0).random((300, 4)) < [0.8, 0.3, 0.1, 0]] = np.nan
    settings = fit(samples).model_copy(update={"health": "off"})
    rows = TrainingRows(samples.by_entity(), source_timings(samples.by_entity()))
    reports = [
        Report(
            entity="it",
            time=time,
            values={s: v for s, v in zip(samples.sources, row, strict=True) if v == v},
        )
        for time, row in zip(samples.times.tolist(), samples.readings.tolist(), strict=True)
    ]
    found = [list(r.probability.values()) for r in Tracker(settings).push(reports) if r.cause]
    assert settings.sources["light"].model.holds
    assert found == pytest.approx(judge(settings, rows.features).probability, abs=1e-6)


def fleet(seed, spread=4.0, machines=9, rows=400):
    """Each machine has a level of its own, and one fault that raises it."""
    random = np.random.default_rng(seed)
    steps, entities = np.divmod(np.arange(machines * rows), machines)
    since = steps - random.integers(rows // 2, rows - 30, machines)[entities]
    labels = ((since >= 0) & (since < 30)).astype(int)
    levels = spread * np.linspace(-1.5, 1.5, machines)[entities]
    samples = table(labels, level=levels + 7 * labels + random.normal(size=len(labels)))
    return replace(samples, times=START + steps.astype(float), entities=entities)


def test_machines_that_differ_are_each_compared_with_their_own_past():
    notes = []
    settings = fit(fleet(0), note=notes.append)
    assert settings.sources["level"].model.baseline >= 10_000
    found = score(settings, fleet(1))
    assert min(found.recall["fault"], found.precision["fault"]) > 0.9
    assert any(re.match(r'"fault" .* recall \d+%, precision \d+%', note) for note in notes)
    # With no past, a level is a fault only if it is usual for no machine.
    assert [decision(settings, level=level) for level in (-6, 6, 15)] == ["ok", "ok", "fault"]
    lasting = Tracker(settings.model_copy(update={"health": "off"})).push(
        [Report(entity="it", time=START + n, values={"level": 15}) for n in range(500)]
    )
    assert {result.decision for result in lasting} == {"fault"}


def test_machines_that_are_alike_keep_the_short_baseline():
    assert fit(fleet(0, spread=0)).sources["level"].model.baseline is None


@pytest.mark.parametrize(
    "wrong", [{"baseline": "1s"}, {"baseline": "never"}, {"baseline": 0}, {"usual": [2, 1]}]
)
def test_a_baseline_that_cannot_work_is_refused(wrong):
    model = {"kind": "scores", "window": "1m"} | wrong
    frame = {"hypotheses": ROOM, "ttl": 1, "sources": {"s": {"model": model}}}
    with pytest.raises(ConfigError, match=next(iter(wrong))):
        parse_config({"frames": {"f": frame}})


def test_a_sample_of_a_long_table_has_the_features_of_the_whole(monkeypatch):
    samples = fleet(0).by_entity()
    timings = [source_timings(samples)[0]._replace(baseline=10_000)]
    whole = TrainingRows(samples, timings).features[:, 0]
    monkeypatch.setattr("fusion.fitting.training_rows._MAX_ROWS", 2000)
    some = TrainingRows(samples, timings).features[:, 0]
    assert len(some) < len(whole)
    assert {(row[0], row[3]) for row in some} <= {(row[0], row[3]) for row in whole}


def cancelling(seed, rows=900):
    """Two pressures swing together, and a leak is a small difference between them."""
    random = np.random.default_rng(seed)
    labels = random.integers(3, size=rows)
    swing, noise = 50 * random.normal(size=rows), random.normal(size=(4, rows))
    columns = swing + noise + np.outer([8, 8, 0, 0], labels)
    return table(labels, ["none", "small", "large"], **dict(zip("abcd", columns, strict=True)))


def test_sources_that_cancel_are_judged_together_and_any_one_can_break():
    settings = fit(cancelling(0))
    evaluation = score(settings, cancelling(1, 400), faults=True)
    assert evaluation.accuracy > 0.99
    assert evaluation.faults[0].accuracy > 0.93
    tracker = Tracker(settings)
    tracker.push([Report(entity="it", values={"a": 46, "b": 140, "c": 30, "d": 30})])
    explanation = tracker.explain("it")
    assert explanation.result.decision == "large"
    left_out = {part.source: (part.value, part.left_out) for part in explanation.parts}
    assert left_out.pop("b") == (140, "outlier")
    assert "outlier" not in {reason for _, reason in left_out.values()}
    (alone,) = tracker.push([say("a", 46, entity="other")])
    assert max(alone.probability.values()) < 0.6


@pytest.mark.parametrize("sentinels", [[-127], [65535] * 90, [-9999, -127, 85, 85], [1e30]])
def test_readings_that_cannot_be_real_are_named_ignored_and_no_evidence(sentinels):
    samples = office(450).only(["heat"])
    samples.readings[7 : 7 + 3 * len(sentinels) : 3, 0] = sentinels
    notes = []
    settings = fit(samples, accurate=True, note=notes.append)
    for value in sentinels:
        assert f"{value:.10g}" in notes[0]
        tracker = Tracker(settings)
        assert tracker.push([say("heat", value)])[0].status == "unknown"
        (part,) = tracker.explain("it").parts
        assert (part.value, part.left_out) == (value, "out_of_range")


def test_a_far_reading_that_goes_with_a_class_is_real():
    samples = machine(0)
    samples.readings[samples.labels == 1, 0] = -50  # as a pump's flow when it has stopped
    assert not np.isnan(without_sentinels(samples, pytest.fail).readings).any()


@pytest.mark.parametrize("method", ["scores", "bins"])
def test_readings_that_say_nothing_are_an_error(method):
    noise = machine(0, 600, shift=0, share=0.3)
    for samples in (noise, replace(noise, readings=np.ones((600, 3)))):
        with pytest.raises(NoInformation, match="say nothing about the truth"):
            fit(samples, method, accurate=True)


def test_sensors_that_merely_wander_are_not_taken_for_information():
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(24) % 2, random.integers(20, 120, 24))
    walks = random.normal(size=(3, len(labels))).cumsum(axis=1)
    samples = table(labels, **dict(zip("abc", walks, strict=True)))
    with pytest.raises(NoInformation):
        fit(replace(samples, times=START + np.arange(float(len(labels)))), accurate=True)


@pytest.mark.parametrize(("entities", "rows", "is_timed"), [(30, 20, False), (12, 4000, True)])
def test_readings_that_only_identify_the_entity_are_no_information(entities, rows, is_timed):
    """The timed rows are so many that only a sample of them is fitted."""
    random, entity = np.random.default_rng(6), np.repeat(np.arange(entities), rows)
    a, b = random.normal(size=(2, entities))[:, entity] + random.normal(0, 0.01, len(entity))
    samples = table(random.permutation(np.arange(entities) % 2)[entity], a=a, b=b)
    times = START + np.arange(len(entity)) if is_timed else None
    with pytest.raises(NoInformation):
        fit(replace(samples, entities=entity, times=times), accurate=True)


def test_a_class_with_almost_no_rows_gets_a_note():
    notes = []
    fit(machine(0, 150), note=notes.append)
    assert '"fault" is the truth in only 4 of 150 rows' in notes[0]


def home_log(seed, days=4):
    """A motion sensor that is often off while someone sits still, and the truth, on change only."""
    random = np.random.default_rng(seed)
    occupied = np.repeat(np.arange(16 * days) % 2, random.integers(30, 150, 16 * days))
    motion = occupied & (random.random(len(occupied)) < 0.35)
    lines = [
        f"{name},{['off', 'on'][series[minute]]},{START + 60 * minute + offset}"
        for offset, name, series in ((0, "truth", occupied), (1, "pir", motion))
        for minute in np.flatnonzero(np.diff(series, prepend=-1))
    ]
    return "entity_id,state,time\n" + "\n".join(lines), occupied


def test_a_device_that_sends_on_change_is_fitted_and_replayed_as_it_is(tmp_path):
    config, log = tmp_path / "c.toml", ["-", "--source", "entity_id"]
    assert cli("fit", *log, "--target", "truth", "-o", config, input=home_log(0)[0]).exit_code == 0
    text, occupied = home_log(1)
    replayed = cli("replay", *log, "-c", config, "--changes", input=text)
    assert replayed.exit_code == 0
    changes = list(map(json.loads, replayed.stdout.splitlines()))
    minutes = START + 60 * np.arange(len(occupied)) + 30
    in_force = np.searchsorted([change["time"] for change in changes], minutes) - 1
    decided = np.array([change["decision"] == "on" for change in changes])[in_force]
    assert (decided == occupied).mean() > 0.9
    assert len(changes) < 2 * np.count_nonzero(np.diff(occupied))
    assert any(change["cause"] is None for change in changes)  # silence alone empties the room


def test_a_table_made_from_changes_gets_a_ttl_that_outlasts_them():
    samples = office(900)
    filled = np.column_stack([samples.labels, samples.readings[np.arange(900) // 20 * 20, 1]])
    settings = fit(replace(samples, sources=["pir", "co2"], readings=filled, states={"pir": "01"}))
    ttls = {name: settings.ttl_of(source) for name, source in settings.sources.items()}
    assert ttls["pir"] > 100 * 60
    assert ttls["co2"] > 20 * 60


@pytest.mark.parametrize("is_log", [False, True])
def test_a_state_that_is_polled_does_not_outlast_its_logger(is_log):
    samples = office(900)
    door = replace(samples, sources=["door"], readings=1.0 * samples.labels[:, None])
    weights = np.full(900, 60.0) if is_log else None
    tracker = Tracker(fit(replace(door, states={"door": ["closed", "open"]}, weights=weights)))
    assert tracker.push([say("door", "open", START)])[0].decision == "occupied"
    assert tracker.advance(START + 301)[-1].status == "unknown"


def test_in_a_log_the_ttl_follows_a_heartbeat_and_not_how_long_a_state_lasts():
    times = START + np.cumsum(np.resize([600.0, 600, 20], 900))
    labels = np.arange(900) // 300 % 2
    log = replace(table(labels, door=1.0 * labels), times=times, weights=np.ones(900))
    (timing,) = source_timings(replace(log, states={"door": ["closed", "open"]}))
    assert (timing.holds, timing.ttl) == (True, 3600)


def test_a_long_series_is_sampled_and_keeps_its_rare_class_and_its_prior():
    samples = machine(0, 300_000, share=0)
    samples.labels[200_000:200_300] = 1
    samples.readings[200_000:200_300, 0] += 8
    settings = fit(
        replace(samples.only(["vibration"]), times=START + np.arange(3e5)), accurate=True
    )
    assert settings.decision.prior["fault"] == 0.001
    assert [decision(settings, vibration=reading) for reading in (20, 28)] == ["ok", "fault"]

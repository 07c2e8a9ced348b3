"""`evaluate`: its figures, its splits, and that it decides as the service does."""

from dataclasses import replace

import numpy as np
import pytest

from fusion.errors import NoInformation
from fusion.fitting import evaluation as evaluation_module
from fusion.fitting.evaluation import Split, evaluate, fitted_splits
from fusion.fitting.folds import make_folds
from fusion.fitting.samples import UNLABELLED, Samples
from fusion.fitting.simulation import simulate
from fusion.report import Report
from fusion.settings import FrameSettings
from fusion.tracker import Tracker
from tests.sensing.scenes import ROOM, START, office, write_table
from tests.support import cli

NAN = np.nan
CO2 = {"kind": "sigmoid", "threshold": 750, "scale": 60, "above": "occupied"}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def frame(ttl="never", **sources):
    return FrameSettings(hypotheses=ROOM, ttl=ttl, sources=sources or {"eye": {"model": "label"}})


def seen(readings, labels, **columns):
    columns = {name: np.array(column) for name, column in columns.items()}
    readings = np.array(readings, float)[:, None]
    return Samples(["eye"], ROOM, readings, np.array(labels), {"eye": ROOM}, **columns)


def score(settings, samples, faults=False):
    return evaluate([Split(settings, samples, samples)], faults)


def splits_of(samples, count):
    folds = make_folds(samples, count)
    return folds.kind, [folds.train_and_test(samples, rows) for rows in folds.tests]


def test_the_figures_of_an_evaluation():
    settings = FrameSettings(hypotheses=ROOM, ttl=1, sources={"eye": {"model": "label"}})
    readings = np.array([[0], [0], [1], [1], [np.nan], [2]], float)
    samples = Samples(
        ["eye"], ROOM, readings, np.array([0, 1, 1, 1, 1, 0]), {"eye": [*ROOM, "cat"]}
    )
    evaluation = evaluate([Split(settings, samples, samples)])
    assert evaluation.confusion == [[1, 0, 1], [1, 2, 1]]
    assert (evaluation.accuracy, evaluation.abstentions, evaluation.majority) == (
        3 / 6,
        2 / 6,
        4 / 6,
    )
    assert evaluation.recall == {"empty": 1 / 2, "occupied": 2 / 4}
    assert evaluation.precision == {"empty": 1 / 2, "occupied": 1}
    assert evaluation.changes is None
    assert evaluation.brier == pytest.approx((3 * 0.02 + 1.62 + 2 * 0.5) / 6)
    assert evaluation.calibration_error == pytest.approx(4 / 6 * (0.9 - 0.75))
    by_fault = {score.fault: score.accuracy for score in evaluation.faults}
    assert by_fault.pop("flipping") <= 4 / 6
    assert by_fault == {
        "missing": 0,
        "stuck at empty": 1 / 6,
        "stuck at occupied": 3 / 6,
    }
    assert '"eye": 1 refused, such as value: "cat"' in evaluation.refusals[0]


def test_each_row_gets_the_result_that_a_tracker_has_at_its_time():
    random, rows = np.random.default_rng(0), 4500  # more than one batch
    settings = frame(
        "5m",
        co2={"model": CO2, "half_life": "2m"},
        eye={"model": "label", "ttl": "90s"},
        net={"model": "probabilities", "keep": 2},
    )
    states = {"eye": [*ROOM, "unknown"], "net": ["0.2 0.7", "0.9 0.1"]}
    columns = (
        random.normal(750, 90, rows),
        random.integers(3, size=rows),
        random.integers(2, size=rows),
    )
    readings = np.where(random.random((rows, 3)) < 0.4, np.column_stack(columns), NAN)
    withdrawn = np.isnan(readings) & (random.random((rows, 3)) < 0.05)
    times, entities = START + random.integers(1, 60, rows).cumsum(), random.integers(3, size=rows)
    samples = Samples(
        list(settings.sources), ROOM, readings, np.zeros(rows, int), states, times, entities
    )
    outcomes = simulate(settings, replace(samples, withdrawn=withdrawn))
    tracker = Tracker(settings)
    for row, (time, entity) in enumerate(zip(times.tolist(), map(str, entities), strict=True)):
        values = dict.fromkeys(np.array(samples.sources)[withdrawn[row]].tolist())
        for source, cell in zip(samples.sources, readings[row].tolist(), strict=True):
            if not np.isnan(cell):
                values[source] = states[source][int(cell)] if source in states else cell
        tracker.advance(time)
        if values:
            tracker.push([Report(entity=entity, time=time, values=values)])
        result = tracker.get(entity)
        assert [*ROOM, None][outcomes.decisions[row]] == (result and result.decision)
        if result:
            assert outcomes.probabilities[row].tolist() == list(result.probability.values())


def test_a_log_is_scored_by_time_and_a_lapse_between_rows_counts_as_two_changes():
    samples = seen(
        [1, 0, NAN, 0, 0, NAN],
        [UNLABELLED, 0, 0, 0, 1, 1],
        times=[0, 10, 20, 100, 110, 200],
        weights=[10, 10, 80, 10, 90, 10],
    )
    evaluation = score(frame("1m"), samples)
    assert (evaluation.unit, evaluation.rows) == ("seconds", 5)
    assert evaluation.confusion == [[100, 0, 0], [90, 0, 10]]
    assert (evaluation.changes, evaluation.true_changes) == (3, 1)


@pytest.mark.parametrize(("wrong", "named"), [([4], True), (range(9), False)])
def test_entities_with_most_of_the_errors_are_named(tmp_path, wrong, named):
    (tmp_path / "dsfusion.toml").write_text(
        '[frames.room]\nhypotheses = ["empty", "occupied"]\nttl = 5\nsources.eye.model = "label"'
    )
    text = "time,entity,eye,state\n" + "".join(
        f"{START + n},room-{room},{ROOM[(n + (room in wrong)) % 2]},{ROOM[n % 2]}\n"
        for n in range(30)
        for room in reversed(range(9))
    )
    shown = cli("evaluate", "-", "--target", "state", input=text).stdout
    assert "balanced accuracy" in shown
    assert ("most errors" in shown, 'on "room-4" (100%);' in shown) == (named, named)


def test_missing_a_rare_class_is_no_better_than_naming_the_commonest():
    labels = np.arange(1000) % 33 == 0
    blind = score(frame(), seen(np.zeros(1000), labels.astype(int)))
    assert (blind.accuracy, blind.balanced_accuracy) == (0.969, 0.5)
    assert not blind.beats_majority
    wary = score(frame(), seen(labels | (np.arange(1000) < 50), labels.astype(int)))
    assert wary.accuracy < wary.majority
    assert wary.beats_majority


def test_a_number_has_eight_faults_for_the_whole_test_unless_it_is_very_long(monkeypatch):
    settings, samples = frame(co2={"model": CO2}), office(300)
    faults = score(settings, samples, True).faults
    assert [(fault.source, fault.rows) for fault in faults] == [("co2", 300)] * 8
    high = next(fault for fault in faults if fault.fault == "missing")
    assert (high.accuracy, high.balanced_accuracy, high.abstentions) == (0, 0, 1)
    monkeypatch.setattr(evaluation_module, "FAULT_CELLS", 8 * 120)
    assert {fault.rows for fault in score(settings, samples, True).faults} == {120}


def test_faults_on_a_sample_of_the_rows_keep_the_share_of_a_rare_class(monkeypatch):
    monkeypatch.setattr(evaluation_module, "FAULT_CELLS", 1)
    labels = (np.arange(4000) % 200 == 0).astype(int)
    faults = {one.fault: one for one in score(frame(), seen(labels, labels), True).faults}
    assert faults["stuck at empty"].rows < 200
    assert faults["stuck at empty"].accuracy == pytest.approx(0.995, abs=0.003)


def test_a_plot_in_a_missing_folder_is_refused_before_the_files_are_read():
    failed = cli("evaluate", "absent.csv", "--target", "state", "--plot", "no/figure.png")
    assert 'there is no folder "no"' in failed.stderr


def test_a_fault_is_scored_over_all_entities_and_changes_only_those_with_the_source():
    settings = frame(**{"eye*": {"model": "label"}})
    readings = np.array([[0, NAN], [NAN, 1], [NAN, 1], [NAN, 1]])
    states = {"eye1": ROOM, "eye2": ROOM}
    labels = np.array([0, 1, 1, 1])
    samples = Samples(list(states), ROOM, readings, labels, states, np.arange(4.0), labels)
    faults = score(settings, samples, True).faults
    missing = {one.source: (one.rows, one.accuracy) for one in faults if one.fault == "missing"}
    assert missing == {"eye1": (4, 3 / 4), "eye2": (4, 1 / 4)}


def test_splits_of_a_time_series_never_fit_on_the_future():
    kind, splits = splits_of(office(120), 3)
    assert kind == "time-ordered"
    assert [(len(a), b.counts().sum()) for a, b in splits] == [(30, 30), (60, 30), (90, 30)]
    assert all(a.times.max() < b.times[b.labels != UNLABELLED].min() for a, b in splits)


def test_a_later_split_starts_with_what_each_device_last_said():
    samples = seen([0, 1, *[NAN] * 10], [0, *[1] * 11], times=range(12))
    splits = fitted_splits(samples, make_folds(samples, 3), lambda train: frame())
    assert evaluate(splits).accuracy == 1


def test_splits_of_unrelated_rows_test_each_once_and_keep_the_balance():
    samples = replace(office(150), times=None)
    _, splits = splits_of(samples, 5)
    tested = np.concatenate([test.readings for _, test in splits])
    assert sorted(tested.tolist()) == sorted(samples.readings.tolist())
    assert all(test.counts().tolist() == [20, 10] for _, test in splits)


@pytest.mark.parametrize("entities", [2, 3, 11])
@pytest.mark.parametrize("is_timed", [False, True])
def test_an_entity_is_on_one_side_of_a_split(entities, is_timed):
    samples = replace(office(150), entities=np.arange(150) % entities)
    _, splits = splits_of(samples if is_timed else replace(samples, times=None), 5)
    assert len(splits) == min(entities, 5)
    assert sum(len(test) for _, test in splits) == 150
    assert not any(set(train.entities) & set(test.entities) for train, test in splits)


def test_few_entities_of_one_class_each_are_tested_in_balanced_groups():
    samples = seen([0] * 60, np.arange(60) % 2, entities=np.arange(60) % 6)
    _, splits = splits_of(samples, 5)
    assert [test.counts().tolist() for _, test in splits] == [[10, 10]] * 3


def test_entities_with_sources_of_their_own_are_split_by_time():
    samples = replace(office(150), entities=np.arange(150) % 2)
    samples.readings[0::2, :2] = samples.readings[1::2, 2:] = NAN
    assert splits_of(samples, 3)[0] == "time-ordered"


def test_a_split_with_no_information_names_the_commonest_class():
    def fit(train):
        raise NoInformation("nothing")

    samples = replace(office(150), times=None)
    evaluation = evaluate(fitted_splits(samples, make_folds(samples, 5), fit))
    assert evaluation.confusion == [[100, 0, 0], [50, 0, 0]]
    assert (evaluation.uninformed_splits, evaluation.beats_majority) == (5, False)


def test_readings_that_only_identify_the_entity_do_not_pass_for_a_model():
    random = np.random.default_rng(1)
    rows = [
        f"e{entity},{entity + random.normal(0, 0.01)},{truth}\n"
        for entity, truth in enumerate(random.permutation(["a", "b"] * 20))
        for _ in range(8)
    ]
    call = "evaluate", "-", "--target", "state", "--no-faults"
    evaluated = cli(*call, input="entity,x,state\n" + "".join(rows))
    assert evaluated.stdout.startswith("balanced accuracy")
    assert "the model is no better than naming the commonest class" in evaluated.stdout


def test_evaluate_without_a_config_fits_splits_and_draws_them(tmp_path):
    samples = replace(office(240), hypotheses=["$empty^$", "[bold]full"])
    table = write_table(tmp_path / "office.csv", samples)
    evaluated = cli("evaluate", table, "--target", "state", "--folds", 2, "--plot", "figure.svg")
    assert evaluated.exit_code == 0
    for part in ("160 rows, by 2 time-ordered splits", "[bold]full", "Brier", "stuck high"):
        assert part in evaluated.stdout
    assert "$empty^$" in (tmp_path / "figure.svg").read_text()

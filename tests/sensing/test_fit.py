"""`fit` and `evaluate`, as a user runs them."""

import json
import math
import tomllib
from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fusion.fitting.evaluation import Split, evaluate
from fusion.fitting.methods import fit
from fusion.fitting.samples import Samples
from fusion.fitting.toml import to_toml
from fusion.fitting.verdicts import judge
from tests.sensing.scenes import ROOM, office, write_table
from tests.support import cli
from workers.config import load_config, parse_config


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scores(**options):
    train = office()
    settings = fit(train, **options)
    unwatched = settings.model_copy(update={"health": "off"})
    return evaluate([Split(unwatched, train, office(600, seed=1))])


def test_the_default_survives_a_broken_sensor_and_accurate_trades_that_away():
    robust, accurate = scores(), scores(accurate=True)
    assert accurate.accuracy > 0.99
    assert accurate.faults[0].accuracy < robust.faults[0].accuracy - 0.1
    assert robust.accuracy > 0.95
    assert robust.faults[0].accuracy > 0.82


def test_fit_uses_one_thread_of_blas_and_gives_the_caller_s_back():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    during = set()
    with threadpool_limits(2, "blas"):
        fit(office(), note=lambda text: during.update(threads()))
        assert (during, threads()) == ({1}, {2})


@pytest.mark.parametrize("accurate", [False, True])
@pytest.mark.parametrize("sources", [1, 2, 9])
def test_the_prior_is_the_class_share_and_any_one_source_beats_a_guess(sources, accurate):
    random, labels = np.random.default_rng(3), (np.arange(900) % 3 == 0).astype(int)
    ill = random.integers(2, 11, (900, sources))  # skewed, so that each normal curve is biased
    readings = np.where(labels[:, None], ill, random.geometric(0.7, ill.shape)).astype(float)
    names = [f"s{index}" for index in range(sources)]
    settings = fit(Samples(names, ["well", "ill"], readings, labels), accurate=accurate)
    assert settings.decision.prior == {"well": 0.667, "ill": 0.333}
    for reported in np.eye(sources, dtype=bool):
        verdicts = judge(settings, np.where(reported, readings, np.nan))
        assert (verdicts.probability.argmax(axis=1) == labels).mean() > 0.8
        assert (verdicts.belief <= verdicts.probability).all()
        assert (verdicts.probability <= verdicts.plausibility).all()


def test_fit_says_when_it_replaces_a_file(tmp_path):
    call = "fit", write_table(tmp_path / "t.csv", office(120)), "--target", "state", "-o", "c.toml"
    assert "replaced" not in cli(*call).stderr
    assert "replaced c.toml" in cli(*call).stderr


def test_conflict_thresholds_are_quiet_on_healthy_data_and_loud_on_a_stuck_sensor():
    evaluation = scores(accurate=True)
    flagged = {(score.source, score.fault): score.flagged for score in evaluation.faults}
    assert evaluation.flagged < 0.04
    assert flagged["light", "stuck high"] > 4 * evaluation.flagged


def test_timing_comes_from_each_entitys_own_intervals():
    samples = office()
    samples.readings[:1000, 0] = 0  # dark for most of the record
    settings = fit(replace(samples, entities=np.arange(1500) % 2))
    assert settings.ttl == 600
    timings = {(one.ttl, one.model.window, one.model.holds) for one in settings.sources.values()}
    assert timings == {(None, 1200, False)}


@pytest.mark.parametrize("method", ["scores", "gaussian", "bins", "chen"])
def test_replay_of_a_fitted_config_makes_the_decisions_that_evaluate_counts(tmp_path, method):
    samples = office(300)
    table = write_table(tmp_path / "office.csv", samples)
    fitted = cli("fit", table, "--target", "state", "--method", method, "-o", "dsfusion.toml")
    replayed = cli("replay", table)
    evaluated = cli("evaluate", table, "--target", "state", "--json", "--no-faults")
    assert (fitted.exit_code, replayed.exit_code, evaluated.exit_code) == (0, 0, 0)
    last = {
        line["cause"]: line["decision"] for line in map(json.loads, replayed.stdout.splitlines())
    }
    right = np.mean([last[row + 2] == ROOM[label] for row, label in enumerate(samples.labels)])
    assert json.loads(evaluated.stdout)["accuracy"] == right > 0.9


@pytest.mark.parametrize("method", ["scores", "gaussian", "bins", "chen"])
@pytest.mark.parametrize("classes", [2, 3])
def test_each_sort_of_column_gets_a_fitting_model(tmp_path, method, classes):
    rows = [
        f"visit-{n}x,{'open' if truth else 'Shut'},{truth % 2},0,,{truth}.{n},{truth}"
        for n, truth in enumerate(list(range(classes)) * 25)
    ]
    table = 'name,door,pir,flat,void,"a ""b"" [c].d",truth\n' + "\n".join(rows)
    fitted = cli("fit", "-", "--target", "truth", "--method", method, "-o", "c.toml", input=table)
    sources = load_config(tmp_path / "c.toml").frames["truth"].sources
    assert 'left out "name"' in fitted.stderr
    assert list(sources) == ["door", "pir", "flat", "void", 'a "b" [c].d']
    assert list(sources["door"].model.states) == ["Shut", "open"]
    assert sources["pir"].model.kind == "states" != sources["flat"].model.kind
    assert cli("check", "-c", "c.toml").stderr.count("carries no information") == 2


def test_any_name_comes_back_from_the_config_as_it_was():
    names = ["a.b", 'say "hi"\\', "é😀\x1b\x7f\n]", "#"]
    settings = fit(replace(office(100), sources=names, hypotheses=names[1:3]), "bins")
    loaded = parse_config(tomllib.loads(to_toml(settings, "a room"))).frames["a room"]
    assert loaded.model_dump() == settings.model_dump()


@pytest.mark.parametrize(
    ("ttl", "written"), [(5400, "90m"), (86400, "1d"), (0.25, 0.25), (math.inf, "never")]
)
def test_the_config_has_readable_durations_and_explains_its_settings(ttl, written):
    text = to_toml(fit(office(200), accurate=True).model_copy(update={"ttl": ttl}), "room")
    frame = tomllib.loads(text)["frames"]["room"]
    assert (frame["ttl"], frame["sources"]["co2"]["model"]["window"]) == (written, "10m")
    assert "# margin       Raise it to abstain" in text


@pytest.mark.parametrize(
    ("table", "arguments", "message"),
    [
        ("a,state\n1,x\n2,y\n", ["--target", "stat"], 'did you mean "state"'),
        ("a,state\n1,x\n2,x\n", ["--target", "state"], "2 to 64"),
        ("a,state\n1,x\n2,y\n", ["--target", "state", "--ignore", "a"], "has 0 sources"),
        ("a,state\n1,x\n2,y\n", ["--target", "state", "--frame", "a{b}"], "cannot name a frame"),
        ("a,state\n1,x\n2,y\n", ["--target", "state", "-o", "t.csv"], "the table itself"),
        (
            "a,state\n1,x\n2,y\n",
            ["--target", "state", "-o", "no/c.toml"],
            'there is no folder "no"',
        ),
        ("a,state\n1,x\n2,y\n", ["--target", "state", "--miss-cost", "nan"], "give a cost"),
        ("a,state\n1,?\n2,\n", ["--target", "state"], 'every row lacks "state"'),
        ("1,x\n2,y\n3,x\n", ["--target", "state"], "no header, so give a number"),
    ],
)
def test_a_wrong_call_gives_one_message(tmp_path, table, arguments, message):
    (tmp_path / "t.csv").write_text(table)
    failed = cli("fit", "t.csv", *arguments)
    assert failed.exit_code == 2
    assert message in failed.stderr

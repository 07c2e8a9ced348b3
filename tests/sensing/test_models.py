"""Each kind of model, from a report's value to the published mass function."""

import math
import random

import pytest

from fusion.errors import InputError
from fusion.settings import FrameSettings
from fusion.settings.readings import OFFLINE
from tests.sensing.scenes import VEHICLES, say, tracker
from workers.config import parse_config
from workers.errors import ConfigError

SWITCH = {"kind": "states", "states": {"on": {"car": 0.9}, "off": {"truck|bus": 0.3}}}
BINS = {"kind": "bins", "edges": [2, 10], "masses": [{"car": 0.8}, {"truck": 0.5}, {"bus": 1.0}]}
SIGMOID = {"kind": "sigmoid", "threshold": 6, "scale": 2, "below": "car"}
GAUSSIAN = {"kind": "gaussian", "mean": {"car": 4, "truck|bus": 12}, "deviation": 2}
MATRIX = {"car": {"small": 9, "big": 1}, "truck": {"small": 2, "big": 2}, "bus": {"big": 0.3}}
CONFUSION = {"kind": "confusion", "matrix": MATRIX}
ALIASES = {"kind": "label", "confidence": 0.6, "labels": {"heavy": "truck|bus", "7": "bus"}}
EVERY_KIND = [SWITCH, BINS, SIGMOID, GAUSSIAN, CONFUSION, "label", "probabilities"]


def mass_of(model, value, hypotheses=VEHICLES, **source):
    frame = tracker(hypotheses, {"s": {"model": model, **source}}, publish_mass=True)
    return frame.push([say("s", value)])[-1].mass


def spellings(model, mass, *values):
    return [(model, value, mass) for value in values]


@pytest.mark.parametrize(
    ("model", "value", "mass"),
    [
        *spellings(SWITCH, {"car": 0.9, "*": 0.1}, "on", " ON ", True, 1, 1.0, "1.0", "True"),
        *spellings(SWITCH, {"truck|bus": 0.3, "*": 0.7}, "Off", False, 0, "no"),
        *spellings(BINS, {"car": 0.8, "*": 0.2}, -1e308, 1.99, " 1 "),
        *spellings(BINS, {"truck": 0.5, "*": 0.5}, 2, "9.5"),
        (BINS, 10, {"bus": 0.99, "*": 0.01}),
        (BINS | {"certainty": 1}, 10, {"bus": 1}),
        (SIGMOID, 6 + 2 * math.log(3), {"car": 0.2475, "truck|bus": 0.7425, "*": 0.01}),
        (SIGMOID | {"above": "*"}, 6, {"car": 0.5, "*": 0.5}),
        (GAUSSIAN, 8 - math.log(4) / 2, {"car": 0.75, "*": 0.25}),
        (GAUSSIAN, -40, {"car": 0.99, "*": 0.01}),
        *spellings(GAUSSIAN, {"*": 1}, -41, -127, 65535),
        (CONFUSION, "BIG", {"truck": 0.4 / 1.4, "bus": 0.9 / 1.4, "*": 0.1 / 1.4}),
        ("label", "Car", {"car": 0.8, "*": 0.2}),
        *spellings(
            "label",
            {"car": 0.83, "*": 0.17},
            "car, 0.83",
            "CAR 83%",
            ["car", 0.83],
            {"label": "car", "confidence": "0.83"},
            {"label": "car", "score": 0.83},
        ),
        ("label", ["car", 1], {"car": 0.99, "*": 0.01}),
        (ALIASES, "heavy", {"truck|bus": 0.6, "*": 0.4}),
        (ALIASES, 7.0, {"bus": 0.6, "*": 0.4}),
        *spellings(
            "probabilities",
            {"car": 0.198, "bus": 0.792, "*": 0.01},
            [0.2, 0, 0.8],
            "[0.2, 0, 0.8]",
            {"bus": 0.8, "car": 0.2},
            {"BUS": 0.5, "bus": 0.3, "car": "0.2"},
        ),
        ("probabilities", {"car": 0.6}, {"car": 0.6, "*": 0.4}),
    ],
)
def test_a_value_becomes_its_mass(model, value, mass):
    assert mass_of(model, value) == pytest.approx(mass, abs=1e-6)


@pytest.mark.parametrize("model", EVERY_KIND)
def test_absent_values_withdraw(model):
    settings = FrameSettings(hypotheses=VEHICLES, ttl=1, sources={"s": {"model": model}})
    read = settings.sources["s"].model.reader(settings.frame)
    assert {read(value) for value in (None, " Unknown", "", "NaN")} == {((), ())}
    assert read(" Unavailable") is OFFLINE


def test_a_withdrawal_erases_the_reading_unless_it_is_a_declared_state():
    declared = {"kind": "states", "states": {"unknown": {"bus": 0.4}}}
    frame = tracker(VEHICLES, {"a": {"model": SWITCH}, "b": {"model": declared}})
    results = frame.push([say("a", "on"), say("a", "unknown"), say("b", "unknown")])
    assert [result.decision for result in results] == ["car", None, "bus"]


def test_states_that_are_declared_apart_stay_apart():
    model = {"kind": "states", "states": {"1": {"car": 0.5}, "true": {"bus": 0.5}}}
    results = tracker(VEHICLES, {"s": {"model": model}}).push([say("s", 1), say("s", True)])
    assert [result.decision for result in results] == ["car", "bus"]


@pytest.mark.parametrize(
    ("model", "value", "reason", "hint"),
    [
        (SWITCH, "onn", "unmapped_value", 'did you mean "on"'),
        (SWITCH, ["on"], "bad_value", "a state"),
        (SIGMOID, "12 ppm", "bad_value", "a finite number"),
        (SIGMOID, "inf", "bad_value", "a finite number"),
        (SIGMOID, 10**400, "bad_value", "a finite number"),
        ("label", "cra, 0.5", "unmapped_value", 'did you mean "car"'),
        ("label", "car, 83", "bad_value", "from 0 to 1"),
        ("label", "car" + " 1" * 5000, "unmapped_value", "labels"),
        ("label", {"class": "car"}, "bad_value", '"label"'),
        ("probabilities", [0.5, 0.5], "bad_value", "3 probabilities"),
        ("probabilities", [0.9, 0.9, 0], "bad_value", "sum to 1.8"),
        ("probabilities", [-0.1, 0.6, 0.5], "bad_value", "from 0 to 1"),
        ("probabilities", {"van": 1}, "unknown_hypothesis", '"van"'),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_value_that_does_not_fit_is_refused_with_its_remedy(model, value, reason, hint):
    with pytest.raises(InputError) as refusal:
        mass_of(model, value)
    assert refusal.value.reason == reason
    assert hint in str(refusal.value)


def random_json(draw, depth=2):
    if depth and draw.random() < 0.5:
        items = [random_json(draw, depth - 1) for _ in range(draw.randrange(4))]
        keys = ["car", "bus|truck", "label", "confidence", "*", ""]
        return items if draw.random() < 0.6 else {draw.choice(keys): item for item in items}
    return draw.choice(
        [None, True, 0, 1, 0.3, 1e-320, -2, 1e308, 10**30, "on", "car", "big", "0.2"]
    )


@pytest.mark.parametrize("model", EVERY_KIND)
def test_any_json_is_refused_or_gives_a_mass_that_is_not_certain(model):
    draw, accepted = random.Random(0), 0
    frame = tracker(VEHICLES, {"s": {"model": model}}, publish_mass=True)
    for _ in range(600):
        try:
            results = frame.push([say("s", random_json(draw))])
        except InputError:
            continue
        for result in results:
            accepted += 1
            assert sum(result.mass.values()) == pytest.approx(1, abs=1e-5)
            assert result.mass["*"] >= 0.01
    assert accepted > 20


def test_gaussian_sources_give_plausibilities_in_proportion_to_the_posterior_of_bayes():
    draw, names = random.Random(1), [f"h{index}" for index in range(64)]
    prior = {name: (index + 1) / (32 * 65) for index, name in enumerate(names)}
    sources, values, posterior = {}, {}, dict(prior)
    for source in "abcde":
        mean, deviation = ({name: draw.uniform(1, 3) for name in names} for _ in range(2))
        model = {"kind": "gaussian", "mean": mean, "deviation": deviation, "certainty": 1}
        sources[source], values[source] = {"model": model}, draw.uniform(0, 4)
        for name in names:
            distance = (values[source] - mean[name]) / deviation[name]
            posterior[name] *= math.exp(-(distance**2) / 2) / deviation[name]
    frame = tracker(names, sources, decision={"prior": prior}, conflict={"fallback": "none"})
    result = frame.push([say(*reading) for reading in values.items()])[-1]
    scale = max(result.plausibility.values()) / max(posterior.values())
    assert result.plausibility == pytest.approx(
        {h: p * scale for h, p in posterior.items()}, abs=1e-6
    )


@pytest.mark.parametrize("reading", [1e3, 1e17, 1e200, 1e308])
def test_a_gaussian_keeps_the_side_of_an_extreme_reading_that_is_in_range(reading):
    model = {"kind": "gaussian", "mean": {"car": 4, "truck": 10, "bus": 12}, "deviation": 0.5}
    assert mass_of(model, -reading, range=[-math.inf, math.inf]) == {"car": 0.99, "*": 0.01}
    assert mass_of(model, reading, range=[0, math.inf]) == {"bus": 0.99, "*": 0.01}
    widest = model | {"deviation": {"car": 1, "truck": 3, "bus": 1}}
    assert mass_of(widest, reading, range=[0, math.inf]) == {"truck": 0.99, "*": 0.01}


def test_a_state_may_just_name_a_set():
    model = {"kind": "states", "states": {"on": "car|bus", "off": "*"}}
    assert mass_of(model, "on") == {"car|bus": 0.8, "*": 0.2}
    assert mass_of(model, "off") == {"*": 1}


def test_a_set_keeps_all_64_bits():
    names = [f"h{index}" for index in range(64)]
    model = {"kind": "states", "states": {"on": {"h0|h63": 0.5}}}
    assert mass_of(model, "on", names) == {"h0|h63": 0.5, "*": 0.5}


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("lable", 'did you mean "label"'),
        ({"threshold": 1}, "kind is missing (the kinds are states, bins"),
        ("lable", "(the kinds are states, bins"),
        (SIGMOID | {"direction": "rising"}, "give the direction by naming a side"),
        (SIGMOID | {"scale": -1}, "s.model.scale: -1"),
        (GAUSSIAN | {"deviation": {"car": 0}}, "s.model.deviation.car: 0"),
        (GAUSSIAN | {"mean": 4}, "s.model.mean: 4 is not a table; write one such as mean = {"),
        (SWITCH | {"states": {"on": 1}}, "s.model.states.on: 1 is not a table"),
        ("sigmoid", "threshold: missing"),
        (SIGMOID | {"below": "cra"}, 'model.below: "cra" is not in the frame'),
        (SIGMOID | {"above": "car"}, "different hypotheses"),
        (SIGMOID | {"scale": 0}, "greater than 0"),
        (BINS | {"edges": [10, 2]}, "do not rise"),
        (BINS | {"edges": [2]}, "there are 3 for 1 edges"),
        (GAUSSIAN | {"mean": {"car": 1}}, '"truck" has 0 entries'),
        (CONFUSION | {"matrix": MATRIX | {"bus": {}}}, '"bus" has no counts'),
        (SWITCH | {"states": {"on": {}, "ON": {}}}, "are one state"),
        (SWITCH | {"states": {"on": {"car": 0.9, "bus": 0.9}}}, "states.on: the masses sum to 1.8"),
    ],
)
def test_a_bad_model_is_named_in_the_config_error(model, message):
    frame = {"hypotheses": VEHICLES, "ttl": 1, "sources": {"s": {"model": model}}}
    with pytest.raises(ConfigError) as error:
        parse_config({"frames": {"f": frame}})
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("frames", "heading"),
    [
        (["f"], "[frames.NAME]"),
        ({"hypotheses": VEHICLES}, "[frames.NAME]"),
        ({"f": {"hypotheses": VEHICLES, "ttl": 1, "sources": ["s"]}}, "[frames.f.sources.NAME]"),
        ({"f": {"hypotheses": VEHICLES, "ttl": 1, "decision": 1}}, "[frames.f.decision]"),
    ],
)
def test_a_value_in_place_of_a_table_shows_the_heading(frames, heading):
    with pytest.raises(ConfigError, match="is not a table") as error:
        parse_config({"frames": frames})
    assert heading in str(error.value)

"""What a fit on history keeps of the frame in force."""

import tomllib

import pytest

from fusion import Report, Tracker
from fusion.fitting.refitting import in_place_of
from fusion.fitting.toml import to_toml
from fusion.settings import FrameSettings

SIGMOID = {"kind": "sigmoid", "threshold": 600, "scale": 60, "above": "busy"}
DEVICE = {"range": [300, 5000], "health": "report", "stuck_after": "2h", "half_life": "1d"}
OLD = FrameSettings.model_validate(
    {
        "hypotheses": ["empty", "fire", "busy"],
        "ttl": "7d",
        "decision": {"miss_cost": {"fire": 3}, "min_belief": 0.1},
        "sources": {
            "*-co2": DEVICE | {"model": SIGMOID, "reliability": 0.8, "healthy": {"interval": 9}},
            "smoke": {"model": {"kind": "states", "states": {"on": {"fire": 0.999}, "off": {}}}},
            "door": {"model": {"kind": "states", "states": {"open": "busy", "shut": "empty"}}},
            "camera": {"reliability": 0.7, "ttl": "5s"},
        },
    }
)
CURVE = {"at": [400, 800], "scores": {"busy": [-2, 0], "empty": [0, -2]}}
MODELS = [
    {"kind": "scores", "reading": CURVE},
    {"kind": "gaussian", "mean": {"busy": 800, "empty": 400}, "deviation": 200},
]


def refitted(model=MODELS[0], ttl="2s", has_own_costs=False):
    new = {
        "hypotheses": ["busy", "empty"],
        "ttl": ttl,
        "decision": {"probability": "plausibility", "miss_cost": {"busy": 2}},
        "sources": {
            "lab-co2": {"model": model, "range": [390, 900], "healthy": {"interval": 1}},
            "door": {"model": {"kind": "scores", "states": ["shut"]}},
        },
    }
    notes = []
    settings = in_place_of(OLD, FrameSettings.model_validate(new), has_own_costs, notes.append)
    written = tomllib.loads(to_toml(settings, "room"))["frames"]["room"]
    return FrameSettings.model_validate(written), " ".join(notes)


def test_the_users_word_is_kept():
    settings, notes = refitted()
    assert {name: settings.sources[name] for name in OLD.sources} == OLD.sources
    co2 = settings.sources["lab-co2"]
    assert co2.model.kind == "scores"
    assert co2 == OLD.sources["*-co2"].model_copy(update={"model": co2.model, "reliability": 1})
    assert (settings.ttl, settings.hypotheses) == (OLD.ttl, OLD.hypotheses)
    assert (settings.decision.miss_cost, settings.decision.min_belief) == ({"fire": 3}, 0.1)
    assert "sources.lab-co2.reliability" in notes and 'refuse "open"' in notes


def test_a_ttl_can_grow_and_costs_can_be_given():
    settings, _ = refitted(ttl="8d", has_own_costs=True)
    assert (settings.ttl, settings.sources["lab-co2"].ttl) == (OLD.ttl, 8 * 86400)
    assert settings.decision.miss_cost == {"busy": 2}


@pytest.mark.parametrize("model", MODELS)
def test_only_a_kept_source_shows_a_hypothesis_that_no_truth_named(model):
    tracker = Tracker(refitted(model)[0])
    sent = ("lab-co2", 400), ("lab-co2", 800), ("smoke", "on")
    decisions = []
    for time, (source, value) in enumerate(sent, 1):
        tracker.push([Report(entity="lab", source=source, value=value, time=time)])
        decisions.append(tracker.get("lab").decision)
    assert decisions == ["empty", "busy", "fire"]

"""A result field, a setting or a sensor model that lacks one of its parts fails at once."""

import math
from typing import Annotated, Literal, get_args

import numpy as np
import pytest

from fusion import RULES, FrameSettings, Report, Result, Tracker
from fusion.engine import rendering
from fusion.engine.events import EVENT
from fusion.kernels.step.readings import Event
from fusion.limits import Format, NormalRule
from fusion.result import Written
from fusion.settings.decisions import DecisionSettings
from fusion.settings.models import KINDS
from fusion.settings.sensor_model import SensorModel
from fusion.settings.sources import SourceSettings
from tests.oracle.traffic import FRAMES

SETTINGS = FrameSettings(hypotheses=["car", "bus"], ttl="1h")


def with_source(source):
    return FrameSettings(hypotheses=["car", "bus"], ttl="1h", sources={"s": source})


def test_a_result_field_must_say_how_it_is_written(monkeypatch):
    class Longer(Result, frozen=True, kw_only=True):
        doubt: float

    monkeypatch.setattr(rendering, "Result", Longer)
    with pytest.raises(TypeError, match=r"Longer\.doubt: annotate it"):
        Tracker(SETTINGS)


def test_a_result_field_needs_a_value_in_the_kernels(monkeypatch):
    class Longer(Result, frozen=True, kw_only=True):
        doubt: Annotated[float, Written(Format.SHARE)]

    monkeypatch.setattr(rendering, "Result", Longer)
    with pytest.raises(TypeError, match=r"doubt has no value .* float64 to Findings"):
        Tracker(SETTINGS)


def test_that_value_must_have_the_type_of_its_format(monkeypatch):
    class Mistyped(Result, frozen=True, kw_only=True):
        sources: Annotated[float, Written(Format.SHARE)]

    monkeypatch.setattr(rendering, "Result", Mistyped)
    with pytest.raises(TypeError, match=r"sources has no value .* float64"):
        Tracker(SETTINGS)


def test_a_source_setting_needs_a_field_in_the_kernels():
    class Longer(SourceSettings):
        warm_up: float = 0.0

    with pytest.raises(TypeError, match=r"SourcePolicy .* no field for .*warm_up"):
        Tracker(with_source(Longer()))


def test_a_decision_setting_does_too():
    class Longer(DecisionSettings):
        patience: float = 0.0

    with pytest.raises(TypeError, match=r"DecisionPolicy .* no field for .*patience"):
        Tracker(SETTINGS.model_copy(update={"decision": Longer()}))


class Threshold(SensorModel):
    kernel = "sigmoid"
    kind: Literal["threshold"] = "threshold"
    at: float = 5.0

    def parameters(self, frame):
        return {"threshold": self.at, "scale": 1.0, "above": 1, "below": 2}


def tracker_with(model):
    return Tracker(with_source(SourceSettings.model_construct(model=model)))


def test_a_model_that_reuses_a_kernel_is_one_class():
    (result,) = tracker_with(Threshold()).push([Report(entity="e", source="s", value=6)])
    assert result.belief["car"] == pytest.approx(0.99 / (1 + math.exp(-1)), abs=1e-6)


def test_a_model_must_give_exactly_its_kernels_parameters():
    class Forgetful(Threshold):
        def parameters(self, frame):
            return {"threshold": self.at, "above": 1, "below": 2}

    with pytest.raises(TypeError, match=r"SigmoidParameters .* no value for .*scale"):
        tracker_with(Forgetful())


def test_a_model_must_name_a_kernel_that_exists():
    class Misnamed(Threshold):
        kernel = "sigmoids"

    with pytest.raises(TypeError, match="add its kernel sigmoids"):
        tracker_with(Misnamed())


def test_the_random_traffic_uses_every_source_setting_and_every_model():
    sources = [one for frame in FRAMES.values() for one in FrameSettings(**frame).sources.values()]
    used = {name for one in sources for name in one.model_fields_set}
    remedy = "teach it to the oracle, and use it in FRAMES: see docs/extending.md"
    assert used == set(SourceSettings.model_fields), remedy
    assert {one.model.kind for one in sources if one.model} == set(KINDS), remedy


def test_a_frame_can_have_every_rule_but_the_one_that_keeps_the_empty_set():
    assert set(RULES) ^ set(get_args(NormalRule)) == {"conjunctive"}


def test_events_are_packed_as_the_kernels_read_them():
    fields = {"kind": 1, "is_stamped": 6, "slot": 2, "policy": 3, "end": 4, "time": 5.5}
    (event,) = np.frombuffer(EVENT.pack(*fields.values()), Event.dtype)
    assert {name: event[name] for name in Event.field_names()} == fields

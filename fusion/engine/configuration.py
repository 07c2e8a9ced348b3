"""A frame's settings, put into the records that the step reads."""

import hashlib
import math
import zlib
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from fusion.belief.judging import configure_judge
from fusion.engine.source_stats import dissent_memory_ms
from fusion.engine.state import layout_tag
from fusion.frame import Frame
from fusion.kernels import sensors
from fusion.kernels.joint import JointModel
from fusion.kernels.runtime.jit import address, record_arguments
from fusion.kernels.runtime.record import Record
from fusion.kernels.step.context import StepContext
from fusion.kernels.step.health.trend import TrendLimits
from fusion.kernels.step.inspection import digest_name
from fusion.kernels.step.policy import KEEP_ALL, SourcePolicy
from fusion.kernels.step.restating import restate_open_entity
from fusion.limits import HEALTH_MODES, NEVER, NONE, RESULTS_MODES
from fusion.settings import FrameSettings
from fusion.settings.health import HealthyReadings
from fusion.settings.readings import state_code
from fusion.settings.sensor_model import SensorModel


class CompiledModels:
    """Makes sensor models ready for `sensors.sense`. It must live as long as they are used."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._records: list[Record] = []

    def add(self, model: SensorModel | None) -> Any:
        """The model as a `CompiledModel`, for a field of another record."""
        compiled = sensors.CompiledModel(np.zeros(1, sensors.CompiledModel.dtype))
        if model is None:
            return compiled.box[0]
        kernel = getattr(sensors, model.kernel, None)
        if kernel is None:
            raise TypeError(
                f"{model.kind}: add its kernel {model.kernel}() to fusion/kernels/sensors.py"
            )
        _, record = record_arguments(kernel)
        parameters = record(np.zeros(1, record.dtype))
        parameters.fill(model.parameters(self._frame))
        compiled.fill(
            {
                "kernel": address(kernel),
                "parameters": parameters.address(),
                "certainty": model.certainty,
                "window_us": _microseconds(model.window_seconds),
                "baseline_windows": model.baseline_windows,
                "usual": model.baseline_bounds,
                "holds": model.holds_readings,
                "state_codes": list(map(state_code, model.state_names())),
            }
        )
        self._records += parameters, compiled
        return compiled.box[0]

    def add_limits(
        self,
        healthy: HealthyReadings | None,
        model: SensorModel | None,
        name: str,
        policies: Mapping[str, int],
    ) -> Any:
        """`trend_limits` of a named source, for a field of another record."""
        if healthy is None:
            return np.zeros(1, TrendLimits.dtype)[0]
        limits = trend_limits(healthy, model, policies)
        limits.name_digest = digest_name(msgspec.json.encode(name)[1:-1])
        self._records.append(limits)
        return limits.box[0]


def trend_limits(
    healthy: HealthyReadings, model: SensorModel | None, policies: Mapping[str, int]
) -> TrendLimits:
    """A source that `weights` names and the config does not counts as one that never reports."""
    limits = TrendLimits(np.zeros(1, TrendLimits.dtype))
    units = msgspec.json.encode((healthy.mean, healthy.deviation))
    limits.fill(
        {
            "tag": 1 + zlib.crc32(units) % 0xFFFF,
            "name_digest": 0,
            "interval_us": _microseconds(healthy.interval or 0),
            "silent_after_us": _microseconds(healthy.silent_after),
            "mean": healthy.mean,
            "deviation": healthy.deviation or 0,
            "repeats": healthy.repeats or NEVER,
            "repeats_at": list(healthy.repeats_by_number(model).items()),
            "steady": healthy.steady or NEVER,
            "rests": healthy.rests,
            "noise": healthy.noise or math.inf,
            "offset": [healthy.below or math.inf, healthy.above or math.inf],
            "others": [policies.get(name, len(policies)) for name in healthy.weights],
            "weights": list(healthy.weights.values()),
        }
    )
    return limits


def configure_joint(model: JointModel, settings: FrameSettings) -> dict[str, int]:
    """Fill the frame's joint model, if it has one, and return the index of each of its sources."""
    if not settings.joint:
        return {}
    model.size = len(settings.frame)
    model.parameters.fill(settings.joint.parameters(settings.frame))
    return {name: index for index, name in enumerate(settings.joint.sources)}


def configure_step(context: StepContext, settings: FrameSettings) -> CompiledModels:
    """Fill all the settings but the writer's. The caller keeps the models alive."""
    frame = settings.frame
    context.settings.judge_inputs = configure_judge(context.judge, settings)
    context.settings.results = RESULTS_MODES.index(settings.results)
    context.settings.learn = settings.learn
    modes = map(settings.health_of, settings.policies)
    context.settings.has_health = any(mode != "off" for mode in modes)
    context.settings.dissent_memory_ms = dissent_memory_ms(settings)
    context.settings.max_skew_us = _microseconds(settings.max_skew)
    context.settings.dedupe_window_us = _microseconds(settings.dedupe_window)
    digests = (hashlib.sha256(name.casefold().encode()).digest()[:8] for name in frame)
    context.settings.assign("hypothesis_digests", np.frombuffer(b"".join(digests), np.int64))
    for evidence in (context.report.evidence, context.restating.evidence):
        evidence.size, evidence.whole = len(frame), frame.whole
    joint = configure_joint(context.restating.joint, settings)
    holds = any(source.model and source.model.holds_readings for source in settings.policies)
    if (joint or holds) and not settings.learn:  # which reads each report as it first was
        context.settings.restate = address(restate_open_entity)
    context.entity.layout.fill(
        {
            "tag": layout_tag(settings),
            "size": len(frame),
            "whole": frame.whole,
            "policy_count": len(settings.policies),
        }
    )

    models = CompiledModels(frame)
    groups: dict[str | None, int] = {None: 0}
    names = [*settings.sources, ""]
    policies = {name: index for index, name in enumerate(settings.sources)}
    for index, source in enumerate(settings.policies):
        # A setting that is not a plain number or a duration is converted here.
        values = dict(source) | {
            "ttl": settings.ttl_of(source),
            "keep": KEEP_ALL if source.keep == "all" else source.keep,
            "group": groups.setdefault(source.group, len(groups)),
            "health": HEALTH_MODES.index(settings.health_of(source)),
            "range": settings.range_of(source),
            "joint": joint.get(names[index], NONE),
            "model": models.add(source.model),
        }
        for key in ("healthy", "healthy_across"):
            healthy = getattr(source, key)
            values[key] = models.add_limits(healthy, source.model, names[index], policies)
        policy = SourcePolicy(context.settings.policies[index : index + 1])
        policy.fill(dict(map(_with_unit, values.items())))
    return models


def _with_unit(setting: tuple[str, Any]) -> tuple[str, Any]:
    name, value = setting
    if f"{name}_us" in SourcePolicy.field_names():
        return f"{name}_us", _microseconds(value)
    return name, value


def _microseconds(seconds: float) -> int:
    return NEVER if seconds == math.inf else round(seconds * 1e6)

"""A frame's settings as the step reads them, and the weight that they give to a stored report."""

import math

import numpy as np

from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.record import Address, Array, Record, array
from fusion.kernels.sensors import CompiledModel
from fusion.kernels.step.entity import (
    ACCUMULATED,
    HAS_VALUE,
    IS_OUTLIER,
    IS_STATE,
    MUTED,
    Entity,
    StoredReport,
    fault_of,
)
from fusion.kernels.step.health.trend import TrendLimits
from fusion.limits import (
    EXCLUDE,
    FAULT_STATES,
    IS_MUTED,
    LEFT_OUT_REASONS,
    MAX_HYPOTHESES,
    MAX_POLICIES,
    NEVER,
    NONE,
    OUTLIER,
    OUTSIDE_RANGE,
    TOO_OLD,
    VACUOUS,
    WITHDRAWN,
)

KEEP_ALL = 0
_LEAST_DECAY = 1e-100
"""Decay stops here, since a weight that underflowed to 0 would leave an input out."""
_FAULT_REASONS = np.array([NONE, *map(LEFT_OUT_REASONS.index, FAULT_STATES[1:])])


class SourcePolicy(Record):
    """`SourceSettings`, field for field. A duration is `<name>_us`, and NEVER for "never"."""

    reliability: float
    half_life_us: int
    ttl_us: int
    keep: int  # or KEEP_ALL
    group: int  # 0 for none
    health: int  # an index of HEALTH_MODES
    stuck_after_us: int
    healthy: TrendLimits
    healthy_across: TrendLimits
    model: CompiledModel
    range: Array[float] = array(2)
    joint: int  # its index among the sources of the frame's joint model, or NONE


class StepSettings(Record):
    """What the step needs of `FrameSettings`. The judge holds the rest."""

    judge_inputs: Address
    restate: Address  # 0 if no source needs it
    results: int  # an index of RESULTS_MODES
    learn: bool
    has_health: bool  # it is on for some source
    max_skew_us: int
    dedupe_window_us: int
    dissent_memory_ms: int
    hypothesis_digests: Array[int] = array(MAX_HYPOTHESES)  # of their names
    policies: Array[SourcePolicy] = array(MAX_POLICIES)


@kernel
def is_in_range(policy: SourcePolicy, number: float) -> bool:
    return policy.range[0] <= number <= policy.range[1]


@kernel
def weigh(
    policy: SourcePolicy, entity: Entity, stored: StoredReport, time_us: int
) -> tuple[float, int]:
    """Returns (weight, reason) of a stored report at a time. It is discounted by the weight.

    If it gives no input, the weight is 0 and the reason an index of LEFT_OUT_REASONS. Otherwise the
    reason is NONE.
    """
    age_us = max(0, time_us - stored.time_us)
    if not stored.count:
        return 0.0, WITHDRAWN
    if age_us >= policy.ttl_us:
        return 0.0, TOO_OLD
    if stored.flags & MUTED:
        return 0.0, IS_MUTED
    fault = fault_of(entity, stored)
    if fault and policy.health == EXCLUDE:
        return 0.0, _FAULT_REASONS[fault]
    if stored.flags & (HAS_VALUE | IS_STATE) == HAS_VALUE and not is_in_range(policy, stored.value):
        return 0.0, OUTSIDE_RANGE
    if stored.flags & IS_OUTLIER and policy.joint != NONE:
        return 0.0, OUTLIER
    # A total was discounted by its source's reliability report by report.
    weight = 1.0 if stored.flags & ACCUMULATED else policy.reliability
    if policy.half_life_us < NEVER and age_us:
        weight *= max(math.exp(-math.log(2) * age_us / policy.half_life_us), _LEAST_DECAY)
    if not (weight and policy.reliability) or (
        stored.count == 1 and entity.sets[stored.first] == entity.layout.whole
    ):
        return 0.0, VACUOUS
    return weight, NONE

"""Evidence that is not fixed when its report arrives, and so is found again before each evaluation.

A source that holds its reading has window features that move with time. A source of the frame's
joint model has evidence that depends on the other sources' readings.
"""

import math

from fusion.kernels.joint import score_jointly
from fusion.kernels.runtime.jit import entry, kernel
from fusion.kernels.runtime.record import Array
from fusion.kernels.sensors import Evidence, finish, sense, set_number, use_scores
from fusion.kernels.step.context import StepContext
from fusion.kernels.step.entity import (
    HAS_VALUE,
    HAS_WINDOW,
    IS_OUTLIER,
    IS_STATE,
    Entity,
    StoredReport,
)
from fusion.kernels.step.policy import is_in_range, weigh
from fusion.kernels.windows import advance_window, read_window
from fusion.limits import MAX_STORED_SETS, NONE, VACUOUS


def restate_open_entity(step: StepContext) -> int:
    """It is called by address, so that only a frame that needs it waits for it to compile."""
    _restate(step, step.entity)
    return 0


@entry
def restate_state(box: Array[StepContext], entity_box: Array[Entity], time_us: int) -> None:
    """The same for a state that Python has opened."""
    box[0].restating.time_us, box[0].restating.without = time_us, NONE
    _restate(box[0], entity_box[0])


@kernel
def _restate(step: StepContext, entity: Entity) -> None:
    job = step.restating
    is_joint = job.joint.parameters.sources > 0 and _score_jointly(step, entity)
    for index in range(entity.count):
        stored = entity.stored[index]
        policy = step.settings.policies[stored.policy]
        is_member = _is_present_member(step, entity, stored)
        has_window = stored.flags & HAS_WINDOW != 0 and policy.model.window_us > 0
        # A member that is left out gets its own model's evidence, to be compared with the others.
        has_reading = policy.joint != NONE and stored.flags & HAS_VALUE != 0
        if is_member and is_joint and math.isnan(job.joint.readings[policy.joint]):
            stored.flags |= IS_OUTLIER
            is_member = False
        if is_member and is_joint:
            for hypothesis in range(job.evidence.size):
                job.evidence.masses[hypothesis] = job.joint.scores[policy.joint, hypothesis]
            use_scores(job.evidence)
            finish(job.evidence, 1.0)
        elif (has_reading or (has_window and policy.model.holds)) and (
            stored.flags & IS_STATE or is_in_range(policy, stored.value)
        ):
            set_number(job.evidence, stored.value)
            if has_window:
                held_us = max(0, job.time_us - stored.time_us) if policy.model.holds else 0
                elapsed = held_us / policy.model.window_us
                last, windows = stored.window.last, policy.model.baseline_windows
                advance_window(job.window, stored.window, elapsed, last, True, windows)
                read_window(job.window, policy.model.usual, job.evidence.features)
            sense(job.evidence, policy.model)
        else:
            continue
        _replace_sets(entity, stored, job.evidence)


@kernel
def _is_present_member(step: StepContext, entity: Entity, stored: StoredReport) -> bool:
    """Whether a report has a reading for the joint model, and nothing leaves it out."""
    job, policy = step.restating, step.settings.policies[stored.policy]
    if policy.joint == NONE or not stored.flags & HAS_VALUE or stored.name_at == job.without:
        return False
    _, reason = weigh(policy, entity, stored, job.time_us)
    return policy.reliability > 0 and reason in (NONE, VACUOUS)


@kernel
def _score_jointly(step: StepContext, entity: Entity) -> bool:
    joint = step.restating.joint
    for source in range(joint.parameters.sources):
        joint.readings[source] = math.nan
    for index in range(entity.count):
        stored = entity.stored[index]
        stored.flags &= ~IS_OUTLIER
        if _is_present_member(step, entity, stored):
            joint.readings[step.settings.policies[stored.policy].joint] = stored.value
    return score_jointly(joint)


@kernel
def _replace_sets(entity: Entity, stored: StoredReport, evidence: Evidence) -> None:
    """More sets than before go at the end of the pool. If that is full, the old ones stay."""
    if evidence.count > stored.count:
        if entity.sets_used + evidence.count > MAX_STORED_SETS:
            return
        stored.first = entity.sets_used
        entity.sets_used += evidence.count
    stored.count = evidence.count
    for row in range(evidence.count):
        at = stored.first + row
        entity.sets[at], entity.masses[at] = evidence.sets[row], evidence.masses[row]
        entity.exponents[at] = 0

"""Bringing the watches of an entity that other settings, or format 1, left into line."""

from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.memory import clear_record
from fusion.kernels.step.context import StepContext
from fusion.kernels.step.entity import StoredReport, link_watches
from fusion.kernels.step.health.watching import (
    announce_reading,
    end_trouble,
    is_unchanged,
    start_watches,
)
from fusion.limits import HEALTH_OFF, NONE, Ending, Symptom


@kernel
def adopt_entity(step: StepContext) -> None:
    """Start the watches of an entity that has none, and announce what its reports already show."""
    entity = step.entity
    start_watches(step.settings, entity)
    for index in range(entity.count):
        stored = entity.stored[index]
        is_newest = index + 1 == entity.count or entity.stored[index + 1].watch != stored.watch
        if is_newest and entity.watches[stored.watch].signs.fault:
            announce_reading(step, entity.watches[stored.watch], stored, entity.time_us)


@kernel
def follow_settings(step: StepContext, time_us: int) -> bool:
    """Apply a new `health` or `stuck_after` at once. True if that changes the entity's state."""
    entity = step.entity
    count = step.notices.count
    link_watches(entity)
    has_changed = entity.watch_count > 0 and not step.settings.has_health
    for index in range(entity.watch_count):
        watch = entity.watches[index]
        signs = watch.signs
        if step.settings.policies[watch.policy].health == HEALTH_OFF:
            if signs.fault:
                end_trouble(step, watch, Ending.UNWATCHED.value, time_us)
            has_changed |= signs.reading != 0
            leaning = signs.leaning
            clear_record(signs)
            signs.leaning = leaning
    for index in range(entity.count):
        stored = entity.stored[index]
        is_newest = index + 1 == entity.count or entity.stored[index + 1].watch != stored.watch
        if not step.settings.has_health:
            stored.watch = NONE
        elif is_newest and stored.watch != NONE:
            _follow_stuck_after(step, stored, time_us)
    if not step.settings.has_health:
        entity.watch_count = 0
    return has_changed or step.notices.count > count


@kernel
def _follow_stuck_after(step: StepContext, newest: StoredReport, time_us: int) -> None:
    watch, policy = step.entity.watches[newest.watch], step.settings.policies[newest.policy]
    is_stuck = policy.health != HEALTH_OFF and is_unchanged(policy, watch, newest)
    if is_stuck and not watch.signs.fault:
        watch.signs.fault = Symptom.UNCHANGED.value
        announce_reading(step, watch, newest, time_us)
    elif not is_stuck and watch.signs.fault == Symptom.UNCHANGED.value:
        end_trouble(step, watch, Ending.UNWATCHED.value, time_us)

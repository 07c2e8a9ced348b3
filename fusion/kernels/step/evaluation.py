"""An entity's stored reports at a given time: which have expired, and what the rest say."""

import numpy as np

from fusion.kernels.rules.inputs import discount
from fusion.kernels.rules.workspace import Workspace
from fusion.kernels.runtime.jit import call, kernel
from fusion.kernels.step.entity import (
    APPROXIMATE,
    HAS_WINDOW,
    MUTED,
    Entity,
    StoredReport,
    drop_receipts,
)
from fusion.kernels.step.learning.likelihoods import add_learned_input
from fusion.kernels.step.policy import StepSettings, weigh
from fusion.kernels.verdict.records import Judge
from fusion.limits import MAX_EXACT_EXPIRIES, NEVER, NONE, UNKNOWN

CHECKS_PER_HALF_LIFE = 8
"""How often decay is checked for a change of decision or status."""
FADED_HALF_LIVES = 40
"""By then a report has 1e-12 of its weight left, and its decay can change nothing more."""
SETTLED_BASELINES = 21
"""By then a held reading's window features have stopped moving."""


@kernel
def next_times(settings: StepSettings, entity: Entity) -> tuple[int, int]:
    """When a report, a mute or the last receipt next expires, and when decay is next checked.

    Each expiry costs an evaluation of all that is left. So among very many reports, each is dropped
    at the next of a few fixed times. Until then it is left out of any result all the same.
    """
    expiry_us = check_us = NEVER
    for index in range(entity.count):
        stored = entity.stored[index]
        policy = settings.policies[stored.policy]
        due_us = stored.time_us + policy.ttl_us
        if entity.count > MAX_EXACT_EXPIRIES and due_us < expiry_us:
            due_us += -due_us % (policy.ttl_us // MAX_EXACT_EXPIRIES)
        expiry_us = min(expiry_us, due_us)
        if stored.flags & MUTED:
            expiry_us = min(expiry_us, stored.muted_until_us)
        decays = policy.half_life_us < NEVER and stored.count > 0
        if decays and entity.time_us - stored.time_us < FADED_HALF_LIVES * policy.half_life_us:
            check_us = min(check_us, entity.time_us + policy.half_life_us // CHECKS_PER_HALF_LIFE)
        if policy.model.holds and stored.flags & HAS_WINDOW:
            # Its features move ever more slowly, so the checks come further apart.
            held_us, window_us = entity.time_us - stored.time_us, policy.model.window_us
            if held_us < SETTLED_BASELINES * policy.model.baseline_windows * window_us:
                wait_us = max(window_us, held_us) // CHECKS_PER_HALF_LIFE
                check_us = min(check_us, entity.time_us + wait_us)
    if entity.receipt_count:
        newest_us = entity.receipt_times_us[entity.receipt_count - 1]
        expiry_us = min(expiry_us, newest_us + settings.dedupe_window_us)
    return expiry_us, check_us


@kernel
def expire(settings: StepSettings, entity: Entity, time_us: int) -> bool:
    """Drop what has expired, and return whether that calls for a result.

    It does not for receipts, or for a withdrawal whose source has reported since.
    """
    kept = 0
    needs_result = False
    withdrawn = NONE  # the source of the last row, if that was a withdrawal that expired
    for index in range(entity.count):
        stored = entity.stored[index]
        needs_result |= withdrawn not in (NONE, stored.name_at)
        withdrawn = NONE
        if stored.flags & MUTED and stored.muted_until_us <= time_us:
            stored.flags &= ~MUTED
            needs_result = True
        if time_us - stored.time_us < settings.policies[stored.policy].ttl_us:
            entity.stored[kept] = stored
            kept += 1
        elif stored.count:
            needs_result = True
        else:
            withdrawn = stored.name_at
    entity.count = kept
    drop_receipts(entity, time_us - settings.dedupe_window_us)
    return needs_result or withdrawn != NONE


@kernel
def evaluate(
    settings: StepSettings, entity: Entity, judge: Judge, time_us: int, without: int
) -> None:
    """Fill the judge's findings as of a time.

    `without` is the `name_at` of a source to leave out, or NONE. The judge knows each source by the
    index of its first stored report that gives an input.
    """
    work = judge.work
    work.input_count = 0
    approximate = False
    source = name_at = NONE
    for index in range(entity.count):
        stored = entity.stored[index]
        policy = settings.policies[stored.policy]
        weight, _ = weigh(policy, entity, stored, time_us)
        stored.weight = weight
        if not weight or stored.name_at == without:
            continue
        if stored.name_at != name_at:
            source, name_at = index, stored.name_at
        judge.sources[work.input_count] = source
        judge.groups[work.input_count] = policy.group
        if not add_learned_input(work, entity, stored):
            add_stored_input(work, entity, stored)
        discount(work, weight)
        approximate |= stored.flags & APPROXIMATE != 0
    # The source that is left out may be the cause of the decision that hysteresis would hold.
    judge.previous = NONE if entity.status == UNKNOWN or without != NONE else entity.decision
    call(settings.judge_inputs, judge)
    judge.findings.approximate |= approximate


@kernel
def add_stored_input(work: Workspace, entity: Entity, stored: StoredReport) -> None:
    start = work.starts[work.input_count]
    for index in range(stored.count):
        row, stored_row = np.uint64(start + index), np.uint64(stored.first + index)
        work.sets[row] = entity.sets[stored_row]
        work.masses[row] = entity.masses[stored_row]
        work.exponents[row] = entity.exponents[stored_row]
    work.input_count += 1
    work.starts[work.input_count] = start + stored.count

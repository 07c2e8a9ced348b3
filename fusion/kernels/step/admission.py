"""What one report does to what is stored for its entity."""

from fusion.kernels.rules.inputs import add_focal_set, begin_input, discount
from fusion.kernels.rules.terms import list_inputs
from fusion.kernels.rules.workspace import DONE
from fusion.kernels.runtime.jit import call, kernel
from fusion.kernels.sensors import add_evidence_input, sense
from fusion.kernels.step.context import StepContext
from fusion.kernels.step.dissent import copy_sample
from fusion.kernels.step.entity import (
    ACCUMULATED,
    APPROXIMATE,
    HAS_ID,
    HAS_READING,
    HAS_WINDOW,
    PAGE_RECEIPTS,
    StoredReport,
    add_name,
    add_set,
    drop_receipts,
    find_source,
    insert,
)
from fusion.kernels.step.evaluation import add_stored_input
from fusion.kernels.step.heap import EntitySlot
from fusion.kernels.step.mutes import muted_until_us, set_mute
from fusion.kernels.step.policy import KEEP_ALL, SourcePolicy, is_in_range
from fusion.kernels.step.resends import (
    NOT_LOADED,
    add_receipts,
    find_stored_copy,
    has_receipt,
    make_receipts,
    may_be_resend,
    resend_window_us,
)
from fusion.kernels.windows import advance_window, read_window, start_window
from fusion.limits import (
    APPLIED,
    DAMAGED,
    DUPLICATE,
    ENTITY_FULL,
    MAX_STORED,
    MAX_STORED_SETS,
    NEEDS_PAGES,
    NONE,
    SUPERSEDED,
)

MAX_ACCUMULATED_SETS = 1024
"""Focal sets of a total under keep = "all"."""


@kernel
def admit(step: StepContext, slot: EntitySlot) -> int:
    """Store the incoming report, unless it is a resend, too late or too much. Gives its outcome."""
    name, size = step.report.name, step.report.name_size
    time_us = max(step.cursor.arrival_us, step.entity.time_us)
    step.report.muted_until_us = muted_until_us(step.mutes, name, size, slot.name, time_us)
    first, end = find_source(step.entity, name, size)
    step.report.is_repeat = first < end
    step.report.first = first
    step.report.watch = step.entity.stored[first].watch if first < end else NONE
    if step.settings.policies[step.report.policy].keep == KEEP_ALL:
        return _keep_all(step, slot, first, end)
    return _keep_newest(step, first, end)


@kernel
def _keep_newest(step: StepContext, first: int, end: int) -> int:
    """`first` and `end` bound the stored reports of the report's source, here and below."""
    entity, report = step.entity, step.report
    evidence = report.evidence
    policy = step.settings.policies[report.policy]
    keep = policy.keep
    copy = find_stored_copy(report, entity, first, end)
    if copy != NONE:
        later_us = report.time_us - entity.stored[copy].time_us
        if later_us <= resend_window_us(step.settings, policy):
            return DUPLICATE
    position = first  # by time
    for index in range(first, end):
        position += entity.stored[index].time_us <= report.time_us
    has_withdrawal = first < end and not entity.stored[first].count
    oldest = first + has_withdrawal
    if position < oldest or end - position >= keep:
        return SUPERSEDED
    if not evidence.count:  # a withdrawal displaces all before it
        gone_first, gone_end = first, position
    elif copy != NONE:  # a later reading or a late resend: either way it counts once
        gone_first, gone_end = copy, copy + 1
    else:  # it displaces the oldest report, if there are enough
        gone_first, gone_end = oldest, oldest + max(0, end - oldest + 1 - keep)
    has_window = policy.model.window_us > 0 and report.value_flags != 0
    most_sets = evidence.size if has_window else evidence.count
    if not _has_room(step, gone_first, gone_end, most_sets):
        return ENTITY_FULL
    stored = _prepare(step, first, end)
    stored.flags |= report.value_flags
    stored.value = report.value
    if has_window:
        _sense_in_window(
            step, policy, stored, entity.stored[position - 1] if position > first else stored
        )
    for row in range(evidence.count):
        add_set(entity, evidence.sets[row], evidence.masses[row], 0)
    stored.count = evidence.count
    if report.id:
        stored.flags |= HAS_ID
        stored.id = report.id
    insert(entity, stored, position, gone_first, gone_end)
    return APPLIED


@kernel
def _sense_in_window(
    step: StepContext, policy: SourcePolicy, stored: StoredReport, before: StoredReport
) -> None:
    """Carry on the window of the source's report before this one, and find the evidence.

    `before` is `stored` itself if there is none. A reading out of range repeats the last.
    """
    evidence, model = step.report.evidence, policy.model
    is_usable = is_in_range(policy, evidence.number)
    if before.flags & HAS_WINDOW:
        elapsed = (stored.time_us - before.time_us) / model.window_us
        reading = evidence.number if is_usable else before.window.last
        advance_window(
            stored.window, before.window, elapsed, reading, model.holds, model.baseline_windows
        )
    elif is_usable:
        start_window(stored.window, evidence.number)
    else:
        return
    stored.flags |= HAS_WINDOW
    if is_usable:
        read_window(stored.window, model.usual, evidence.features)
        sense(evidence, model)


@kernel
def _has_room(step: StepContext, gone_first: int, gone_end: int, new_sets: int) -> bool:
    """Whether a report of `new_sets` fits the entity's limits, once a range of reports is gone."""
    entity = step.entity
    likelihoods = entity.layout.size if step.settings.learn else 0
    rows = new_sets + likelihoods
    most_rows = rows + entity.sets_used + entity.count * likelihoods
    if entity.count < MAX_STORED and most_rows <= MAX_STORED_SETS:
        return True
    for index in range(entity.count):
        if not gone_first <= index < gone_end:
            rows += entity.stored[index].count + likelihoods
    return entity.count - (gone_end - gone_first) < MAX_STORED and rows <= MAX_STORED_SETS


@kernel
def _prepare(step: StepContext, first: int, end: int) -> StoredReport:
    """The incoming report as it will be stored, with no focal sets yet."""
    entity, report = step.entity, step.report
    if first < end:
        name_at = entity.stored[first].name_at
    else:
        name_at = add_name(entity, report.name, report.name_size)
    stored = report.stored
    stored.name_at, stored.name_size = name_at, report.name_size
    stored.policy = report.policy
    stored.watch = report.watch
    stored.flags = 0
    stored.time_us = stored.unchanged_since_us = report.time_us
    stored.first, stored.count = entity.sets_used, 0
    if report.has_reading:
        stored.flags = HAS_READING
        stored.reading = report.reading
    set_mute(stored, report.muted_until_us)
    if first < end:
        copy_sample(entity.stored[first], stored)
    return stored


@kernel
def _keep_all(step: StepContext, slot: EntitySlot, first: int, end: int) -> int:
    entity, report = step.entity, step.report
    window_start_us = max(step.cursor.arrival_us, entity.time_us) - step.settings.dedupe_window_us
    drop_receipts(entity, window_start_us)
    make_receipts(report, step.settings)
    if may_be_resend(report, entity, first, end):
        if entity.paged.end and slot.pages in (NOT_LOADED, NONE):
            return NEEDS_PAGES if slot.pages == NOT_LOADED else DAMAGED
        if has_receipt(report.receipts, entity, slot.pages, window_start_us):
            return DUPLICATE
    if not report.evidence.count:
        if not _has_room(step, first, end, 0):
            return ENTITY_FULL
        insert(entity, _prepare(step, first, end), end, first, end)
    elif not _accumulate(step, first, end):
        return ENTITY_FULL
    add_receipts(report.receipts, entity, step.cursor.arrival_us)
    slot.has_pages |= entity.receipt_count >= 2 * PAGE_RECEIPTS
    return APPLIED


@kernel
def _accumulate(step: StepContext, first: int, end: int) -> bool:
    """Fold the report into the first of its source's totals that it does not wholly contradict.

    If there is none it starts another, so that total conflict becomes a status and no evidence is
    lost. Totals have disjoint cores, so a source has at most one for each hypothesis.
    """
    entity, work = step.entity, step.judge.work
    position = first
    while not _combine(step, position, end):
        position += 1
    if not _has_room(step, position, min(position + 1, end), work.fused.count):
        return False
    if position == end:
        insert(entity, _prepare(step, first, end), position, position, position)
        end += 1
    report = step.report
    for index in range(first, end):  # all its totals take the time of the source's newest report
        if entity.stored[index].count:
            report.time_us = max(report.time_us, entity.stored[index].time_us)
    total = entity.stored[position]
    total.flags |= ACCUMULATED | (APPROXIMATE if work.approximate else 0)
    total.first, total.count = entity.sets_used, work.fused.count
    for row in range(work.fused.count):
        add_set(entity, work.fused.sets[row], work.fused.masses[row], work.fused.exponents[row])
    for index in range(first, end):
        if entity.stored[index].flags & ACCUMULATED:
            entity.stored[index].time_us = report.time_us
    return True


@kernel
def _combine(step: StepContext, position: int, end: int) -> bool:
    """Dempster's rule on the report and the total at a position, which at `end` is vacuous.

    False if there is no total there, or if the two are in total conflict.
    """
    work = step.judge.work
    work.input_count = 0
    if position == end:
        begin_input(work)
        add_focal_set(work, work.whole, 1.0, 0)
    elif step.entity.stored[position].flags & ACCUMULATED:
        add_stored_input(work, step.entity, step.entity.stored[position])
    else:
        return False
    add_evidence_input(work, step.report.evidence)
    reliability = step.settings.policies[step.report.policy].reliability
    # What is added to a total cannot be taken out again, so a muted report adds nothing.
    discount(work, 0.0 if step.report.muted_until_us else reliability)
    list_inputs(work)
    usual_max_sets = work.max_sets
    work.max_sets = MAX_ACCUMULATED_SETS
    work.approximate = False
    outcome = call(work.conjoin, work)
    work.max_sets = usual_max_sets
    return bool(outcome == DONE)

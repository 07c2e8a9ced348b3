"""What a report, a timer or a lookup does to the open entity, and the result that it gives."""

from fusion.kernels.runtime.jit import call, kernel
from fusion.kernels.runtime.memory import NEWLINE, get_byte, line_size, put_byte
from fusion.kernels.runtime.record import Address
from fusion.kernels.step.context import StepContext
from fusion.kernels.step.dissent import count_dissent, join_round
from fusion.kernels.step.entity import Entity, clear, find_source
from fusion.kernels.step.evaluation import evaluate, expire, next_times
from fusion.kernels.step.health.adoption import follow_settings
from fusion.kernels.step.health.peers import compare_peers
from fusion.kernels.step.health.review import review
from fusion.kernels.step.health.watching import drop_watches, note_health
from fusion.kernels.step.heap import EntitySlot
from fusion.kernels.step.learning.update import learn
from fusion.kernels.step.mutes import follow_mutes
from fusion.kernels.step.render import render
from fusion.kernels.step.sources import count_report
from fusion.kernels.verdict.judge import conflict_measure
from fusion.kernels.verdict.records import Judge
from fusion.limits import LATEST, MEASURE_STEPS, NONE, OFF, TO_CHANGES, TO_RESULTS

_QUOTE = ord('"')
MAX_LEAD_US = 1_000_000
"""An entity whose time is further ahead of the clock than this is taken back to it."""


@kernel
def rewind(step: StepContext, slot: EntitySlot) -> None:
    """Make all that an entity holds no newer than the incoming report: the clock was set back.

    Otherwise its new reports would be superseded, or too old to count, until the clock caught up.
    """
    entity, cursor = step.entity, step.cursor
    slot.changed = cursor.has_rewound = True
    entity.time_us = now_us = cursor.arrival_us
    newest_us = min(now_us, max(step.report.time_us, now_us - MAX_LEAD_US))
    for index in range(entity.count):
        stored = entity.stored[index]
        stored.time_us = min(stored.time_us, newest_us)
        stored.unchanged_since_us = min(stored.unchanged_since_us, newest_us)
    for index in range(entity.watch_count):
        watch = entity.watches[index]
        watch.heard_us = min(watch.heard_us, now_us)
        watch.unchanged_since_us = min(watch.unchanged_since_us, newest_us)
    for index in range(entity.receipt_count):
        entity.receipt_times_us[index] = min(entity.receipt_times_us[index], now_us)
    entity.paged.marked_us = min(entity.paged.marked_us, now_us)


@kernel
def run_timer(step: StepContext, slot: EntitySlot) -> bool:
    """Run the entity's next expiry or check of decay. False if none is due."""
    entity = step.entity
    expiry_us, check_us = next_times(step.settings, entity)
    due_us = min(expiry_us, check_us)
    if due_us > step.cursor.arrival_us:
        return False
    slot.changed = True
    time_us = max(due_us, entity.time_us)
    is_expiry = expiry_us <= check_us
    if not is_expiry or expire(step.settings, entity, time_us):
        _evaluate(step, time_us, NONE)
        changed = _adopt_findings(entity, step.judge, time_us)
        if is_expiry or changed:
            _publish(step, slot, time_us, 0, changed)
    if is_expiry:
        drop_watches(step, time_us)
    if not entity.count:
        clear(entity)
    return True


@kernel
def note_reading(step: StepContext, slot: EntitySlot) -> int:
    """Count the reading that was just stored, and return its source's slot. More may follow it."""
    report = step.report
    slot.changed = True
    applied = step.applied[step.cursor.applied]
    step.cursor.applied += 1
    applied.name, applied.name_size = report.name, report.name_size
    applied.policy = report.policy
    applied.is_repeat = report.is_repeat
    join_round(step.entity, report.first)
    applied.source = count_report(step.sources, report)
    note_health(step, applied.source, slot.name)
    return applied.source


@kernel
def fuse(step: StepContext, slot: EntitySlot) -> None:
    """All of a report's readings are stored, and listed in `step.applied`: give its one result."""
    entity = step.entity
    time_us = max(step.cursor.arrival_us, entity.time_us)
    if step.settings.learn:
        _learn(step, time_us)
    _evaluate(step, time_us, NONE)
    compare_peers(step.peers, step.settings, entity)
    if step.settings.has_health and review(step, time_us):
        _evaluate(step, time_us, NONE)
    count_dissent(
        step.sources, step.peers, entity, time_us // 1000, step.settings.dissent_memory_ms
    )
    changed = _adopt_findings(entity, step.judge, time_us)
    _publish(step, slot, time_us, step.cursor.cause, changed)


@kernel
def _learn(step: StepContext, time_us: int) -> None:
    repeats = 0
    for index in range(step.cursor.applied):
        repeats += step.applied[index].is_repeat
    prior = step.judge.decision.prior
    learn(step.learning, step.sources, step.entity, step.settings, prior, time_us, repeats)


@kernel
def rejudge(step: StepContext, slot: EntitySlot) -> None:
    """Judge the entity by new settings. Only a new status or decision gives a result."""
    entity = step.entity
    if not entity.count:
        return
    last_time_us, last_measure = entity.time_us, entity.measure
    time_us = max(step.cursor.arrival_us, last_time_us)
    slot.changed |= follow_settings(step, time_us)
    slot.changed |= follow_mutes(step.mutes, entity, slot.name, time_us)[0]
    _evaluate(step, time_us, NONE)
    if _adopt_findings(entity, step.judge, time_us):
        slot.changed = True
        _publish(step, slot, time_us, 0, True)
    else:
        entity.time_us = last_time_us
        slot.changed |= entity.measure != last_measure


@kernel
def remute(step: StepContext, slot: EntitySlot) -> None:
    """Follow new mutes. As with an expiry, a report that is left out or back gives a result."""
    entity = step.entity
    time_us = max(step.cursor.arrival_us, entity.time_us)
    has_changed, has_toggled = follow_mutes(step.mutes, entity, slot.name, time_us)
    slot.changed |= has_changed
    if has_toggled:
        _evaluate(step, time_us, NONE)
        _publish(step, slot, time_us, 0, _adopt_findings(entity, step.judge, time_us))


@kernel
def answer(step: StepContext, slot: EntitySlot) -> None:
    """Give the result as of the lookup's time, without its source if it names one."""
    entity = step.entity
    time_us = max(step.cursor.arrival_us, entity.time_us)
    source = step.cursor.source
    without = NONE
    if get_byte(source)[0] == _QUOTE:
        first, end = find_source(entity, source + 1, line_size(source) - 2)
        if first < end:
            without = entity.stored[first].name_at
    _evaluate(step, time_us, without)
    _write_result(step, slot, time_us, 0, TO_RESULTS)


@kernel
def _evaluate(step: StepContext, time_us: int, without: int) -> None:
    if step.settings.restate:
        step.restating.time_us, step.restating.without = time_us, without
        call(step.settings.restate, step)
    evaluate(step.settings, step.entity, step.judge, time_us, without)


@kernel
def _adopt_findings(entity: Entity, judge: Judge, time_us: int) -> bool:
    """Make them the entity's last evaluation. True if they change its status or its decision."""
    findings = judge.findings
    changed = findings.status != entity.status or findings.decision != entity.decision
    entity.time_us = time_us
    entity.status = findings.status
    entity.decision = findings.decision
    entity.measure = int(conflict_measure(judge) * MEASURE_STEPS + 0.5)
    return changed


@kernel
def _publish(
    step: StepContext, slot: EntitySlot, time_us: int, cause: Address, changed: bool
) -> None:
    """Write the findings for the streams that the frame's `results` setting sends them to."""
    if step.settings.results == LATEST and slot.last_row != NONE:
        step.writer.rows[slot.last_row].route &= ~TO_RESULTS
    route = TO_CHANGES if changed else 0
    if step.settings.results != OFF:
        route |= TO_RESULTS
    _write_result(step, slot, time_us, cause, route)


@kernel
def _write_result(
    step: StepContext, slot: EntitySlot, time_us: int, cause: Address, route: int
) -> None:
    writer, findings = step.writer, step.judge.findings
    slot.last_row = writer.row_count
    row = writer.rows[writer.row_count]
    writer.row_count += 1
    row.time_us = time_us
    row.event = step.cursor.event
    row.route = route
    row.status, row.decision = findings.status, findings.decision
    row.conflict, row.disagreement = findings.conflict, findings.disagreement
    row.suspect = NONE if findings.suspect == NONE else step.entity.stored[findings.suspect].policy
    row.start, row.size = writer.text_end - writer.text, 0
    if route:
        writer.heading.entity = slot.name
        writer.heading.time = time_us
        writer.heading.cause = cause
        end = render(writer, step.entity, step.judge.work.fused, writer.text_end)
        row.size = end - writer.text_end
        writer.text_end = put_byte(end, NEWLINE)

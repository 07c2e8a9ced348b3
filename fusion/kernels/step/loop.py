"""The step: (states, events) -> (states, results, outcomes, timers).

Events are taken in order. Each is checked, runs its entity's due timers, and then acts.
So nothing depends on where one batch ends and the next begins. A report with `values` is
checked and stored reading by reading, and then judged once.
"""

import math

from fusion.kernels.runtime.jit import entry, kernel
from fusion.kernels.runtime.memory import next_line, start_of
from fusion.kernels.runtime.record import Array, Bits, Byte, Int32
from fusion.kernels.step.actions import (
    MAX_LEAD_US,
    answer,
    fuse,
    note_reading,
    rejudge,
    remute,
    rewind,
    run_timer,
)
from fusion.kernels.step.admission import admit
from fusion.kernels.step.context import StepContext
from fusion.kernels.step.entity import MAX_OPEN_EVENTS
from fusion.kernels.step.health.adoption import adopt_entity
from fusion.kernels.step.health.notices import ENOUGH_NOTICES
from fusion.kernels.step.health.watching import lacks_watches
from fusion.kernels.step.heap import EntitySlot, clear_timer, fill_slots, set_timer, store
from fusion.kernels.step.packing import unpack
from fusion.kernels.step.readings import Event, ReadingRow, list_readings
from fusion.kernels.step.render import MAX_ROWS, ResultWriter
from fusion.kernels.step.report import digest_reading, read_masses, read_report, read_value
from fusion.limits import (
    APPLIED,
    BAD_MASS,
    DAMAGED,
    MASS,
    NEEDS_PAGES,
    NEVER,
    NONE,
    QUERY,
    REJECTED,
    REJUDGE,
    REMUTE,
    SKIP,
    VALUE,
    WAKE,
)

MAX_EFFORT = 1 << 22
"""After this much work, a few milliseconds' worth, Python is asked whether to go on."""


@entry
def run(
    box: Array[StepContext],
    events: Array[Event],
    slots: Array[EntitySlot],
    sizes: bytes,
    keys: Array[Bits],
    numbers: Array[float],
    source_lists: Array[Int32],
    names: bytes,
    causes: bytes,
    arrivals_us: Array[int],
    readings: Array[ReadingRow],
    outcomes: Array[Byte],
    resume: bool,
) -> tuple[bool, int, int, bool, bool]:
    """Work through the events until all are done, or until Python must look at it and resume it.

    It fills `readings` and their `outcomes`. Returns: done, the count and the bytes of the results,
    whether those fill the writer, which a resumption then empties, and whether a source is new.
    """
    step = box[0]
    cursor, writer = step.cursor, step.writer
    if not resume:
        cursor.event = cursor.reading = cursor.done_readings = cursor.applied = 0
        cursor.has_run_timers = False
        event_names = fill_slots(step.heap, slots, start_of(sizes), start_of(names))
        list_readings(readings, events, source_lists, event_names)
        cursor.cause = start_of(causes)
        cursor.has_rejected = cursor.has_rewound = step.sources.has_new = False
        cursor.effort = 0
    cursor.needs_pages = False
    if not resume or _is_full(writer):
        writer.text_end = writer.text
        writer.row_count = 0
        for index in range(len(slots)):
            slots[index].last_row = NONE

    while _has_room(step) and cursor.event < len(events):
        event, reading = events[cursor.event], readings[cursor.reading]
        cursor.arrival_us = arrivals_us[cursor.event]
        cursor.source = reading.source
        # 1. Check the reading.
        outcome = _check(step, event, reading, keys, numbers)
        # 2. Open its entity.
        if outcome == APPLIED and not _open(step, slots, event.slot):
            outcome = DAMAGED
        if outcome == APPLIED:
            slot = slots[event.slot]
            if not cursor.has_run_timers:  # once for a report, and once for each timer
                cursor.effort += _take_effort(step, slot)
            cursor.effort += 4 * step.entity.count  # to find the reading's source
            if lacks_watches(step.settings, step.entity):
                adopt_entity(step)
                slot.changed = True
                continue  # its notices may have used up the room
            if step.entity.time_us > cursor.clock_us + MAX_LEAD_US:
                rewind(step, slot)
            # 3. Run one timer that is due, and come back: its result may have used up the room.
            if not cursor.has_run_timers and run_timer(step, slot):
                continue
            cursor.has_run_timers = True
            # 4. Act.
            if event.kind == WAKE:
                clear_timer(step.entity, slot, cursor.arrival_us)
            elif event.kind == QUERY:
                answer(step, slot)
            elif event.kind == REJUDGE:
                rejudge(step, slot)
            elif event.kind == REMUTE:
                remute(step, slot)
            else:
                outcome = admit(step, slot)
                if outcome == NEEDS_PAGES:
                    cursor.needs_pages = True
                    break
                if outcome == APPLIED:
                    reading.source_slot = note_reading(step, slot)
        outcomes[cursor.reading] = outcome
        cursor.has_rejected |= outcome > REJECTED
        cursor.reading += 1
        if reading.is_last:
            # 5. All of the report's readings are stored, so judge.
            if cursor.applied:
                fuse(step, slots[event.slot])
            cursor.applied = 0
            cursor.has_run_timers = False
            cursor.event += 1
            cursor.done_readings = cursor.reading
            cursor.cause = next_line(cursor.cause)

    cursor.effort = 0
    done = cursor.event == len(events) and _has_room(step)
    if done:
        _close(step, slots)
    text_size = writer.text_end - writer.text
    return done, writer.row_count, text_size, _is_full(writer), step.sources.has_new


@kernel
def _has_room(step: StepContext) -> bool:
    """Whether one more state and one more result fit, however large, and more work."""
    has_time = step.cursor.effort < MAX_EFFORT and step.notices.count < ENOUGH_NOTICES
    return has_time and step.heap.used < step.heap.limit and not _is_full(step.writer)


@kernel
def _is_full(writer: ResultWriter) -> bool:
    return writer.row_count >= MAX_ROWS or writer.text_end >= writer.text_limit


@kernel
def _take_effort(step: StepContext, slot: EntitySlot) -> int:
    """The cost of the last combination, and of one more pass over the open entity."""
    work = step.judge.work
    effort = work.effort + slot.size + 16 * step.entity.sets_used
    work.effort = 0
    return effort


@kernel
def _check(
    step: StepContext, event: Event, reading: ReadingRow, keys: Array[Bits], numbers: Array[float]
) -> int:
    """Returns why the reading is rejected, or APPLIED. A report's becomes the incoming report."""
    if reading.kind == SKIP:
        return REJECTED
    if reading.kind not in (MASS, VALUE):
        return APPLIED
    report, cursor = step.report, step.cursor
    policy = step.settings.policies[reading.policy]
    first, end = int(reading.first), int(reading.end)
    outcome = read_report(report, event, reading, cursor.arrival_us, step.settings)
    can_stick = policy.stuck_after_us < NEVER
    is_raw = reading.kind == VALUE and first < end
    report.is_offline = is_raw and math.isnan(numbers[first])  # `settings.readings.OFFLINE`
    if report.is_offline:
        is_raw, end = False, first
    report.has_reading = can_stick or (is_raw and report.is_known_by_id)
    report.reading = digest_reading(keys, numbers, first, end, True)
    report.short_reading = report.reading & 0xFFFFFFFF
    if report.has_reading and not can_stick:
        # A resend is compared by its sets anyway, and their bits change with the hypotheses' order.
        report.reading = digest_reading(keys, numbers, first, end, False)
    if first == end:  # a withdrawal
        report.evidence.count = 0
    elif reading.kind == VALUE:
        read_value(report, policy, keys, numbers, first, end)
    elif not read_masses(report.evidence, step.judge.work, keys, numbers, first, end):
        return BAD_MASS
    return outcome


@kernel
def _open(step: StepContext, slots: Array[EntitySlot], index: int) -> bool:
    """Make an entity the open one. False if its state is damaged."""
    heap = step.heap
    if heap.open_slot == index and heap.open_events < MAX_OPEN_EVENTS:
        heap.open_events += 1
        return True
    _close(step, slots)
    if not unpack(step.entity, heap.start + slots[index].at, slots[index].size):
        return False
    heap.open_slot = index
    heap.open_events = 1
    slots[index].has_pages |= step.entity.paged.end > 0
    return True


@kernel
def _close(step: StepContext, slots: Array[EntitySlot]) -> None:
    """Set the open entity's timer, and put its state back in the heap."""
    if step.heap.open_slot == NONE:
        return
    slot = slots[step.heap.open_slot]
    step.heap.open_slot = NONE
    if not step.cursor.applied:  # or else it is only being packed between two readings
        set_timer(step.settings, step.entity, slot, step.cursor.arrival_us)
    if slot.changed:
        store(step.heap, step.entity, slot)

"""The open entity's watches: starting one, what a reading adds to it, and dropping it."""

from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.memory import clear_record, same_bytes, start_of
from fusion.kernels.runtime.record import Address
from fusion.kernels.step.context import StepContext
from fusion.kernels.step.entity import (
    HAS_READING,
    MAX_WATCHES,
    Entity,
    StoredReport,
    link_watches,
    name_of,
)
from fusion.kernels.step.health.across import note_across, stop_watching_across
from fusion.kernels.step.health.common import add_notice, count_outside, is_outside, lengthen_gap
from fusion.kernels.step.health.notices import Notice, add_name_line
from fusion.kernels.step.health.trend import follow_trend
from fusion.kernels.step.health.watch import (
    HAS_CHANGED,
    HAS_REPORTED,
    HAS_WITHDRAWN,
    IS_OFFLINE,
    IS_SPELL_COUNTED,
    MOST_MS,
    REGULAR,
    Signs,
    Watch,
)
from fusion.kernels.step.policy import SourcePolicy, StepSettings
from fusion.limits import HEALTH_OFF, NEVER, NONE, Ending, Symptom

HEARTBEATS = 4
EVEN_GAPS = 20
"""A source is regular after so many even gaps: before an unchanged reading, or before any."""


@kernel
def note_health(step: StepContext, source: int, entity_line: Address) -> None:
    """Take in the reading that was just stored. `source` is its slot."""
    entity, report = step.entity, step.report
    policy = step.settings.policies[report.policy]
    if policy.health == HEALTH_OFF:
        stop_watching_across(step, source)
    if not step.settings.has_health:
        return
    count = entity.watch_count
    index = report.watch
    if index == NONE:
        index = _find_watch(entity, entity.stored[report.first])
    newest = _attach(entity, report.first, index)
    if index == NONE or policy.health == HEALTH_OFF:
        return
    watch, is_new = entity.watches[index], index == count
    signs = watch.signs
    if report.is_offline and signs.marks & IS_OFFLINE:  # it has still not been heard from
        return
    time_us = max(step.cursor.arrival_us, entity.time_us)
    is_same = not is_new and signs.reading == report.short_reading
    if report.time_us >= newest.time_us:  # a late one says nothing about the present reading
        if not is_same or (report.watch == NONE and signs.fault != Symptom.UNCHANGED.value):
            watch.unchanged_since_us = report.time_us
        _note_reading(step, policy, watch, is_same, time_us)
    if policy.healthy.tag and policy.healthy.silent_after_us < NEVER:
        signs.regularity = REGULAR
    elif not is_new and time_us // 1_000_000 != watch.heard_us // 1_000_000:
        _note_gap(signs, min(time_us // 1000 - watch.heard_us // 1000, MOST_MS), is_same)
    watch.heard_us = time_us
    signs.quiet_ms = 0
    signs.marks |= HAS_REPORTED
    note_across(step, source, entity_line, is_new)
    signs.shared_fault = step.sources.shared[source].signs.fault


@kernel
def _note_reading(
    step: StepContext, policy: SourcePolicy, watch: Watch, is_same: bool, time_us: int
) -> None:
    report, signs = step.report, watch.signs
    signs.marks &= ~(HAS_WITHDRAWN | IS_OFFLINE)
    if not report.evidence.count:
        signs.marks |= HAS_WITHDRAWN | (IS_OFFLINE if report.is_offline else 0)
    if not is_same:
        signs.reading = report.short_reading
        signs.marks = (signs.marks | HAS_CHANGED) & ~IS_SPELL_COUNTED
        signs.spells = signs.spell = signs.witness = signs.trend.repeats = 0
    if is_outside(policy, report):
        count_outside(signs)
    elif report.value_flags:
        signs.outside = max(signs.outside - 1, 0)
        if policy.healthy.tag:
            number = report.evidence.number
            follow_trend(signs.trend, policy.healthy, number, is_same, watch.heard_us, time_us)


@kernel
def _note_gap(signs: Signs, gap_ms: int, is_same: bool) -> None:
    """A device that sends only on change has uneven gaps, so it never becomes regular."""
    if signs.regularity < REGULAR:
        points = 1
        if 10 * abs(gap_ms - signs.last_gap_ms) <= gap_ms:
            points = REGULAR // (HEARTBEATS if is_same else EVEN_GAPS)
            signs.longest_gap_ms -= signs.longest_gap_ms // 50
        is_long = 3 * gap_ms >= signs.longest_gap_ms
        signs.regularity = min(signs.regularity + points, REGULAR) if is_long else 0
    elif not signs.fault:  # a pause of the whole entity is no gap of this source's
        gap_ms = min(gap_ms, signs.longest_gap_ms + signs.quiet_ms)
    signs.last_gap_ms = gap_ms if signs.regularity < REGULAR else 0
    lengthen_gap(signs, gap_ms)


@kernel
def _find_watch(entity: Entity, stored: StoredReport) -> int:
    """The watch of a source that had no stored report, or a new one. NONE if there is no room."""
    name, size = name_of(entity, stored), stored.name_size
    for index in range(entity.watch_count):
        watch = entity.watches[index]
        if watch.name_size == size and same_bytes(
            start_of(entity.names) + watch.name_at, name, size
        ):
            return index
    return _add_watch(entity, stored)


@kernel
def _add_watch(entity: Entity, stored: StoredReport) -> int:
    if entity.watch_count == MAX_WATCHES:
        return NONE
    watch = entity.watches[entity.watch_count]
    entity.watch_count += 1
    clear_record(watch)
    watch.name_at, watch.name_size, watch.policy = stored.name_at, stored.name_size, stored.policy
    watch.heard_us = watch.unchanged_since_us = stored.time_us
    return entity.watch_count - 1


@kernel
def _attach(entity: Entity, first: int, watch: int) -> StoredReport:
    """Give a watch to the source whose stored reports start at `first`, and return its newest."""
    index = first
    while index < entity.count and entity.stored[index].name_at == entity.stored[first].name_at:
        entity.stored[index].watch = watch
        index += 1
    return entity.stored[index - 1]


@kernel
def lacks_watches(settings: StepSettings, entity: Entity) -> bool:
    """Whether it was stored under `health = "off"`, or in format 1."""
    return settings.has_health and entity.count > 0 and not entity.watch_count


@kernel
def start_watches(settings: StepSettings, entity: Entity) -> None:
    """Watch each source from its newest report on. In format 1, that has its unchanged run."""
    entity.reviewed_us = entity.time_us
    for first in range(entity.count):
        if entity.stored[first].watch == NONE:
            newest = _attach(entity, first, _add_watch(entity, entity.stored[first]))
            watch, policy = entity.watches[newest.watch], settings.policies[newest.policy]
            watch.heard_us = watch.unchanged_since_us = min(newest.time_us, entity.time_us)
            if newest.flags & HAS_READING and policy.health != HEALTH_OFF:
                watch.signs.reading = newest.reading & 0xFFFFFFFF
                watch.unchanged_since_us = newest.unchanged_since_us
                if is_unchanged(policy, watch, newest):
                    watch.signs.fault = Symptom.UNCHANGED.value


@kernel
def is_unchanged(policy: SourcePolicy, watch: Watch, newest: StoredReport) -> bool:
    """The rule of `stuck_after`."""
    return newest.count > 0 and newest.time_us - watch.unchanged_since_us >= policy.stuck_after_us


@kernel
def announce(step: StepContext, watch: Watch, ending: int, time_us: int) -> Notice:
    notice = add_notice(step, watch.policy, watch.signs.fault, ending, time_us)
    add_name_line(step.notices, step.entity, watch.name_at, watch.name_size)
    return notice


@kernel
def announce_reading(step: StepContext, watch: Watch, newest: StoredReport, time_us: int) -> None:
    notice = announce(step, watch, Ending.NOT_YET.value, time_us)
    notice.value_flags, notice.value = newest.flags, newest.value
    notice.seconds = (newest.time_us - watch.unchanged_since_us) / 1e6


@kernel
def end_trouble(step: StepContext, watch: Watch, ending: int, time_us: int) -> None:
    """What was gathered during the trouble must not start another."""
    signs = watch.signs
    announce(step, watch, ending, time_us)
    clear_record(signs.trend)
    signs.fault = signs.outside = signs.calm_minutes = signs.spells = 0
    signs.conflict = 0


@kernel
def is_awaited(signs: Signs) -> bool:
    """Whether a source is in trouble or is expected back."""
    return signs.regularity == REGULAR or signs.fault != 0 or signs.marks & IS_OFFLINE != 0


@kernel
def drop_watches(step: StepContext, time_us: int) -> None:
    """Drop those whose source has no report left, unless it is awaited."""
    entity = step.entity
    link_watches(entity)
    kept = 0
    for index in range(entity.watch_count):
        watch = entity.watches[index]
        if watch.signs.fault and not entity.count:
            end_trouble(step, watch, Ending.EXPIRED.value, time_us)
        is_kept = watch.index != NONE or is_awaited(watch.signs)
        watch.index = kept if is_kept else NONE
        kept += watch.index != NONE
    if kept == entity.watch_count:
        return
    for index in range(entity.count):
        stored = entity.stored[index]
        if stored.watch != NONE:
            stored.watch = entity.watches[stored.watch].index
    for index in range(entity.watch_count):
        signs = entity.watches[index].signs
        if 0 < signs.witness <= entity.watch_count:
            signs.witness = 1 + entity.watches[signs.witness - 1].index
    for index in range(entity.watch_count):
        if entity.watches[index].index != NONE:
            entity.watches[entity.watches[index].index] = entity.watches[index]
    entity.watch_count = kept

"""The verdict on a source that serves many entities, such as one camera and its tracks.

Each entity counts once, so no single entity can condemn a source. Only reports move this state:
timers do not, since the order of those of different entities depends on the batches.
"""

from fusion.kernels.runtime.bits import ONE, lowest, singleton
from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.memory import clear_record, digest_bytes, line_size
from fusion.kernels.runtime.record import Address
from fusion.kernels.step.context import StepContext
from fusion.kernels.step.entity import name_of
from fusion.kernels.step.health.common import (
    GONE_US,
    add_notice,
    count_outside,
    describe_readings,
    is_outside,
    lengthen_gap,
    longest_silence_ms,
    reading_fault,
    reading_fault_lasts,
)
from fusion.kernels.step.health.notices import Notice
from fusion.kernels.step.health.peers import Peer
from fusion.kernels.step.health.trend import follow_trend, stuck_fault
from fusion.kernels.step.health.watch import MOST_MS, SharedWatch, Watch
from fusion.kernels.step.sources import slot_of
from fusion.limits import MANY_ENTITIES, NONE, Ending, Symptom

RECENT_ENTITIES = 100
"""Its conflict and its pace are means over about this many."""
MOST_CONFLICT = 0.4
CALM_CONFLICT = 0.25
OUTVOTED_ENTITIES = 20
OUTVOTED_SHARE = 0.2
LEAST_CHANGES = 10
"""A source that has always sent one reading may be a detector that has only one."""
OVERDUE_SECONDS = 20
LAPSE_PACES = 50
LEAST_LAPSE_SECONDS = 600


@kernel
def note_across(step: StepContext, source: int, entity: Address, has_joined: bool) -> None:
    """Take in the incoming report. `entity` is a line of JSON, which the source `has_joined`."""
    report, now_us = step.report, step.cursor.arrival_us
    shared = step.sources.shared[source]
    signs = shared.signs
    policy = step.settings.policies[report.policy]
    digest = digest_bytes(entity, line_size(entity)) if has_joined else shared.last_entity
    is_new = digest != shared.last_entity
    shared.last_entity = digest
    # Nothing is gathered of a device with one entity, so its account need not be saved each time.
    if shared.entities + is_new < 2:
        if is_new:
            _join(step, source)
        return
    if signs.fault == Symptom.GAP.value:
        _end(step, source, Ending.RECOVERED.value)
    gap_ms = now_us // 1000 - shared.heard_us // 1000
    if shared.heard_us and gap_ms > 0:
        lengthen_gap(signs, min(gap_ms, MOST_MS))
    shared.heard_us = now_us
    shared.overdue = 0
    if signs.reading != report.short_reading:
        signs.reading = report.short_reading
        shared.changes += 1
        shared.run = shared.outvoted = signs.trend.repeats = 0
    is_usable = not is_outside(policy, report)
    if is_usable and report.value_flags and signs.outside:
        signs.outside -= 1

    if is_new:
        if not is_usable:
            count_outside(signs)
        elif report.value_flags and policy.healthy_across.tag:
            number = report.evidence.number
            follow_trend(signs.trend, policy.healthy_across, number, shared.run > 0, 0, 0)
        _join(step, source)
    elif not signs.fault:
        return
    elif now_us - shared.joined_us > 1e6 * max(
        LEAST_LAPSE_SECONDS, LAPSE_PACES * shared.pace_seconds
    ):
        _end(step, source, Ending.LAPSED.value)
        return
    _settle(step, source)


@kernel
def _join(step: StepContext, source: int) -> None:
    shared, now_us = step.sources.shared[source], step.cursor.arrival_us
    if shared.entities:
        seconds = max(0, now_us - shared.joined_us) / 1e6
        count = min(shared.entities, RECENT_ENTITIES)
        shared.pace_seconds += (seconds - shared.pace_seconds) / count
    is_new_second = now_us // 1_000_000 != shared.joined_us // 1_000_000
    shared.joined_us = now_us
    shared.entities += 1
    shared.run += 1
    if shared.entities >= MANY_ENTITIES:
        step.sources.roaming[source // 64] |= singleton(source % 64)
    if is_new_second and step.entity.watch_count == 1:
        for word in range(len(step.sources.roaming)):
            bits = step.sources.roaming[word]
            while bits:
                _look_for(step, 64 * word + lowest(bits))
                bits &= bits - ONE


@kernel
def _look_for(step: StepContext, source: int) -> None:
    """A new entity has come: note it against a source that should have been heard from by now."""
    shared = step.sources.shared[source]
    quiet_us = step.cursor.arrival_us - shared.heard_us
    if shared.entities < MANY_ENTITIES or quiet_us <= 1000 * longest_silence_ms(shared.signs):
        return
    if shared.signs.fault and quiet_us > GONE_US:
        _end(step, source, Ending.GONE.value)
        clear_record(shared)
    elif not shared.signs.fault:
        step.sources.changed[source] = True
        shared.overdue += 1
        if shared.overdue >= OVERDUE_SECONDS:
            notice = _start(step, source, 0, Symptom.GAP.value)
            notice.seconds, notice.limit = quiet_us / 1e6, shared.signs.longest_gap_ms / 1000


@kernel
def _settle(step: StepContext, source: int) -> None:
    """End or start the trouble of the incoming report's source."""
    report, shared = step.report, step.sources.shared[source]
    signs = shared.signs
    limits = step.settings.policies[report.policy].healthy_across
    stuck = Symptom.NO_FAULT.value
    if limits.tag and report.value_flags:
        stuck = stuck_fault(signs.trend, limits, report.evidence.number)
    if signs.fault:
        if signs.fault in (Symptom.REPEATING.value, Symptom.STEADY.value):
            lasts = stuck != Symptom.NO_FAULT.value
        elif signs.fault == Symptom.UNMOVED.value:
            lasts = shared.outvoted > 0
        elif signs.fault == Symptom.OUTVOTED.value:
            lasts = signs.conflict > CALM_CONFLICT and is_compared(step, report.policy)
        else:
            lasts = reading_fault_lasts(step, signs, report.policy, True)
        if not lasts:
            _end(step, source, Ending.RECOVERED.value)
        return
    fault = stuck or reading_fault(step, signs, report.policy, True)
    if fault:
        notice = _start(step, source, report.policy, fault)
        notice.value_flags, notice.value = report.value_flags, report.value
        describe_readings(step, notice, signs, True)


@kernel
def is_compared(step: StepContext, policy: int) -> bool:
    """Whether conflict counts against a source. Fitted or learned evidence may rightly oppose."""
    own = step.settings.policies[policy]
    return not (step.settings.learn or own.healthy.tag or own.healthy_across.tag)


@kernel
def compare_across(step: StepContext, peer: Peer, watch: Watch) -> None:
    """Count an entity for a source, now that two others have spoken about it."""
    newest = step.entity.stored[peer.newest]
    source = slot_of(step.sources, name_of(step.entity, newest), newest.name_size)
    if source == NONE or step.sources.shared[source].entities < 2:
        return
    shared = step.sources.shared[source]
    signs = shared.signs
    step.sources.changed[source] = True
    shared.compared += 1
    conflict = peer.conflict if peer.is_outvoted else 0.0
    signs.conflict += (conflict - signs.conflict) / min(shared.compared, RECENT_ENTITIES)
    shared.outvoted += peer.is_outvoted and watch.signs.reading == signs.reading
    if signs.fault or not is_compared(step, watch.policy):
        return
    if _is_unmoved(shared):
        notice = _start(step, source, watch.policy, Symptom.UNMOVED.value)
        notice.value_flags, notice.value = newest.flags, newest.value
        notice.amount, notice.limit = shared.outvoted, shared.run
    elif shared.compared >= MANY_ENTITIES and signs.conflict > MOST_CONFLICT:
        notice = _start(step, source, watch.policy, Symptom.OUTVOTED.value)
        notice.amount, notice.limit = signs.conflict, min(shared.compared, RECENT_ENTITIES)
    watch.signs.shared_fault = signs.fault


@kernel
def _is_unmoved(shared: SharedWatch) -> bool:
    enough = max(OUTVOTED_ENTITIES, OUTVOTED_SHARE * shared.run)
    return shared.changes >= LEAST_CHANGES and enough <= shared.outvoted <= shared.run


@kernel
def stop_watching_across(step: StepContext, source: int) -> None:
    """For a source whose `health` is off."""
    if step.sources.shared[source].signs.fault:
        _end(step, source, Ending.UNWATCHED.value)
    clear_record(step.sources.shared[source])


@kernel
def _start(step: StepContext, source: int, policy: int, fault: int) -> Notice:
    step.sources.shared[source].signs.fault = fault
    return _announce(step, source, policy, Ending.NOT_YET.value)


@kernel
def _end(step: StepContext, source: int, ending: int) -> None:
    """What was gathered during the trouble must not start another."""
    shared = step.sources.shared[source]
    signs = shared.signs
    _announce(step, source, 0, ending)
    clear_record(signs.trend)
    signs.fault = signs.outside = shared.compared = shared.outvoted = 0
    signs.conflict = 0


@kernel
def _announce(step: StepContext, source: int, policy: int, ending: int) -> Notice:
    fault = step.sources.shared[source].signs.fault
    notice = add_notice(step, policy, fault, ending, step.cursor.arrival_us)
    notice.entity, notice.source = NONE, source
    step.sources.changed[source] = True
    return notice

"""After each report: how each source of the entity stands, and whose trouble starts or ends."""

from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.memory import start_of, view
from fusion.kernels.step.context import StepContext
from fusion.kernels.step.entity import HAS_VALUE, IS_STATE, Entity, StoredReport
from fusion.kernels.step.health.across import compare_across, is_compared
from fusion.kernels.step.health.common import (
    GONE_US,
    describe_readings,
    longest_silence_ms,
    reading_fault,
    reading_fault_lasts,
)
from fusion.kernels.step.health.notices import (
    MAX_WITNESS_SIZE,
    NAMED_WITNESSES,
    Notice,
    add_name_line,
)
from fusion.kernels.step.health.opposition import (
    CALM_MINUTES,
    MOST_CONFLICT,
    STUCK_SPELLS,
    follow_conflict,
    follow_leanings,
    follow_spell,
)
from fusion.kernels.step.health.peers import Peer, has_witnesses
from fusion.kernels.step.health.trend import most_repeats, stuck_fault
from fusion.kernels.step.health.watch import (
    HAS_CHANGED,
    HAS_REPORTED,
    HAS_WITHDRAWN,
    IS_COMPARED,
    IS_OFFLINE,
    MOST_MS,
    Signs,
    Watch,
)
from fusion.kernels.step.health.watching import (
    announce,
    announce_reading,
    drop_watches,
    end_trouble,
    is_awaited,
    is_unchanged,
)
from fusion.kernels.step.policy import SourcePolicy
from fusion.kernels.step.sources import slot_of
from fusion.limits import HEALTH_OFF, NEVER, NONE, Ending, Symptom

SHARED_SILENCE_MS = 3_600_000
"""A source of many entities may only have lost sight of this one, so it is given this long."""
OFFLINE_MS = 300_000
"""A source may be offline for this long, as while its gateway restarts."""
SILENT_STEPS = 4
"""A silence must last through more reports of the others than this."""
CORROBORATED_REPEATS = 4
"""When the others oppose a reading again and again, a quarter of the limit on repeats is enough."""


@kernel
def review(step: StepContext, time_us: int) -> bool:
    """Call it after `compare_peers`. True if a verdict has changed, and so maybe the result."""
    entity, peers = step.entity, step.peers
    count = step.notices.count
    last_us = min(entity.reviewed_us, time_us)
    entity.reviewed_us = time_us
    follow_leanings(peers, entity)
    for index in range(peers.count):
        peer = peers.rows[index]
        if peer.watch != NONE:
            _review_peer(step, peer, time_us // 60_000_000 - last_us // 60_000_000, time_us)
    has_lost_one = False
    for index in range(entity.watch_count):
        watch = entity.watches[index]
        if not watch.signs.marks & HAS_REPORTED and is_awaited(watch.signs):
            has_lost_one |= _wait_for(step, watch, time_us // 1000 - last_us // 1000, time_us)
        watch.signs.marks &= ~HAS_REPORTED
    if has_lost_one:
        drop_watches(step, time_us)
    return step.notices.count > count


@kernel
def _review_peer(step: StepContext, peer: Peer, minutes: int, time_us: int) -> None:
    watch, newest = step.entity.watches[peer.watch], step.entity.stored[peer.newest]
    signs, policy = watch.signs, step.settings.policies[watch.policy]
    if policy.health == HEALTH_OFF:
        return
    has_reported = signs.marks & HAS_REPORTED != 0
    if has_reported and signs.fault and not _lasts(step, policy, watch, newest):
        end_trouble(step, watch, Ending.RECOVERED.value, time_us)
    follow_conflict(signs, peer, minutes)
    if peer.conflict != NONE and has_witnesses(peer):
        if not signs.fault:
            follow_spell(signs, step.entity, peer, step.cursor.applied)
        if not signs.marks & IS_COMPARED:
            signs.marks |= IS_COMPARED
            compare_across(step, peer, watch)
    if signs.fault:
        return
    fault = Symptom.NO_FAULT.value
    if has_reported:
        fault = _stuck_fault(policy, watch, newest)
        if signs.outside or signs.trend.tag:
            fault = fault or reading_fault(step, signs, watch.policy, False)
    if not fault and signs.conflict > MOST_CONFLICT and is_compared(step, watch.policy):
        fault = Symptom.OUTVOTED.value
    # A verdict across entities is not said again for each of them.
    if fault == Symptom.UNCHANGED.value or (fault and not signs.shared_fault):
        _start(step, peer, fault, time_us)


@kernel
def _stuck_fault(policy: SourcePolicy, watch: Watch, newest: StoredReport) -> int:
    if is_unchanged(policy, watch, newest):
        return Symptom.UNCHANGED.value
    signs, limits = watch.signs, policy.healthy
    # A source with a half-life reports events, and may rightly have none for long.
    is_unmoved = signs.spells >= STUCK_SPELLS and policy.half_life_us == NEVER
    if limits.tag and newest.flags & HAS_VALUE:
        number = _number_of(policy, newest)
        fault = stuck_fault(signs.trend, limits, number)
        if fault:
            return fault
        most = most_repeats(limits, number)
        is_unmoved &= most == NEVER or CORROBORATED_REPEATS * signs.trend.repeats >= most
    return Symptom.UNMOVED.value if is_unmoved else Symptom.NO_FAULT.value


@kernel
def _number_of(policy: SourcePolicy, stored: StoredReport) -> float:
    """Its number, or the index of its state."""
    if stored.flags & IS_STATE:
        codes = view(policy.model.state_codes)
        for index in range(len(codes)):
            if codes[index] == stored.value:
                return float(index)
    return stored.value


@kernel
def _lasts(step: StepContext, policy: SourcePolicy, watch: Watch, newest: StoredReport) -> bool:
    """Whether a source's trouble outlasts its new report.

    A stuck source is back with its first new reading, since that may be the alarm that it is for.
    """
    signs = watch.signs
    if signs.fault in (Symptom.GAP.value, Symptom.OFFLINE.value):
        return bool(signs.marks & IS_OFFLINE)
    if signs.fault == Symptom.OUTVOTED.value:
        is_calm = signs.calm_minutes >= CALM_MINUTES and signs.marks & HAS_CHANGED != 0
        return not is_calm and is_compared(step, watch.policy)
    if signs.fault in (Symptom.OUTSIDE.value, Symptom.ERRATIC.value, Symptom.OFFSET.value):
        return reading_fault_lasts(step, signs, watch.policy, False)
    return _stuck_fault(policy, watch, newest) != Symptom.NO_FAULT.value


@kernel
def _start(step: StepContext, peer: Peer, fault: int, time_us: int) -> None:
    entity, peers = step.entity, step.peers
    watch = entity.watches[peer.watch]
    signs = watch.signs
    signs.fault = fault
    signs.calm_minutes = 0
    signs.marks &= ~HAS_CHANGED
    announce_reading(step, watch, entity.stored[peer.newest], time_us)
    notice = step.notices.rows[step.notices.count - 1]
    notice.amount = signs.conflict if fault == Symptom.OUTVOTED.value else signs.spells // 8
    notice.verdict = peer.verdict if peer.is_opposed else NONE
    describe_readings(step, notice, signs, False)
    named = 0
    for index in range(peers.count):
        other = entity.stored[peers.rows[index].first]
        is_witness = peers.rows[index].vote > 0 and other.watch != peer.watch
        if is_witness and other.name_size <= MAX_WITNESS_SIZE:
            add_name_line(step.notices, entity, other.name_at, other.name_size)
            named += 1
        if named == NAMED_WITNESSES:
            break


@kernel
def _wait_for(step: StepContext, watch: Watch, elapsed_ms: int, time_us: int) -> bool:
    """Another source has reported and this one has not. True if it is not expected any more.

    Silence counts only while the others go on, so an entity that pauses or ends blames nobody.
    """
    signs, policy = watch.signs, step.settings.policies[watch.policy]
    if signs.fault and time_us - watch.heard_us > GONE_US and policy.ttl_us <= GONE_US:
        end_trouble(step, watch, Ending.GONE.value, time_us)
        signs.regularity = 0
        signs.marks &= ~IS_OFFLINE
        return True
    if signs.fault or policy.health == HEALTH_OFF:
        return False
    if signs.marks & HAS_WITHDRAWN:
        is_missed = signs.marks & IS_OFFLINE and _has_evidence(step.entity)
        if is_missed and _is_overdue(signs, elapsed_ms, OFFLINE_MS):
            _start_silence(step, watch, Symptom.OFFLINE.value, time_us)
        return False
    is_fitted = policy.healthy.tag != 0 and policy.healthy.silent_after_us < NEVER
    limit_ms = policy.healthy.silent_after_us // 1000 if is_fitted else longest_silence_ms(signs)
    if not _is_overdue(signs, elapsed_ms, limit_ms):
        return False
    source = slot_of(step.sources, start_of(step.entity.names) + watch.name_at, watch.name_size)
    if source != NONE and step.sources.shared[source].entities > 1:
        shared = step.sources.shared[source]
        has_moved_on = shared.joined_us > watch.heard_us and not is_fitted
        if has_moved_on or shared.signs.fault == Symptom.GAP.value:
            signs.regularity = 0
            return True
        if signs.quiet_ms <= SHARED_SILENCE_MS and not is_fitted:
            return False
    notice = _start_silence(step, watch, Symptom.GAP.value, time_us)
    notice.limit = 0 if is_fitted else signs.longest_gap_ms / 1000
    return False


@kernel
def _has_evidence(entity: Entity) -> bool:
    """False if every source has withdrawn."""
    sets = 0
    for index in range(entity.count):
        sets += entity.stored[index].count
    return sets > 0


@kernel
def _is_overdue(signs: Signs, elapsed_ms: int, limit_ms: int) -> bool:
    """Add to a source's silence, and say whether that is past a limit."""
    signs.quiet_ms = min(signs.quiet_ms + min(elapsed_ms, limit_ms // SILENT_STEPS), MOST_MS)
    return signs.quiet_ms > limit_ms


@kernel
def _start_silence(step: StepContext, watch: Watch, fault: int, time_us: int) -> Notice:
    watch.signs.fault = fault
    notice = announce(step, watch, Ending.NOT_YET.value, time_us)
    notice.seconds = (time_us - watch.heard_us) / 1e6
    return notice

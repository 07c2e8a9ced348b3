"""What the verdicts on one entity and across entities share: notices, ranges and offsets."""

import math

from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.memory import clear_record
from fusion.kernels.step.context import StepContext
from fusion.kernels.step.entity import HAS_VALUE, IS_STATE
from fusion.kernels.step.health.notices import Notice
from fusion.kernels.step.health.trend import LEAST_SHIFT, TrendLimits, offset_of
from fusion.kernels.step.health.watch import MOST_MS, Signs, Trend
from fusion.kernels.step.policy import SourcePolicy, is_in_range
from fusion.kernels.step.report import IncomingReport
from fusion.kernels.step.sources import slot_of_digest
from fusion.limits import NONE, Symptom

OUTSIDE_READINGS = 6
RELAPSE_WEIGHT = 10
MOST_OUTSIDE = 30
"""So many readings in range end the trouble, however long it has lasted."""
CALM_NOISE = 0.6
CALM_OFFSET = 0.5
"""The trouble ends below these shares of the limits."""
OFFSET_LEAD = 1.25
"""One source's offset shows in the others' too, so it must be this much the largest."""
SAMPLES_SLACK = 8
SILENT_GAPS = 4.5
"""So three reports in a row can be lost, whatever the jitter."""
LEAST_SILENCE_MS = 30_000
GAP_MEMORY_MS = 10 * 86_400_000
GONE_US = 30 * 86_400_000_000
"""A source that has sent nothing for this long is not expected any more."""


@kernel
def add_notice(step: StepContext, policy: int, fault: int, ending: int, time_us: int) -> Notice:
    """Its caller adds a name or a slot, and the figures."""
    notices = step.notices
    notice = notices.rows[notices.count]
    notices.count += 1
    clear_record(notice)
    notice.event, notice.time_us = step.cursor.event, time_us
    notice.entity, notice.policy = step.heap.open_slot, policy
    notice.names_at = notices.names_used
    notice.fault, notice.ending = fault, ending
    return notice


@kernel
def count_outside(signs: Signs) -> None:
    """During the trouble each counts for more, so that a source that is half bad stays in it."""
    weight = RELAPSE_WEIGHT if signs.fault == Symptom.OUTSIDE.value else 1
    signs.outside = min(signs.outside + weight, MOST_OUTSIDE)


@kernel
def is_outside(policy: SourcePolicy, report: IncomingReport) -> bool:
    is_number = report.value_flags & (HAS_VALUE | IS_STATE) == HAS_VALUE
    return is_number and not is_in_range(policy, report.value)


@kernel
def lengthen_gap(signs: Signs, gap_ms: int) -> None:
    """The longest gap fades, so that one outage does not hide every later one."""
    faded_ms = signs.longest_gap_ms * GAP_MEMORY_MS // (GAP_MEMORY_MS + gap_ms)
    signs.longest_gap_ms = min(max(gap_ms, faded_ms), MOST_MS)


@kernel
def longest_silence_ms(signs: Signs) -> int:
    return max(LEAST_SILENCE_MS, int(SILENT_GAPS * signs.longest_gap_ms))


@kernel
def reading_fault(step: StepContext, signs: Signs, policy: int, is_across: bool) -> int:
    """OUTSIDE, ERRATIC, OFFSET or NO_FAULT."""
    if signs.outside >= OUTSIDE_READINGS:
        return Symptom.OUTSIDE.value
    limits, trend = limits_of(step, policy, is_across), signs.trend
    if not limits.tag or trend.tag != limits.tag:
        return Symptom.NO_FAULT.value
    if trend.noise > limits.noise:
        return Symptom.ERRATIC.value
    if abs(trend.mean) <= LEAST_SHIFT or not limits.others.size:
        return Symptom.NO_FAULT.value
    offset, share = find_offset(step, trend, policy, is_across)
    if share <= 1 or offset * trend.mean < 0:
        return Symptom.NO_FAULT.value
    means = step.peers.means
    for other in range(step.entity.layout.policy_count):
        if other != policy and not math.isnan(means[other]):
            _, other_share = offset_of(limits_of(step, other, is_across), means[other], means)
            if OFFSET_LEAD * other_share > share:
                return Symptom.NO_FAULT.value
    return Symptom.OFFSET.value


@kernel
def reading_fault_lasts(step: StepContext, signs: Signs, policy: int, is_across: bool) -> bool:
    """For a source whose fault is one that `reading_fault` gives."""
    limits = limits_of(step, policy, is_across)
    if signs.fault == Symptom.OUTSIDE.value:
        return signs.outside > 0
    if not limits.tag:
        return False
    if signs.fault == Symptom.ERRATIC.value:
        return signs.trend.noise > CALM_NOISE * limits.noise
    return find_offset(step, signs.trend, policy, is_across)[1] > CALM_OFFSET


@kernel
def limits_of(step: StepContext, policy: int, is_across: bool) -> TrendLimits:
    own = step.settings.policies[policy]
    return own.healthy_across if is_across else own.healthy


@kernel
def find_offset(
    step: StepContext, trend: Trend, policy: int, is_across: bool
) -> tuple[float, float]:
    """`offset_of` for one source. It leaves the others' means in `step.peers.means`."""
    entity, means = step.entity, step.peers.means
    for other in range(entity.layout.policy_count):
        means[other] = math.nan
        limits = limits_of(step, other, True)
        if is_across and limits.tag:
            slot = slot_of_digest(step.sources, limits.name_digest)
            if slot != NONE:
                means[other] = _reliable_mean(step.sources.shared[slot].signs, limits, trend)
    if not is_across:
        for index in range(entity.watch_count):
            watch = entity.watches[index]
            limits = limits_of(step, watch.policy, False)
            means[watch.policy] = _reliable_mean(watch.signs, limits, trend)
    return offset_of(limits_of(step, policy, is_across), trend.mean, means)


@kernel
def _reliable_mean(signs: Signs, limits: TrendLimits, judged: Trend) -> float:
    """A mean starts from 0, so one that started later than the judged source's lags behind it."""
    is_healthy = not (signs.fault or signs.shared_fault)
    has_trend = limits.tag != 0 and signs.trend.tag == limits.tag
    if is_healthy and has_trend and signs.trend.samples + SAMPLES_SLACK >= judged.samples:
        return float(signs.trend.mean)
    return math.nan


@kernel
def describe_readings(step: StepContext, notice: Notice, signs: Signs, is_across: bool) -> None:
    """Fill the figures of a fault that the readings alone show."""
    limits, trend = limits_of(step, notice.policy, is_across), signs.trend
    if notice.fault == Symptom.REPEATING.value:
        notice.amount = trend.repeats + 1
    elif notice.fault == Symptom.STEADY.value:
        notice.amount = trend.steady + 1
    elif notice.fault == Symptom.ERRATIC.value:
        notice.amount, notice.limit = trend.noise, limits.noise
    elif notice.fault == Symptom.OFFSET.value:
        notice.amount = find_offset(step, trend, notice.policy, is_across)[0] * limits.deviation

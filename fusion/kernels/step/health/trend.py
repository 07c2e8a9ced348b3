"""The rules whose thresholds `fit` writes. They look at one source's raw readings, in order.

The same rules serve for the readings of one entity, and for the first readings of many.
"""

import math

import numpy as np

from fusion.kernels.runtime.jit import entry, kernel
from fusion.kernels.runtime.memory import clear_record, view
from fusion.kernels.runtime.record import Array, Record, Span, array
from fusion.kernels.step.health.watch import Trend
from fusion.limits import MAX_RUN, Symptom

WINDOW = 100
"""Noise and offsets are moving means over about this many readings."""
BAND = 0.5
"""In deviations: a steady run stays this near its centre."""
CENTRE_READINGS = 16
FURTHEST = 10.0
"""In deviations: no reading counts for more, so that one absurd value starts no trouble."""
CLOSE_INTERVALS = 4
"""A reading that comes later than this says nothing about noise."""
LEAST_ZIGZAG_BOUND = 0.5
ZIGZAG_BOUND = 2.3
"""One zigzag counts for at most so many times the limit on noise."""
LEAST_SHIFT = 1.5
"""In deviations: how far a source's own mean must have moved for an offset to be its fault."""
UNKNOWN_SHIFT = 3.0
"""In deviations: how far the mean of a source that is not there may have moved."""


class TrendLimits(Record):
    """`HealthyReadings`, with amounts in deviations. What it does not limit is NEVER, or inf."""

    tag: int  # a digest of `mean` and `deviation`; 0 if there are no limits
    name_digest: int
    interval_us: int
    silent_after_us: int
    mean: float
    deviation: float  # 0 for a source of states
    repeats: int
    repeats_at: Span[float]  # pairs: a number or a state's index, and its own limit
    steady: int
    rests: Span[float]  # pairs: least and most
    noise: float
    offset: Array[float] = array(2)
    others: Span[int]  # policies
    weights: Span[float]


@kernel
def follow_trend(
    trend: Trend, limits: TrendLimits, number: float, is_same: bool, last_us: int, time_us: int
) -> None:
    """Take in a reading. Of those within one `interval`, only the first is counted."""
    if trend.tag != limits.tag:
        clear_record(trend)
        trend.tag = limits.tag
    level = number
    if limits.deviation:
        deviations = (number - limits.mean) / limits.deviation
        level = float(np.float32(min(max(deviations, -FURTHEST), FURTHEST)))
    is_steady = trend.samples > 0 and abs(level - trend.centre) <= BAND and abs(level) < FURTHEST
    if not is_same:
        trend.repeats = 0
    if not is_steady:
        trend.centre = level
        trend.steady = 0
    interval_us = limits.interval_us
    if trend.samples and interval_us and time_us // interval_us == last_us // interval_us:
        return
    if is_same and trend.samples:
        trend.repeats = min(trend.repeats + 1, MAX_RUN)
    if is_steady:
        trend.steady = min(trend.steady + 1, MAX_RUN)
        trend.centre += (level - trend.centre) / min(trend.steady + 1, CENTRE_READINGS)
    if trend.samples and (not interval_us or time_us - last_us <= CLOSE_INTERVALS * interval_us):
        _follow_noise(trend, limits, level)
    else:
        trend.change = 0
    trend.mean += (level - trend.mean) / WINDOW
    trend.level = level
    trend.samples = min(trend.samples + 1, 3 * WINDOW)


@kernel
def _follow_noise(trend: Trend, limits: TrendLimits, level: float) -> None:
    """Only a change that turns back is noise: a ramp or a step, however steep, is none."""
    change = level - trend.level
    if change and not limits.deviation:  # any two changes of state in a row make a zigzag
        change = -1.0 if trend.change > 0 else 1.0
    zigzag = 0.0
    if change * trend.change < 0:
        bound = max(LEAST_ZIGZAG_BOUND, ZIGZAG_BOUND * limits.noise)
        zigzag = min(abs(change), abs(float(trend.change)), bound)
    trend.noise += (zigzag - trend.noise) / WINDOW
    trend.change = change


@kernel
def most_repeats(limits: TrendLimits, number: float) -> int:
    pairs = view(limits.repeats_at)
    for index in range(0, len(pairs), 2):
        if pairs[index] == number:
            return int(pairs[index + 1])
    return limits.repeats


@kernel
def stuck_fault(trend: Trend, limits: TrendLimits, number: float) -> int:
    """REPEATING, STEADY or NO_FAULT. Neither holds where a hypothesis keeps the source at rest."""
    is_repeating = trend.repeats >= most_repeats(limits, number)
    is_steady = trend.steady >= limits.steady
    if not limits.deviation or not (is_repeating or is_steady):
        return Symptom.NO_FAULT.value
    centre = limits.mean + trend.centre * limits.deviation
    reach = BAND * limits.deviation
    rests = view(limits.rests)
    for index in range(0, len(rests), 2):
        is_repeating &= not rests[index] == number == rests[index + 1]
        is_steady &= not rests[index] - reach <= centre <= rests[index + 1] + reach
    if is_repeating:
        return Symptom.REPEATING.value
    return Symptom.STEADY.value if is_steady else Symptom.NO_FAULT.value


@kernel
def offset_of(limits: TrendLimits, mean: float, means: Array[float]) -> tuple[float, float]:
    """How far a source's mean is from what the others' imply, and that as a share of its limit.

    `means` is by policy, and NaN for a source that cannot be relied on.
    """
    offset, doubt = mean, 0.0
    others, weights = view(limits.others), view(limits.weights)
    for index in range(len(others)):
        if math.isnan(means[others[index]]):
            doubt += UNKNOWN_SHIFT * abs(weights[index])
        else:
            offset -= weights[index] * means[others[index]]
    return offset, abs(offset) / (abs(limits.offset[int(offset > 0)]) + doubt)


@entry
def trace(
    box: Array[TrendLimits],
    numbers: Array[float],
    times_us: Array[int],
    is_first: Array[bool],
    trends: Array[Trend],
) -> None:
    """For `fit`: fill `trends`, which are 0, with a source's trend after each of its readings."""
    for index in range(len(numbers)):
        before = max(0, index - 1)
        if not is_first[index]:
            trends[index] = trends[before]
        is_same = numbers[index] == numbers[before]
        follow_trend(
            trends[index], box[0], numbers[index], is_same, times_us[before], times_us[index]
        )

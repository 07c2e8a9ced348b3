"""What a source's recent readings come to: moving averages, weighted by elapsed time."""

import math

from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.record import Array, Record

FIRST_AGE = 0.1
"""The first reading stands for this share of a window."""
_LARGEST_READING = 1e300
"""So that no sum overflows."""


class Window(Record):
    """One source's readings of one entity, since it last had none."""

    age: float  # since the first reading, in windows
    last: float
    mean: float
    baseline: float
    travel: float  # the sum of the changes' sizes, each of which fades


@kernel
def start_window(window: Window, reading: float) -> None:
    window.age = window.travel = 0.0
    window.last = window.mean = window.baseline = _bounded(reading)


@kernel
def advance_window(
    window: Window,
    before: Window,
    elapsed: float,
    reading: float,
    holds: bool,
    baseline_windows: float,
) -> None:
    """Make `window` what `before` comes to with a reading, `elapsed` windows later.

    In between, the source is taken to have read its old value if it `holds`, and else the new one.
    """
    reading = _bounded(reading)
    level = before.last if holds else reading
    window.age = before.age + elapsed
    span = window.age + FIRST_AGE
    faded = math.expm1(-elapsed)
    gain = faded / math.expm1(-span)
    slow_gain = math.expm1(-elapsed / baseline_windows) / math.expm1(-span / baseline_windows)
    window.mean = before.mean + gain * (level - before.mean)
    window.baseline = before.baseline + slow_gain * (level - before.baseline)
    window.travel = before.travel * (1 + faded) + abs(reading - before.last)
    window.last = reading


@kernel
def read_window(window: Window, usual: Array[float], features: Array[float]) -> None:
    """Fill the FEATURES. Nothing is known of the change at first, so that is NaN.

    The baseline is kept within the two bounds of what is `usual`.
    """
    features[0] = window.last
    features[1] = window.mean
    is_known = window.age > FIRST_AGE / 2
    features[2] = window.travel / -math.expm1(-window.age) if is_known else math.nan
    features[3] = window.last - min(max(window.baseline, usual[0]), usual[1])


@kernel
def _bounded(reading: float) -> float:
    return min(max(reading, -_LARGEST_READING), _LARGEST_READING)

"""Readings that cannot be real, such as the -127 of a thermometer that is unplugged."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fusion.errors import show
from fusion.fitting.samples import Array, Samples, readable

ERROR_CODES = np.array(
    [
        *(-99, -99.9, -127, -128, -200, -273.15, -327.68, -999, -999.9, -999.25, -3276.8, -9999),
        *(-32767, -32768, -99999, -(2**31), 6553.5, 9999, 9999.9, 32767, 65534, 65535, 99999),
        *(999999, 2**31 - 1, 2**32 - 1),
    ]
)
"""What devices send in place of a reading. They are errors only if far from the other readings."""
_REPEATED_SPANS = 3
_LONE_SPANS = 10
"""Any other value is an error if it is this many times the others' span away from them."""
_MIN_VALUES = 10
"""Among fewer different values, a gap says nothing."""
_MAX_OUTLIERS = 8
_RANGE_SPANS = 5
"""A fitted `range` reaches this far past the readings..."""
_RARE_END_SPANS = 100
"""...or this far at an end that shows a rare hypothesis, so that a fault can get much worse."""
_END_ROWS = 5
_RARE_SHARE = 0.25
"""Of the commonest hypothesis's rows."""


def without_sentinels(samples: Samples, note: Callable[[str], None]) -> Samples:
    """The same rows with such readings taken out. Each source that had some gets a note."""
    readings = samples.readings
    for index, source in enumerate(samples.sources):
        column = samples.readings[:, index]
        if source not in samples.states and (found := _sentinels(column, samples)):
            is_sentinel = np.isin(column, found)
            readings = readings.copy() if readings is samples.readings else readings
            readings[is_sentinel, index] = np.nan
            values = ", ".join(f"{value:.10g}" for value in found)
            share = f"{np.count_nonzero(is_sentinel):,} of {np.count_nonzero(~np.isnan(column)):,}"
            note(f"{show(source)}: ignored {values}, which cannot be real, in {share} readings")
    return replace(samples, readings=readings)


def fitted_range(samples: Samples, index: int) -> list[float] | None:
    """Far around a source's readings, but short of each error code. None if they never vary."""
    column = samples.readings[:, index]
    low, high = np.fmin.reduce(column, initial=np.inf), np.fmax.reduce(column, initial=-np.inf)
    readings, labels = samples.readings_of(index)
    if not (low < high and len(labels)):
        return None
    shares, count = samples.shares(), min(_END_ROWS, len(labels))

    def reach(sign: int) -> float:
        at_end = labels[np.argpartition(sign * readings, -count)[-count:]]
        is_rare = 2 * np.count_nonzero(shares[at_end] < _RARE_SHARE * shares.max()) > len(at_end)
        return float(high - low) * (_RARE_END_SPANS if is_rare else _RANGE_SPANS)

    codes = ERROR_CODES[_are_far_codes(ERROR_CODES, low, high)]
    below = min([reach(-1), *(0.9 * (low - codes[codes < low]))])
    above = min([reach(1), *(0.9 * (codes[codes > high] - high))])
    return [readable(low - below, 100 * below), readable(high + above, 100 * above)]


def _sentinels(column: Array, samples: Samples) -> list[float]:
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    is_code = np.isin(values, ERROR_CODES)
    is_error = np.abs(values) > 1e300
    if np.count_nonzero(~is_code) > 1:
        low, high = values[~is_code][[0, -1]]
        is_error |= is_code & _are_far_codes(values, low, high)
    found: list[float] = values[is_error].tolist()
    values, counts = values[~is_error], counts[~is_error]
    for _ in range(_MAX_OUTLIERS):
        outlier = _outlier(values, counts)
        if outlier is None or _share_a_label(samples, column == values[outlier]):
            break
        found.append(float(values[outlier]))
        values, counts = np.delete(values, outlier), np.delete(counts, outlier)
    return sorted(found)


def _are_far_codes(codes: Array, low: float, high: float) -> Array:
    """Whether each is a span away from the readings, or is negative while none of them is."""
    span = high / 2 - low / 2
    is_far: Array = (codes / 2 < low / 2 - span) | (codes / 2 > high / 2 + span)
    return is_far | ((codes < 0) & (low >= 0))


def _outlier(values: Array, counts: Array) -> int | None:
    """The index of the lowest or the highest value, if it is far from those in between."""
    if len(values) < _MIN_VALUES:
        return None
    span = values[-2] - values[1]
    for end, gap in ((0, values[1] - values[0]), (-1, values[-1] - values[-2])):
        if gap > span * (_REPEATED_SPANS if counts[end] > 1 else _LONE_SPANS):
            return end
    return None


def _share_a_label(samples: Samples, rows: Array) -> bool:
    """Whether some rows share one label beyond chance, as the 0 of a pump that has stopped does."""
    labels = samples.labels[rows & samples.is_labelled]
    if not len(labels):
        return False
    counts = np.bincount(labels)
    chance = samples.shares()[counts.argmax()] ** counts.max()
    return bool(counts.max() >= 0.9 * len(labels) and chance < 0.05)

"""How each source sends: how long its reports must count, and over how long to average them."""

import math
from typing import NamedTuple

import numpy as np

from fusion.fitting.samples import Array, Samples

UNTIMED_TTL_SECONDS = 3600.0
"""The `ttl` when the rows have no times."""
_MISSED_REPORTS = 5
"""A report expires after this many usual intervals between reports..."""
_HOLD_FACTOR = 3
"""...or, if its source sends on change, this many times its longest time without one."""
_WINDOW_REPORTS = 10
_WINDOWS_PER_TRUTH = 8
"""At irregular times, a window is also short beside the time for which a truth usually lasts."""
_ROUND_SECONDS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10800, 21600, 43200)


class Timing(NamedTuple):
    """Of one source, in seconds. Both are 0 if no entity has two of its reports."""

    ttl: float = 0.0
    window: float = 0.0
    holds: bool = False
    """Whether it may send only on change."""


def source_timings(samples: Samples) -> list[Timing]:
    """The samples must be in order of entity, and then of time."""
    if samples.times is None:
        return [Timing()] * len(samples.sources)
    assert samples.entities is not None
    truth_seconds = _run_seconds(samples.entities, samples.labels, np.diff(samples.times))
    usual_truth = float(np.median(truth_seconds)) if len(truth_seconds) else math.inf
    timings = []
    for source, column in zip(samples.sources, samples.readings.T, strict=True):
        rows = np.flatnonzero(~np.isnan(column))
        series = samples.times[rows], samples.entities[rows], column[rows]
        timings.append(_timing(*series, source in samples.states, usual_truth))
    return timings


def _timing(
    times: Array, entities: Array, readings: Array, has_states: bool, usual_truth: float
) -> Timing:
    gaps = np.diff(times)
    own_gaps = gaps[(entities[1:] == entities[:-1]) & (gaps > 0)]
    if not len(own_gaps):
        return Timing()
    some_gaps = own_gaps[:: len(own_gaps) // 20_000 + 1]
    short, usual, interval, long = np.quantile(
        some_gaps, [0.1, 0.5, 0.9, 0.98], method="lower"
    ).tolist()
    ttl = _MISSED_REPORTS * interval
    window = _WINDOW_REPORTS * usual
    repeats = readings[1:] == readings[:-1]
    is_irregular = interval > 3 * short or long > ttl or (has_states and repeats.mean() < 0.1)
    holds = has_states or is_irregular or _is_filled_in(readings, repeats)
    if holds:
        # Between regular reports, a long gap is a break in the recording.
        unchanged = _run_seconds(entities, readings, gaps if is_irregular else gaps.clip(max=ttl))
        ttl = max(ttl, _HOLD_FACTOR * unchanged.max(initial=0))
    if is_irregular:
        window = min(window, usual_truth / _WINDOWS_PER_TRUTH)
    return Timing(_round_up(ttl), min(max(float(f"{window:.2g}"), 0.001), 1e8), bool(holds))


def _is_filled_in(readings: Array, repeats: Array) -> bool:
    """Whether most rows repeat the last, as in a table that was made from a log of changes.

    The commonest reading does not count: a light meter that is polled reads 0 all night.
    """
    if repeats.mean() <= 0.5:
        return False
    values, counts = np.unique(readings, return_counts=True)
    others = repeats[readings[1:] != values[counts.argmax()]]
    return bool(2 * np.count_nonzero(others) > len(others))


def _run_seconds(entities: Array, values: Array, gaps: Array) -> Array:
    """How long each run of equal values lasted, within its entity."""
    is_same_entity = entities[1:] == entities[:-1]
    runs = np.cumsum(np.append(False, ~is_same_entity | (values[1:] != values[:-1])))
    seconds = np.bincount(runs[:-1], gaps * is_same_entity)
    return seconds[seconds > 0]


def _round_up(seconds: float) -> float:
    """Round up to a duration that people would write, of at most ten years.

    A duration up to 2% over a round one is rounded down to it, to allow for clock jitter.
    """
    days = min(math.ceil(seconds / 86400), 3650)
    return float(next((step for step in _ROUND_SECONDS if 1.02 * step >= seconds), days * 86400))

"""How often each source reports, and the durations that follow from that."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fusion.errors import show
from fusion.fitting.samples import Array, Samples, run_starts, significant

UNTIMED_TTL_SECONDS = 3600.0
"""The `ttl` when the rows have no times."""
_TTL_REPORTS = 5
"""A report expires after this many intervals between reports..."""
_HOLD_FACTOR = 3
"""...or, if its source sends on change, this many times its longest time without one."""
_SILENT_REPORTS = 10
"""A source that reports at a steady rate is silent once it has missed this many reports."""
_LEAST_SILENCE_SECONDS = 10
_WINDOW_REPORTS = 10
_WINDOWS_PER_TRUTH = 8
"""At irregular times, a window is also short beside the time for which a truth usually lasts."""
_ROUND_SECONDS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10800, 21600, 43200)


class Timing(NamedTuple):
    """Of one source, in seconds. All are 0 if no entity has two of its reports."""

    ttl: float = 0.0
    window: float = 0.0
    holds: bool = False
    """Whether it may send only on change."""
    interval: float = 0.0
    """A little less than the usual time between its reports."""
    silent_after: float = 0.0
    """0 unless it reports at a steady rate, for as long as the entity's other sources do."""
    baseline: float = 0.0
    """0 for the model's default."""
    usual: tuple[float, float] = (-math.inf, math.inf)
    """The bounds of the mean over the baseline, in the readings' unit."""


def source_timings(samples: Samples, note: Callable[[str], None] = lambda _: None) -> list[Timing]:
    """The samples must be in order of entity, and then of time."""
    if samples.times is None:
        return [Timing()] * len(samples.sources)
    is_sent = ~np.isnan(samples.readings)
    truth_seconds = _run_seconds(samples.series, samples.labels, np.diff(samples.times))
    usual_truth = float(np.median(truth_seconds)) if len(truth_seconds) else math.inf
    is_log = samples.weights is not None  # it has the reports just as they were sent
    filled_in = [] if is_log else _filled_in_sources(samples)
    is_active = is_sent.any(axis=1)
    times, series = samples.times[is_active], samples.series[is_active]

    def timing(index: int, source: str) -> Timing:
        rows = is_sent[is_active, index]
        entities, readings = series[rows], samples.readings[is_sent[:, index], index]
        gaps = np.diff(times[rows])
        own_gaps = gaps[(entities[1:] == entities[:-1]) & (gaps > 0)]
        if not len(own_gaps):
            return Timing()
        some_gaps = own_gaps[:: len(own_gaps) // 20_000 + 1]
        quantiles = np.quantile(some_gaps, [0.1, 0.5, 0.9, 0.98], method="lower")
        short, usual, long, very_long = quantiles.tolist()
        ttl, window = _TTL_REPORTS * long, _WINDOW_REPORTS * usual
        # A state that is polled repeats itself. One that is sent on change does not.
        only_changes = source in samples.states and (readings[1:] == readings[:-1]).mean() < 0.1
        is_irregular = bool(long > 3 * short or very_long > ttl or only_changes)
        if holds := is_irregular or source in filled_in:
            # Between regular reports, a long gap is a break in the recording.
            gaps = gaps if is_irregular else gaps.clip(max=ttl)
            silences = own_gaps if is_log else _run_seconds(entities, readings, gaps)
            ttl = max(ttl, _HOLD_FACTOR * silences.max(initial=0))
        if is_irregular:
            window = min(window, usual_truth / _WINDOWS_PER_TRUTH)
        silent_after = _silent_after(times, series, rows, usual) if long <= 2 * usual else 0.0
        return Timing(round_up(ttl), _rounded(window), holds, _rounded(0.75 * usual), silent_after)

    timings = [timing(index, source) for index, source in enumerate(samples.sources)]
    pairs = zip(samples.sources, timings, strict=True)
    polled = [name for name, own in pairs if name in samples.states and own.ttl and not own.holds]
    guesses = {"sent on change, with a long": filled_in, "polled, with a short": polled}
    for how, names in guesses.items():
        if names and not is_log:
            note(
                f"{show(names, 200)} repeat from row to row, and are taken as {how} `ttl`; "
                "if that is wrong, change it, or fit on a log of the reports"
            )
    return timings


def _silent_after(times: Array, entities: Array, is_heard: Array, usual: float) -> float:
    """As in the engine, a silence counts only while the entity's other sources go on."""
    starts = run_starts(entities)
    steps = np.diff(times, prepend=0).clip(0, _SILENT_REPORTS * usual / 4)
    clock = np.cumsum(np.where(starts, 0, steps))
    longest = float((clock - np.maximum.accumulate(np.where(starts | is_heard, clock, 0))).max())
    if longest > _SILENT_REPORTS * usual:
        return 0.0
    return _rounded(max(_SILENT_REPORTS * usual, 3 * longest, _LEAST_SILENCE_SECONDS))


def _filled_in_sources(samples: Samples) -> list[str]:
    """Those whose last reading was copied into each row, as in a table made from a log of changes.

    States repeat when they are polled too, so they are judged by most of the numbers beside them.
    """
    columns = dict(zip(samples.sources, samples.readings.T, strict=True))
    states = [source for source in columns if source in samples.states]
    filled = [name for name in columns if name not in states and _mostly_repeats(columns[name])]
    return filled + states if 2 * len(filled) >= max(len(columns) - len(states), 1) else filled


def _mostly_repeats(column: Array) -> bool:
    """The commonest reading does not count: a light meter that is polled reads 0 all night."""
    readings = column[~np.isnan(column)]
    repeats = readings[1:] == readings[:-1]
    if 2 * np.count_nonzero(repeats) <= len(repeats):
        return False
    values, counts = np.unique(readings, return_counts=True)
    others = repeats[readings[1:] != values[counts.argmax()]]
    return bool(2 * np.count_nonzero(others) > len(others))


def _run_seconds(entities: Array, values: Array, gaps: Array) -> Array:
    """How long each run of equal values lasted, within its entity."""
    is_first = run_starts(entities)
    runs = np.cumsum(is_first | run_starts(values))
    seconds = np.bincount(runs[:-1], gaps * ~is_first[1:])
    return seconds[seconds > 0]


def _rounded(seconds: float) -> float:
    return min(max(significant(seconds, 2), 0.001), 1e8)


def round_up(seconds: float) -> float:
    """Round up to a duration that people would write, of at most ten years.

    A duration up to 2% over a round one is rounded down to it, to allow for clock jitter.
    """
    days = min(math.ceil(seconds / 86400), 3650)
    return float(next((step for step in _ROUND_SECONDS if 1.02 * step >= seconds), days * 86400))

"""The limits by which a fitted source's health is judged: well beyond all that its rows show.

The statistics come from the engine's own kernel. No limit may mistake a hypothesis for a fault,
however long it lasts.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusion.engine.configuration import trend_limits
from fusion.fitting.samples import (
    UNLABELLED,
    Array,
    Samples,
    centre_and_spread,
    readable,
    run_starts,
    significant,
)
from fusion.fitting.timing import Timing
from fusion.kernels.step.health.trend import BAND, FURTHEST, WINDOW, trace
from fusion.kernels.step.health.watch import Trend
from fusion.limits import MAX_RUN
from fusion.settings import FrameSettings
from fusion.settings.health import HealthyReadings

Limits = dict[str, Any]
"""A `HealthyReadings` as a config has it."""

LEAST_READINGS = 2 * WINDOW
"""Of one entity, or of as many entities: fewer show too little of what is healthy."""
_RARE_SHARE = 0.2
"""Of the rows. A hypothesis with fewer is rare."""
_HYPOTHESIS_FACTOR = 1.5
"""A limit is at least this times what is usual under any one hypothesis."""

# For `stuck`. In each group, a factor multiplies the worst that the rows show.
_REPEATS_FACTOR = 6
_STEADY_FACTOR = 3
_LEAST_RUN = 30
_MOST_SORTED_RUN = 300
"""Entities may come in any order, so up to this many equal readings may come in a row."""
_COMMON_SHARE = 0.1
"""A reading that is this common gets a limit of its own."""

# For `noisy`.
_NOISE_FACTOR = 1.6
_NOISE_MARGIN = 0.05

# For `dissenting`.
_OFFSET_FACTOR = 2
_WANDERING_FACTOR = 3
"""More, for an offset that wanders slowly: the rows then show only a few of its values."""
_LEAST_OFFSET = 1.25
_RIDGE = 0.05
_LEAST_WEIGHT = 0.02
_MOST_WEIGHED_SOURCES = 256


class _Series(NamedTuple):
    """One source's readings, in the order in which the engine would follow them."""

    rows: Array
    numbers: Array
    labels: Array
    times_us: Array
    is_first: Array

    def trends(self, table: Limits) -> Array:
        trends = np.zeros(len(self.rows), Trend.dtype)
        limits = trend_limits(HealthyReadings.model_validate(table | {"repeats_at": {}}), None, {})
        trace(limits.box, self.numbers, self.times_us, self.is_first, trends)
        return trends

    def longest(self) -> int:
        return int(np.diff(np.flatnonzero(np.append(self.is_first, True))).max(initial=0))


def health_limits(
    settings: FrameSettings, samples: Samples, timings: Sequence[Timing]
) -> dict[str, Limits]:
    """Each source's `healthy`, or `healthy_across`, or both. Timed rows must be `by_entity`."""
    tables = {}
    if samples.times is not None:
        tables["healthy"] = _limits(settings, samples, timings)
        samples = _first_readings(samples, samples.times)
    if not tables or len(samples) >= LEAST_READINGS:
        tables["healthy_across"] = _limits(settings, samples, [Timing()] * len(timings))
    return {
        source: {key: own[index] for key, own in tables.items()}
        for index, source in enumerate(samples.sources)
    }


def _first_readings(samples: Samples, times: Array) -> Samples:
    """A row with no time for each entity, in the order in which they came."""
    _, starts, entities = np.unique(samples.series, return_index=True, return_inverse=True)
    readings = np.full((len(starts), len(samples.sources)), np.nan)
    for index, column in enumerate(samples.readings.T):
        rows = np.flatnonzero(~np.isnan(column))
        present, firsts = np.unique(entities[rows], return_index=True)
        readings[present, index] = column[rows[firsts]]
    untimed = Samples(
        samples.sources, samples.hypotheses, readings, samples.labels[starts], samples.states
    )
    return untimed.take(np.argsort(times[starts], kind="stable"))


def _limits(settings: FrameSettings, samples: Samples, timings: Sequence[Timing]) -> list[Limits]:
    """Of rows with times, for each entity; of rows without, across entities."""
    tables = []
    followed = {}
    for index, (source, timing) in enumerate(zip(samples.sources, timings, strict=True)):
        series = _series(samples, index, settings.ttl_of(settings.sources[source]))
        table: Limits = {"interval": timing.interval} if timing.interval else {}
        if timing.silent_after and np.count_nonzero(~series.is_first) >= LEAST_READINGS:
            table["silent_after"] = timing.silent_after
        tables.append(table)
        if series.longest() < LEAST_READINGS:
            continue
        if states := samples.states.get(source):
            table |= _state_repeats(series, table, list(states))
        elif settings.reads_numbers(source) and np.ptp(series.numbers / 2):
            mean, deviation = centre_and_spread(series.numbers)
            table |= {"mean": readable(mean, deviation), "deviation": significant(deviation, 4)}
            table |= _runs(series, table, is_across=samples.times is None)
            followed[index] = series
        else:
            continue
        table |= _noise(series, table, is_across=samples.times is None)
    if 3 <= len(followed) <= _MOST_WEIGHED_SOURCES:
        _add_offsets(samples, followed, tables)
    return tables


def _series(samples: Samples, index: int, ttl: float) -> _Series:
    rows = np.flatnonzero(~np.isnan(samples.readings[:, index]))
    times_us = np.zeros(len(rows), np.int64)
    is_first = np.arange(len(rows)) == 0
    if samples.times is not None:
        times_us = np.round(samples.times[rows] * 1e6).astype(np.int64)
        is_first = run_starts(samples.series[rows])
        is_first[1:] |= np.diff(times_us) >= ttl * 1e6
    numbers = samples.readings[rows, index].astype(float)
    return _Series(rows, numbers, samples.labels[rows], times_us, is_first)


def _run_limit(runs: Array, factor: int) -> int:
    return min(max(_LEAST_RUN, factor * (int(runs.max(initial=0)) + 1)), MAX_RUN)


def _state_repeats(series: _Series, table: Limits, states: list[str]) -> Limits:
    repeats = series.trends(table)["repeats"]
    limits = {
        states[int(state)]: _run_limit(repeats[series.numbers == state], _REPEATS_FACTOR)
        for state in np.unique(series.numbers).tolist()
    }
    return {"repeats_at": limits}


def _runs(series: _Series, table: Limits, is_across: bool) -> Limits:
    """A sensor stays long at common readings and at the ends of its scale. Those get more time."""
    trends, numbers = series.trends(table), series.numbers
    values, counts = np.unique(numbers, return_counts=True)
    is_special = counts >= _COMMON_SHARE * len(numbers)
    is_special[[0, -1]] = True

    def most_repeats(chosen: Array) -> int:
        limit = _run_limit(trends["repeats"][np.isin(numbers, values[chosen])], _REPEATS_FACTOR)
        in_any_order = min(int(counts[chosen].max(initial=0)), _MOST_SORTED_RUN)
        return max(limit, in_any_order) if is_across else limit

    found: Limits = {"repeats": most_repeats(~is_special)}
    special = {f"{value!r}": most_repeats(values == value) for value in values[is_special].tolist()}
    if longer := {value: most for value, most in special.items() if most > found["repeats"]}:
        found["repeats_at"] = longer
    if not is_across and 2 * int(trends["steady"].max()) < series.longest():
        found["steady"] = _run_limit(trends["steady"], _STEADY_FACTOR)
    if rests := sorted({*_rests(series, table["deviation"], "steady" in found)}):
        found["rests"] = list(map(list, rests))
    return found


def _rests(series: _Series, deviation: float, with_ranges: bool) -> Iterator[tuple[float, float]]:
    """The reading, or the narrow range, at which each hypothesis keeps the source."""
    for own, _ in _hypotheses(series.labels):
        values, counts = np.unique(series.numbers[own], return_counts=True)
        least, most = np.quantile(series.numbers[own], [0.1, 0.9], method="nearest").tolist()
        if 2 * counts.max() >= counts.sum():
            yield float(values[counts.argmax()]), float(values[counts.argmax()])
        elif with_ranges and most - least <= 2 * BAND * deviation:
            yield least, most


def _hypotheses(labels: Array) -> Iterator[tuple[Array, bool]]:
    """For each that has three rows or more: which those are, and whether it is rare."""
    counts = np.bincount(labels[labels != UNLABELLED])
    for label in np.flatnonzero(counts >= 3).tolist():
        yield labels == label, bool(counts[label] < _RARE_SHARE * counts.sum())


def _noise(series: _Series, table: Limits, is_across: bool) -> Limits:
    """The engine caps each zigzag by the limit itself, so the limit is found by iteration."""
    orders = [series]
    if is_across:  # where any order is possible, and a random one is the noisiest
        shuffled = np.random.default_rng(0).permutation(series.numbers)
        orders.append(series._replace(numbers=shuffled))
    limit = 1.5
    for _ in range(3):
        noises = [order.trends(table | {"noise": limit})["noise"] for order in orders]
        limit = _NOISE_FACTOR * float(np.max(noises)) + _NOISE_MARGIN
    before = np.where(series.is_first, 0, np.roll(noises[0], 1))
    zigzags = before + WINDOW * (noises[0] - before)
    for own, is_rare in _hypotheses(series.labels):
        usual = float(zigzags[own].mean())
        if is_rare and usual > 3 * zigzags[~own].mean() + _NOISE_MARGIN:
            return {}  # noise is how the source shows this hypothesis
        limit = max(limit, _HYPOTHESIS_FACTOR * usual)
    return {"noise": significant(limit, 2)}


def _add_offsets(samples: Samples, followed: dict[int, _Series], tables: list[Limits]) -> None:
    """Predict each source from the others by ridge regression, and limit what is left over."""
    levels = np.zeros((len(samples), len(followed)))
    means = np.zeros_like(levels)
    for column, (index, series) in enumerate(followed.items()):
        table = tables[index]
        latest = (np.searchsorted(series.rows, np.arange(len(samples)), "right") - 1).clip(0)
        level = (series.numbers - table["mean"]) / table["deviation"]
        levels[:, column] = level.clip(-FURTHEST, FURTHEST)[latest]
        means[:, column] = series.trends(table)["mean"][latest]
    precision = np.linalg.inv(np.cov(levels.T, bias=True) + _RIDGE * np.eye(len(followed)))
    names = [samples.sources[index] for index in followed]
    for column, index in enumerate(followed):
        weights = (-precision[column] / precision[column, column]).round(3)
        weights[column] = 0
        weights[np.abs(weights) < _LEAST_WEIGHT] = 0
        residuals = levels[:, column] - levels @ weights
        tables[index] |= _offsets(samples, residuals, means[:, column] - means @ weights)
        pairs = zip(names, weights.tolist(), strict=True)
        tables[index]["weights"] = {name: weight for name, weight in pairs if weight}


def _offsets(samples: Samples, residuals: Array, offsets: Array) -> Limits:
    wandering = min(1.0, offsets.var() / max(residuals.var(), 1e-12))
    factor = _OFFSET_FACTOR + _WANDERING_FACTOR * wandering
    limit = max(_LEAST_OFFSET, factor * float(np.abs(offsets).max()))
    if samples.times is None:  # in another order, like residuals may all come in a row
        limit = max(limit, float(np.quantile(np.abs(residuals), 0.99)))
    sides = {"above", "below"}
    for own, is_rare in _hypotheses(samples.labels):
        usual = float(residuals[own].mean())
        limit = max(limit, _HYPOTHESIS_FACTOR * abs(usual))
        if is_rare and abs(usual) > 2 * residuals[~own].std():
            sides.discard("above" if usual > 0 else "below")  # the source alone shows it
    return dict.fromkeys(sorted(sides), significant(limit, 3))

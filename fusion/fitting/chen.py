"""The method of Chen, Whitbrook, Aickelin and Roadknight (2014), as sensor models."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from fusion.fitting.frame_settings import base_settings
from fusion.fitting.likelihoods import NormalCurves, as_masses, state_scores
from fusion.fitting.samples import Array, Samples, centre_and_spread, readable
from fusion.frame import Frame
from fusion.settings import FrameSettings
from fusion.settings.models import Bins, Sigmoid, States

IN_RANGE_MASS = 0.9
_TIE_BREAK_WEIGHT = 0.001
"""So small a weight for the nearest mean that it matters only when the ranges give a tie."""
_NEARNESS_STEPS = 32
"""Nearness to a mean is a smooth curve. A `bins` model approximates it in this many steps."""


def fit_chen(samples: Samples, published: bool = False) -> FrameSettings:
    """Give each numeric source a sigmoid if there are two hypotheses, or else their ranges.

    A source that reports states gets their likelihoods. With `published`, the result depends on
    each source's unit and direction, and the nearest mean of one source breaks ties between ranges.
    Without it, every source also supports the hypotheses whose means are near its reading.
    """
    frame = Frame(samples.hypotheses)
    size = len(frame)
    numeric = [i for i, source in enumerate(samples.sources) if source not in samples.states]
    tie_breaker = _tie_breaker(samples, numeric) if published and size > 2 and numeric else None
    # Of two hypotheses, the one that a high reading supports: for each source, and by majority.
    highs = {i: _higher(*samples.readings_of(i)) for i in numeric} if size == 2 else {}
    majority_high = int(2 * sum(highs.values()) >= len(highs))

    def model(index: int, source: str) -> Sigmoid | Bins | States:
        readings, labels = samples.readings_of(index)
        if source in samples.states:
            states = samples.states[source]
            masses = as_masses(state_scores(readings, labels, size, len(states)), frame.hypotheses)
            return States(kind="states", states=dict(zip(states, masses, strict=True)))
        if len(np.unique(labels)) < 2 or readings.min() == readings.max():
            return Bins(kind="bins", edges=[], masses=[{}])  # it carries no information
        if size == 2:
            high = majority_high if published else highs[index]
            return _sigmoid(readings, labels, frame, high, published)
        if index == tie_breaker:
            means = NormalCurves.of(readings, labels, size).means
            middles = [a / 2 + b / 2 for a, b in combinations(means, 2)]
            return _ranges(readings, labels, frame, _TIE_BREAK_WEIGHT, middles)
        if published:
            return _ranges(readings, labels, frame, 0, [])
        steps = np.linspace(readings.min(), readings.max(), 2 * _NEARNESS_STEPS + 1)[1::2].tolist()
        cuts = [readable(step, np.ptp(steps) / 10) for step in steps]
        return _ranges(readings, labels, frame, 1, cuts)

    return base_settings(samples, [model(*source) for source in enumerate(samples.sources)])


def _higher(readings: Array, labels: Array) -> int:
    """Which of two hypotheses has the higher mean."""
    means = NormalCurves.of(readings, labels, 2).means
    return int(means[1] >= means[0])


def _sigmoid(readings: Array, labels: Array, frame: Frame, high: int, published: bool) -> Sigmoid:
    """Set the threshold so that each hypothesis's side has as many readings as it has rows."""
    ranked = np.sort(readings)[:: 1 if high else -1]
    threshold = float(ranked[np.count_nonzero(labels == 0)])
    above = frame.hypotheses[high]
    if published:
        return Sigmoid(kind="sigmoid", threshold=threshold, scale=1, above=above, certainty=1)
    _, spread = centre_and_spread(readings)
    return Sigmoid(kind="sigmoid", threshold=threshold, scale=readable(spread, spread), above=above)


def _bounds(readings: Array, labels: Array, size: int) -> tuple[Array, Array]:
    """Each hypothesis's lowest and highest reading; an empty range for one that has none."""
    lows, highs = np.full(size, np.inf), np.full(size, -np.inf)
    np.minimum.at(lows, labels, readings)
    np.maximum.at(highs, labels, readings)
    return lows, highs


def _ranges(
    readings: Array, labels: Array, frame: Frame, mean_weight: float, cuts: Sequence[float]
) -> Bins:
    """Combine two kinds of evidence: whose range contains the reading, and whose mean is near it.

    Nearness is a normal likelihood to the power `mean_weight`. It is constant between the `cuts`.
    """
    lows, highs = _bounds(readings, labels, len(frame))
    curves = NormalCurves.of(readings, labels, len(frame))
    edges = np.unique([*lows, *np.nextafter(highs, np.inf)[highs >= lows], *cuts])
    edges = edges[np.isfinite(edges)]

    def masses(start: float, end: float) -> dict[str, float]:
        in_range = (lows <= start) & (start <= highs)
        middle = max(start, edges[0]) / 2 + end / 2
        squares = ((middle - curves.means) / curves.deviations.mean()) ** 2
        nearness = np.exp(-mean_weight * (squares - squares.min()) / 2)
        singles = (nearness - nearness.min()) * np.where(in_range, 1, 1 - IN_RANGE_MASS)
        focal = defaultdict(float, {1 << h: mass for h, mass in enumerate(singles.tolist())})
        focal[sum(1 << h for h in np.flatnonzero(in_range).tolist())] += (
            nearness.min() * IN_RANGE_MASS
        )
        focal[frame.whole] += nearness.min() * (1 - IN_RANGE_MASS)
        focal.pop(0, None)
        total = sum(focal.values())
        del focal[frame.whole]  # a model gives it whatever the other sets leave
        shares = {frame.key(bits): round(float(mass / total), 7) for bits, mass in focal.items()}
        return {key: share for key, share in shares.items() if share}

    rows = list(map(masses, [-np.inf, *edges], [*edges, edges[-1]]))
    return Bins(kind="bins", edges=edges.tolist(), masses=rows)


def _tie_breaker(samples: Samples, numeric: Sequence[int]) -> int:
    """The source that best separates the hypotheses that the ranges most often leave tied.

    It has the least product of those hypotheses' own deviations, divided by their joint deviation.
    """
    size = len(samples.hypotheses)
    votes = np.zeros((len(samples), size), np.int16)
    for index in numeric:
        lows, highs = _bounds(*samples.readings_of(index), size)
        column = samples.readings[:, index, None]
        votes += (lows <= column) & (column <= highs)
    leaders = votes == votes.max(axis=1, keepdims=True)
    ties = Counter(map(bytes, leaders[leaders.sum(axis=1) > 1]))
    tied = np.flatnonzero(list(max(ties, key=ties.__getitem__, default=[True] * size)))

    def overlap(index: int) -> float:
        readings, labels = samples.readings_of(index)
        groups = [readings[labels == h] for h in tied]
        if not all(map(len, groups)):
            return np.inf
        _, together = centre_and_spread(np.concatenate(groups))
        apart = np.log([centre_and_spread(group)[1] for group in groups])
        return float(apart.sum() - np.log(together))

    return min(numeric, key=overlap)

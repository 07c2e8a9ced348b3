"""The method of Chen, Whitbrook, Aickelin and Roadknight (2014), as sensor models."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from fusion.fitting.draft import draft
from fusion.fitting.likelihoods import Shares, centre_and_spread, tidy
from fusion.fitting.samples import Samples
from fusion.frame import Frame
from fusion.kernels.jit import Array
from fusion.models import Bins, Sigmoid, States
from fusion.settings import FrameSettings, SourceSettings

IN_RANGE_MASS = 0.9
_TIE_BREAK_MASS = 0.001
"""Shared out by nearness to the classes' means: enough to settle a tie and nothing else."""


def fit_chen(samples: Samples, published: bool = False) -> FrameSettings:
    """A sigmoid per source for two hypotheses, or their ranges for more; states go by likelihood.

    As `published`, the result depends on each source's unit and direction.
    """
    size = len(samples.hypotheses)
    columns = [samples.present(place) for place in range(len(samples.sources))]
    numeric = [p for p, source in enumerate(samples.sources) if source not in samples.states]
    arbiter = _arbiter(samples, numeric, published) if size > 2 and numeric else None

    def model(place: int, source: str) -> Sigmoid | Bins | States:
        readings, labels = columns[place]
        if source in samples.states:
            shares = Shares.of(readings, labels, size, samples.states[source])
            return shares.model(samples.hypotheses, 1.0, np.zeros(size))
        if len(np.unique(labels)) < 2 or readings.min() == readings.max():
            return Bins(kind="bins", edges=[], masses=[{}])
        if size == 2:
            return _sigmoid(readings, labels, samples.hypotheses, published)
        return _ranges(readings, labels, Frame(samples.hypotheses), place == arbiter)

    sources = [SourceSettings(model=model(*source)) for source in enumerate(samples.sources)]
    return draft(samples, sources, "dempster", np.ones(size))


def _sigmoid(readings: Array, labels: Array, hypotheses: Sequence[str], published: bool) -> Sigmoid:
    """The threshold is the reading at the rank of the first hypothesis's share."""
    rises = published or readings[labels == 1].mean() >= readings[labels == 0].mean()
    ranked = np.sort(readings)[:: 1 if rises else -1]
    threshold = float(ranked[np.count_nonzero(labels == 0)])
    if published:
        return Sigmoid(
            kind="sigmoid", threshold=threshold, scale=1, above=hypotheses[1], certainty=1
        )
    _, spread = centre_and_spread(readings)
    return Sigmoid(
        kind="sigmoid",
        threshold=threshold,
        scale=tidy(spread, spread),
        above=hypotheses[int(rises)],
    )


def _bounds(readings: Array, labels: Array, size: int) -> tuple[Array, Array]:
    """Each hypothesis's lowest and highest reading; an empty range for one that has none."""
    lows, highs = np.full(size, np.inf), np.full(size, -np.inf)
    np.minimum.at(lows, labels, readings)
    np.maximum.at(highs, labels, readings)
    return lows, highs


def _ranges(readings: Array, labels: Array, frame: Frame, breaks_ties: bool) -> Bins:
    """Mass for the hypotheses whose range holds the reading."""
    size, counts = len(frame), np.bincount(labels, minlength=len(frame))
    lows, highs = _bounds(readings, labels, size)
    means = np.where(counts, np.bincount(labels, readings, size) / counts.clip(1), np.inf)
    middles = [a / 2 + b / 2 for a, b in combinations(means, 2)] if breaks_ties else []
    edges = np.unique([*lows, *np.nextafter(highs[counts > 0], np.inf), *middles])
    edges = edges[np.isfinite(edges)]

    def masses(low: float, inside: float) -> dict[str, float]:
        bits = sum(1 << h for h in range(size) if lows[h] <= low <= highs[h])
        row = {frame.key(bits): IN_RANGE_MASS} if 0 < bits < frame.whole else {}
        farthest_first = np.argsort(-np.abs(means - inside)).tolist() if breaks_ties else []
        for rank, h in enumerate(farthest_first):
            name = frame.hypotheses[h]
            row[name] = round(row.get(name, 0) + _TIE_BREAK_MASS * rank / size, 7)
        return row

    starts, ends = np.r_[-np.inf, edges], np.r_[edges, edges[-1]]
    insides = starts.clip(edges[0]) / 2 + ends / 2
    return Bins(kind="bins", edges=edges.tolist(), masses=list(map(masses, starts, insides)))


def _arbiter(samples: Samples, numeric: Sequence[int], published: bool) -> int:
    """The source that best parts the hypotheses which the ranges most often leave tied.

    That is the one with the least product of their deviations, over the deviation of them all.
    """
    size, trial = len(samples.hypotheses), samples.thin(20_000)
    votes = np.zeros((len(trial), size), np.int64)
    for place in numeric:
        lows, highs = _bounds(*samples.present(place), size)
        column = trial.readings[:, place, None]
        votes += (lows <= column) & (column <= highs)
    leaders = votes == votes.max(axis=1, keepdims=True)
    ties = Counter(tuple(np.flatnonzero(row)) for row in leaders[leaders.sum(axis=1) > 1])
    tied = max(ties, key=ties.__getitem__, default=tuple(range(size)))

    def overlap(place: int) -> float:
        readings, labels = trial.present(place)
        groups = [readings[labels == h] for h in tied]
        if not all(map(len, groups)):
            return np.inf
        _, together = centre_and_spread(np.concatenate(groups))
        apart = np.log([centre_and_spread(group)[1] for group in groups])
        return float(apart.sum() - (1 if published else len(tied)) * np.log(together))

    return min(numeric, key=overlap)

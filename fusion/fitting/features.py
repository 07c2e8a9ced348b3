"""The rows that are fitted, with what the engine would know of each source at each of them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fusion.fitting.faults import Fault
from fusion.fitting.samples import UNLABELLED, Array, Samples
from fusion.fitting.timing import Timing
from fusion.kernels.rows import ColumnWindow, follow_column
from fusion.limits import FEATURES

FOLDS = 3
_RUNS = 3 * FOLDS
_MOST_IN_A_FOLD = 0.6
"""A hypothesis with more of its rows in one fold is split on its own."""
_BLOCK_ROWS = 500
"""Of a long time series, blocks of so many rows are fitted."""
_MAX_CELLS = 8_000_000
"""Rows times features times hypotheses, which is what the work grows with."""
_MIN_ROWS, _MAX_ROWS = 2_000, 40_000


class TrainingRows:
    """The labelled rows, or a sample of them, in order of entity and then of time."""

    def __init__(self, samples: Samples, timings: Sequence[Timing]) -> None:
        """The samples must be in that order."""
        self.timings = timings
        self.prior = samples.shares()
        self.samples = samples = _subsample(samples, timings)
        assert samples.weights is not None
        self._fitted = np.flatnonzero((samples.labels != UNLABELLED) & (samples.weights > 0))
        self.labels = samples.labels[self._fitted]
        self.weights = samples.weights[self._fitted] / samples.weights[self._fitted].sum()
        self.starts = _starts(samples)[self._fitted]
        """Whether each row is the first of a series."""
        self.episodes = np.cumsum(self.starts | (np.diff(self.labels, prepend=0) != 0))
        """A number for each stretch of one truth. Without times, each row is one."""
        columns = [
            _features(samples, index, timing, samples.readings[:, index], self._fitted)
            for index, timing in enumerate(timings)
        ]
        depth = len(FEATURES) if any(timing.window for timing in timings) else 1
        self.features = np.stack([column[:, :depth] for column in columns], axis=1)
        """(rows, sources, FEATURES), or only the first of those if no source has a window."""

    def __len__(self) -> int:
        return len(self.labels)

    def broken(self, fault: Fault, rows: Array, random: np.random.Generator) -> Array:
        """The features of a source with a fault, in some rows, which must rise."""
        index = fault.source_index
        column = fault.apply(self.samples.readings[:, index], random)
        return _features(self.samples, index, self.timings[index], column, self._fitted[rows])

    def folds(self) -> Array:
        """Each row's fold, for validation. Each fold has some of every hypothesis.

        A row's neighbours resemble it, so folds have long runs of rows. They have whole entities
        if there are many, or if no entity's truth ever changes.
        """
        entities = (
            np.zeros(len(self))
            if self.samples.entities is None
            else self.samples.entities[self._fitted]
        )
        _, entities = np.unique(entities, return_inverse=True)
        pairs = np.unique(entities * len(self.prior) + self.labels)
        truth_is_fixed = len(pairs) == entities.max() + 1
        folds = _runs(self.episodes) % FOLDS
        for label in np.unique(self.labels):
            rows = np.flatnonzero(self.labels == label)
            own, groups = np.unique(entities[rows], return_inverse=True)
            if len(own) >= (2 if truth_is_fixed else _RUNS):
                folds[rows] = groups % FOLDS
            elif np.bincount(folds[rows]).max() > _MOST_IN_A_FOLD * len(rows):
                folds[rows] = _runs(self.episodes[rows]) % FOLDS
        return folds


def _runs(episodes: Array) -> Array:
    """Number rows in a few runs, which are of whole episodes if there are enough."""
    own, positions = np.unique(episodes, return_inverse=True)
    if len(own) < FOLDS:
        positions = np.arange(len(episodes))
    count = positions[-1] + 1
    runs: Array = positions * min(count, _RUNS) // count
    return runs


def _starts(samples: Samples) -> Array:
    if samples.times is None:
        return np.ones(len(samples), bool)
    assert samples.entities is not None
    return np.append(True, samples.entities[1:] != samples.entities[:-1])


def _features(samples: Samples, index: int, timing: Timing, readings: Array, rows: Array) -> Array:
    features = np.full((len(rows), len(FEATURES)), np.nan)
    if samples.times is None:
        features[:, 0] = readings[rows]
        return features
    ends = _starts(samples)
    if samples.withdrawn is not None:
        ends |= samples.withdrawn[:, index]
    column = ColumnWindow(np.zeros(1, ColumnWindow.dtype))
    column.window, column.ttl = timing.window, timing.ttl or math.inf
    column.holds = timing.holds and timing.window > 0
    follow_column(column.box, samples.times, readings.copy(), ends, rows, features)
    if not timing.window:
        features[:, 1:] = np.nan
    return features


def _subsample(samples: Samples, timings: Sequence[Timing]) -> Samples:
    """Bound the work. Rare hypotheses keep more of their rows, and weights make up for that."""
    weights = np.ones(len(samples)) if samples.weights is None else samples.weights
    features = sum(len(FEATURES) if timing.window else 1 for timing in timings)
    most = np.clip(_MAX_CELLS // (features * len(samples.hypotheses)), _MIN_ROWS, _MAX_ROWS)
    if len(samples) <= most:
        return replace(samples, weights=weights)
    block_rows = 1 if samples.times is None else min(_BLOCK_ROWS, most // 40)
    blocks = np.arange(len(samples)) // block_rows
    rarity = np.append(1 / samples.counts().clip(1), 0)[samples.labels]  # UNLABELLED is last
    worth = np.bincount(blocks, rarity)
    chances = np.minimum(worth * most / block_rows / worth.sum(), 1)
    is_chosen = np.random.default_rng(0).random(len(chances)) < chances
    rows = np.flatnonzero(is_chosen[blocks])
    chosen = replace(samples.take(rows), weights=weights[rows] / chances[blocks[rows]])
    if samples.times is None:
        return chosen
    # Each block is a series of its own, which starts with the readings that then held.
    is_first = np.diff(rows, prepend=-2) > 1
    for index, timing in enumerate(timings):
        held = _features(samples, index, timing, samples.readings[:, index], rows[is_first])
        chosen.readings[is_first, index] = held[:, 0]
    return replace(chosen, entities=np.cumsum(is_first | _starts(chosen)))

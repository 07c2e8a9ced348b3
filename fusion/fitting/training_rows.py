"""The rows that are fitted, with what the engine would know of each source at each of them."""

import math
from collections.abc import Sequence

import numpy as np

from fusion.fitting.faults import Fault
from fusion.fitting.samples import Array, Samples, run_starts
from fusion.fitting.timing import Timing
from fusion.kernels.rows import ColumnWindow, follow_column
from fusion.limits import BASELINE_WINDOWS, FEATURES

RISE = FEATURES.index("rise")
FOLDS = 3
_RUNS = 3 * FOLDS
_MOST_IN_A_FOLD = 0.6
"""A hypothesis with more of its rows in one fold is split on its own."""
_BLOCK_ROWS = 500
"""Of a long time series, blocks of this many rows are fitted."""
_MAX_CELLS = 8_000_000
"""Rows times features times hypotheses, which is what the work grows with."""
_MIN_ROWS, _MAX_ROWS = 2_000, 40_000


class TrainingRows:
    """The labelled rows, or a sample of them, in order of entity and then of time."""

    def __init__(self, samples: Samples, timings: Sequence[Timing]) -> None:
        """The samples must be in that order."""
        self.timings = timings
        self.prior = samples.shares()
        whole = samples
        samples, self._starts, kept = _subsample(whole, timings)
        self.samples = samples
        self._fitted = np.flatnonzero(samples.is_labelled & (samples.row_weights > 0))
        fitted = samples.take(self._fitted)
        self.labels = fitted.labels
        self.weights = fitted.row_weights / fitted.row_weights.sum()
        self.balanced_weights = self.weights / self.prior[self.labels]
        self.starts = self._starts[self._fitted]
        """Whether each row is the first of a series."""
        self._episodes = np.cumsum(run_starts(fitted.series) | run_starts(self.labels))
        """A number for each stretch of one truth. Without times, each row is one."""
        entities = np.zeros(len(self)) if fitted.entities is None else fitted.entities
        distinct, self._entities = np.unique(entities, return_inverse=True)
        pairs = np.unique(self._entities * len(self.prior) + self.labels)
        self._truth_is_fixed = len(pairs) == len(distinct)
        self.independent_cases = len(distinct) if self._truth_is_fixed else int(self._episodes[-1])
        """The rows of one episode are alike, and so are those of an entity with only one truth."""
        columns = [
            _features(whole, run_starts(whole.series), index, timing, kept[self._fitted])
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
        timing = self.timings[index]
        broken = _features(self.samples, self._starts, index, timing, self._fitted[rows], column)
        if timing.baseline:  # which remembers the time before the source broke
            healthy = self.features[rows, index]
            broken[:, RISE] = healthy[:, RISE] + broken[:, 0] - healthy[:, 0]
        return broken

    def folds(self) -> Array:
        """Each row's fold, for validation. Each fold has some of every hypothesis.

        A row's neighbours resemble it, so folds have long runs of rows. They have whole entities
        if there are many, or if no entity's truth ever changes.
        """
        folds = _runs(self._episodes) % FOLDS
        for label in np.unique(self.labels):
            rows = np.flatnonzero(self.labels == label)
            own, groups = np.unique(self._entities[rows], return_inverse=True)
            if len(own) >= (2 if self._truth_is_fixed else _RUNS):
                folds[rows] = groups % FOLDS
            elif np.bincount(folds[rows]).max() > _MOST_IN_A_FOLD * len(rows):
                folds[rows] = _runs(self._episodes[rows]) % FOLDS
        return folds


def _runs(episodes: Array) -> Array:
    """Number rows in a few runs, which are of whole episodes if there are enough."""
    own, positions = np.unique(episodes, return_inverse=True)
    if len(own) < FOLDS:
        positions = np.arange(len(episodes))
    count = positions[-1] + 1
    runs: Array = positions * min(count, _RUNS) // count
    return runs


def _features(
    samples: Samples,
    starts: Array,
    index: int,
    timing: Timing,
    rows: Array,
    broken: Array | None = None,
) -> Array:
    """(rows, FEATURES) of one source, from its own readings or from `broken` ones."""
    readings = samples.readings[:, index] if broken is None else broken
    features = np.full((len(rows), len(FEATURES)), np.nan)
    if samples.times is None:
        features[:, 0] = readings[rows]
        return features
    restarts = starts if samples.withdrawn is None else starts | samples.withdrawn[:, index]
    column = ColumnWindow(np.zeros(1, ColumnWindow.dtype))
    column.window, column.ttl = timing.window, timing.ttl or math.inf
    column.baseline_windows = (
        timing.baseline / timing.window if timing.baseline else BASELINE_WINDOWS
    )
    column.usual[:] = timing.usual
    column.holds = timing.holds and timing.window > 0
    follow_column(column.box, samples.times, readings.copy(), restarts, rows, features)
    if not timing.window:
        features[:, 1:] = np.nan
    return features


def _subsample(samples: Samples, timings: Sequence[Timing]) -> tuple[Samples, Array, Array]:
    """Few enough rows to bound the work, whether each is the first of a series, and its index."""
    starts = run_starts(samples.series)
    features = sum(len(FEATURES) if timing.window else 1 for timing in timings)
    most = np.clip(_MAX_CELLS // (features * len(samples.hypotheses)), _MIN_ROWS, _MAX_ROWS)
    if len(samples) <= most:
        return samples, starts, np.arange(len(samples))
    if samples.times is None:
        chosen, rows = samples.subsample(most)
        return chosen, starts[rows], rows
    chosen, rows = samples.subsample(most, min(_BLOCK_ROWS, most // 40))
    # Each block is a series of its own, which starts with the readings that then held.
    is_first = np.diff(rows, prepend=-2) > 1
    for index, timing in enumerate(timings):
        held = _features(samples, starts, index, timing, rows[is_first])
        chosen.readings[is_first, index] = held[:, 0]
    return chosen, starts[rows] | is_first, rows

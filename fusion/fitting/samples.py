"""Labelled readings in memory."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fusion.frame import Frame

Array: TypeAlias = NDArray[Any]

UNLABELLED = -1
"""The label of a row whose truth is not known. Its readings are sent, but it is not scored."""
_MIN_ROWS_PER_HYPOTHESIS = 20
"""A subsample keeps about this many rows of a rare hypothesis."""


@dataclass(frozen=True)
class Samples:
    """Rows of readings, each labelled with the hypothesis that was true."""

    sources: Sequence[str]
    hypotheses: Sequence[str]
    readings: Array
    """(rows, sources): a number, the index of a state, or NaN where the source sent nothing."""
    labels: Array
    """Each row's index into `hypotheses`, or UNLABELLED."""
    states: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The state names of each source that reports states instead of numbers."""
    times: Array | None = None
    """Unix seconds, in order. Without them the rows are independent of each other."""
    entities: Array | None = None
    """A number for each row's entity. Without them, rows that have times are about one entity."""
    weights: Array | None = None
    """How much each row counts, if not equally: in a log of events, the seconds that it lasts."""
    withdrawn: Array | None = None
    """(rows, sources), with times: where a source took back its last reading, and sent no other."""

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Array | slice) -> Self:
        return replace(
            self,
            readings=self.readings[rows],
            labels=self.labels[rows],
            times=None if self.times is None else self.times[rows],
            entities=None if self.entities is None else self.entities[rows],
            weights=None if self.weights is None else self.weights[rows],
            withdrawn=None if self.withdrawn is None else self.withdrawn[rows],
        )

    @property
    def frame(self) -> Frame:
        return Frame(self.hypotheses)

    def by_entity(self) -> Self:
        """Timed rows in order of entity, and then of time."""
        if self.times is None:
            return self
        timed = replace(self, times=self.times.astype(float))
        if self.entities is None:
            return replace(timed, entities=np.zeros(len(self), np.int64))
        return timed.take(np.argsort(self.entities, kind="stable"))

    def only(self, sources: Sequence[str]) -> Self:
        """The same rows with only these sources' columns."""
        if list(sources) == list(self.sources):
            return self
        indexes = [self.sources.index(source) for source in sources]
        withdrawn = None if self.withdrawn is None else self.withdrawn[:, indexes]
        readings = self.readings[:, indexes]
        return replace(self, sources=sources, readings=readings, withdrawn=withdrawn)

    def subsample(self, rows: int) -> Self:
        """About that many rows at most. The random choice is repeatable."""
        if len(self) <= rows:
            return self
        chances = np.maximum(rows / len(self), _MIN_ROWS_PER_HYPOTHESIS / self.counts().clip(1))
        draws = np.random.default_rng(0).random(len(self))
        return self.take(np.flatnonzero(draws < chances[self.labels]))

    def reading_count(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.readings)))

    def counts(self) -> Array:
        """The number of rows of each hypothesis."""
        return np.bincount(self.labels + 1, minlength=len(self.hypotheses) + 1)[1:]

    def shares(self) -> Array:
        """Each hypothesis's share of the rows, by weight. One with none counts as half a row."""
        weights = np.bincount(self.labels + 1, self.weights, len(self.hypotheses) + 1)[1:]
        weights = weights.clip(weights.sum() / self.counts().sum() / 2)
        shares: Array = weights / weights.sum()
        return shares

    def readings_of(self, source_index: int) -> tuple[Array, Array]:
        """One source's readings and their labels, without the rows in which it has no reading."""
        column = self.readings[:, source_index]
        present = ~np.isnan(column) & (self.labels != UNLABELLED)
        return column[present], self.labels[present]


def centre_and_spread(readings: Array) -> tuple[float, float]:
    """The mean and the standard deviation, safe at any magnitude. The deviation is never 0."""
    unit = float(np.abs(readings).max(initial=0))
    if not unit:
        return 0.0, 1.0
    scaled = readings / unit  # so that squares neither overflow nor vanish
    spread = float(scaled.std())
    return unit * float(scaled.mean()), unit * (spread if spread > 1e-14 else 1)


def readable(number: float, grain: float) -> float:
    """Drop the digits below a thousandth of `grain`, so that a config is easy to read."""
    return round(float(number), 3 - math.floor(math.log10(grain))) + 0.0  # never -0.0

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
_BY_ROW = ("readings", "labels", "times", "entities", "weights", "withdrawn")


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
    entity_names: Sequence[str] = ()
    """By number, if they are known. Separate recordings of one entity share its name."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def frame(self) -> Frame:
        return Frame(self.hypotheses)

    @property
    def is_labelled(self) -> Array:
        labelled: Array = self.labels != UNLABELLED
        return labelled

    @property
    def row_weights(self) -> Array:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def series(self) -> Array:
        """The entity that each row is sent as. Without times, each row is an entity of its own."""
        if self.times is None:
            return np.arange(len(self))
        return np.zeros(len(self), np.intp) if self.entities is None else self.entities

    def take(self, rows: Array | slice) -> Self:
        columns = {name: getattr(self, name) for name in _BY_ROW}
        return replace(self, **{name: a[rows] for name, a in columns.items() if a is not None})

    def by_entity(self) -> Self:
        """Timed rows in order of entity, and then of time."""
        if self.times is None:
            return self
        timed = replace(self, times=self.times.astype(float))
        return timed if self.entities is None else timed.take(self.entities.argsort(kind="stable"))

    def only(self, sources: Sequence[str]) -> Self:
        """The same rows with only these sources' columns."""
        if list(sources) == list(self.sources):
            return self
        indexes = [self.sources.index(source) for source in sources]
        withdrawn = None if self.withdrawn is None else self.withdrawn[:, indexes]
        readings = self.readings[:, indexes]
        return replace(self, sources=sources, readings=readings, withdrawn=withdrawn)

    def subsample(self, count: int, block_rows: int = 1) -> tuple[Self, Array]:
        """About `count` rows at most, in whole blocks, and their indexes. The choice is repeatable.

        Rare hypotheses keep more of their rows, and the weights make up for that.
        """
        blocks = np.arange(len(self)) // block_rows
        rarity = np.append(1 / self.counts().clip(1), 0)[self.labels]  # UNLABELLED is last
        worth = np.bincount(blocks, rarity)
        chances = np.minimum(worth * count / block_rows / worth.sum(), 1)
        is_chosen = np.random.default_rng(0).random(len(chances)) < chances
        rows = np.flatnonzero(is_chosen[blocks])
        weights = self.row_weights[rows] / chances[blocks[rows]]
        return replace(self.take(rows), weights=weights), rows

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
        present = ~np.isnan(column) & self.is_labelled
        return column[present], self.labels[present]


def run_starts(values: Array) -> Array:
    """Whether each value is the first of a run of equal ones."""
    return np.append(True, values[1:] != values[:-1])[: len(values)]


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


def significant(number: float, digits: int) -> float:
    return float(f"{number:.{digits}g}")

"""Labelled readings in memory, and the faults that can be put into them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_FEWEST_KEPT = 20
"""Thinning leaves a rare hypothesis about this many rows."""


class Fault(NamedTuple):
    """One source, by its place, gives one reading throughout; NaN for none."""

    place: int
    kind: str
    reading: float


@dataclass(frozen=True)
class Samples:
    """Rows of readings, each with the hypothesis that was true."""

    sources: Sequence[str]
    hypotheses: Sequence[str]
    readings: Array
    """(rows, sources): a number, the index of a state, or NaN where there is none."""
    labels: Array
    """Indexes of `hypotheses`."""
    states: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Of the sources that do not give numbers."""
    times: Array | None = None
    """Unix seconds, in order. Without them the rows are unrelated."""
    entities: Array | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Array | slice) -> Self:
        return replace(
            self,
            readings=self.readings[rows],
            labels=self.labels[rows],
            times=None if self.times is None else self.times[rows],
            entities=None if self.entities is None else self.entities[rows],
        )

    def only(self, sources: Sequence[str]) -> Self:
        if list(sources) == list(self.sources):
            return self
        places = [self.sources.index(source) for source in sources]
        return replace(self, sources=sources, readings=self.readings[:, places])

    def thin(self, rows: int) -> Self:
        """About so many rows, drawn at random but the same each time."""
        if len(self) <= rows:
            return self
        chances = np.maximum(rows / len(self), _FEWEST_KEPT / self.counts().clip(1))
        draws = np.random.default_rng(0).random(len(self))
        return self.take(np.flatnonzero(draws < chances[self.labels]))

    def counts(self) -> Array:
        """The rows of each hypothesis."""
        return np.bincount(self.labels, minlength=len(self.hypotheses))

    def shares(self) -> Array:
        """Each hypothesis's share of the rows, kept above 0."""
        counts = self.counts().clip(0.5)
        shares: Array = counts / counts.sum()
        return shares

    def present(self, place: int) -> tuple[Array, Array]:
        """One source's readings, without the gaps, and their labels."""
        column = self.readings[:, place]
        known = ~np.isnan(column)
        return column[known], self.labels[known]

    def faults(self, place: int) -> Iterator[Fault]:
        """A source stuck at its 99th percentile or its minimum, or at a state; then missing."""
        readings, _ = self.present(place)
        if states := self.states.get(self.sources[place]):
            counts = np.bincount(readings.astype(np.intp))
            for state in np.argsort(-counts, kind="stable")[
                : min(4, np.count_nonzero(counts))
            ].tolist():
                yield Fault(place, f"stuck at {states[state]}", state)
        elif len(readings):
            yield Fault(place, "stuck high", float(np.quantile(readings, 0.99, method="higher")))
            yield Fault(place, "stuck low", float(readings.min()))
        yield Fault(place, "missing", np.nan)

    def under(self, fault: Fault) -> Self:
        readings = self.readings.copy()
        readings[:, fault.place] = fault.reading
        return replace(self, readings=readings)

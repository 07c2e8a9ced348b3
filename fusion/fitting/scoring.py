"""Decisions counted against the truth. A row counts by its weight, and not if it is unlabelled."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from fusion.fitting.samples import Array, Samples
from fusion.fitting.simulation import Outcomes, previous_rows

CALIBRATION_BINS = 10
_FEW_ENTITIES = 3
_MOST_ERRORS = 2 / 3
_FEW_ROWS = 1 / 3
"""So few entities are named if they have that share of the errors, in under this of the rows."""
_LEAST_WRONG_ROWS = 20


class CalibrationBin(msgspec.Struct, frozen=True):
    """The rows whose highest probability is in one tenth of 0 to 1, and how often it was right."""

    rows: int
    probability: float
    accuracy: float


class DecisionCounts:
    """The decisions of any number of tests, added up."""

    def __init__(self, size: int) -> None:
        self.rows = 0
        self.confusion = np.zeros((size, size + 1))
        """A row for each truth: the weight of each decision, then of none."""
        self._flagged = 0.0

    def add(self, samples: Samples, outcomes: Outcomes) -> None:
        scored, weights = _scored(samples)
        self.add_decisions(samples.labels[scored], outcomes.decisions[scored], weights)
        self._flagged += weights[outcomes.flagged[scored]].sum()

    def add_decisions(self, labels: Array, decisions: Array, weights: Array) -> None:
        size = len(self.confusion)
        cells = labels * (size + 1) + decisions % (size + 1)
        self.confusion += np.bincount(cells, weights, self.confusion.size).reshape(size, -1)
        self.rows += len(weights)

    def _share(self, weight: float) -> float:
        return float(weight / self.confusion.sum())

    @property
    def accuracy(self) -> float:
        return self._share(self.confusion.trace())

    @property
    def abstentions(self) -> float:
        return self._share(self.confusion[:, -1].sum())

    @property
    def flagged(self) -> float:
        return self._share(self._flagged)

    @property
    def majority(self) -> float:
        return self._share(self.confusion.sum(axis=1).max())

    @property
    def recall(self) -> list[float | None]:
        return self._right_among(self.confusion.sum(axis=1))

    @property
    def precision(self) -> list[float | None]:
        return self._right_among(self.confusion.sum(axis=0)[:-1])

    @property
    def balanced_accuracy(self) -> float:
        return float(np.mean([recall for recall in self.recall if recall is not None]))

    def _right_among(self, totals: Array) -> list[float | None]:
        pairs = zip(self.confusion.diagonal().tolist(), totals.tolist(), strict=True)
        return [right / total if total else None for right, total in pairs]


class ProbabilityCounts:
    """How well the probabilities of any number of tests matched what was true."""

    def __init__(self) -> None:
        self._sums = np.zeros((4, CALIBRATION_BINS))
        """For each bin: its rows, its weight, and the weighted probabilities and right answers."""
        self._squared_errors = 0.0

    def add(self, samples: Samples, outcomes: Outcomes) -> None:
        scored, weights = _scored(samples)
        labels, probabilities = samples.labels[scored], outcomes.probabilities[scored]
        highest = probabilities.max(axis=1)
        right = probabilities.argmax(axis=1) == labels
        bins = (highest * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
        addends = None, weights, weights * highest, weights * right
        self._sums += [np.bincount(bins, addend, CALIBRATION_BINS) for addend in addends]
        probabilities[np.arange(len(labels)), labels] -= 1
        self._squared_errors += weights @ (probabilities**2).sum(axis=1)

    @property
    def brier(self) -> float:
        return float(self._squared_errors / self._sums[1].sum())

    @property
    def error(self) -> float:
        _, weights, probabilities, right = self._sums
        return float(np.abs(probabilities - right).sum() / weights.sum())

    @property
    def bins(self) -> list[CalibrationBin]:
        return [
            CalibrationBin(int(rows), probability / weight, right / weight)
            for rows, weight, probability, right in self._sums.T.tolist()
            if weight
        ]


class EntityErrors:
    """Each named entity's share in the wrong decisions of any number of tests."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._of_number = np.unique(np.array(names, object), return_inverse=True)
        self._weights, self._errors = np.zeros((2, len(self._names)))
        self._wrong_rows = 0

    def add(self, samples: Samples, outcomes: Outcomes) -> None:
        if samples.entities is None or not len(self._names):
            return
        scored, weights = _scored(samples)
        entities = self._of_number[samples.entities[scored]]
        is_wrong = outcomes.decisions[scored] != samples.labels[scored]
        self._weights += np.bincount(entities, weights, len(self._names))
        self._errors += np.bincount(entities, weights * is_wrong, len(self._names))
        self._wrong_rows += int(is_wrong.sum())

    @property
    def worst(self) -> dict[str, float]:
        """The few that have most of the errors, with their shares. Empty if errors are spread."""
        if self._wrong_rows < _LEAST_WRONG_ROWS:
            return {}
        shares = self._errors / self._errors.sum()
        order = np.argsort(-shares, kind="stable")
        few = order[: np.searchsorted(shares[order].cumsum(), _MOST_ERRORS) + 1]
        if len(few) > _FEW_ENTITIES or self._weights[few].sum() > _FEW_ROWS * self._weights.sum():
            return {}
        return dict(zip(self._names[few].tolist(), shares[few].tolist(), strict=True))


class ChangeCounts(NamedTuple):
    """Between an entity's labelled rows: how often its decision changed, and its truth."""

    decided: int
    true: int
    episodes: Array
    """For each hypothesis, how many independent stretches of rows it was true in."""


def count_changes(samples: Samples, outcomes: Outcomes) -> ChangeCounts:
    labels, is_labelled = samples.labels, samples.is_labelled
    previous = previous_rows(samples.series)
    follows = (previous >= 0) & is_labelled & is_labelled[previous]
    true = np.count_nonzero(follows & (labels != labels[previous]))
    if samples.times is None and samples.entities is not None:
        previous = previous_rows(samples.entities)
    starts = ((previous < 0) | (labels != labels[previous])) & is_labelled
    episodes = np.bincount(labels[starts], minlength=len(samples.hypotheses))
    return ChangeCounts(int(outcomes.changes[follows].sum()), int(true), episodes)


def _scored(samples: Samples) -> tuple[Array, Array]:
    """Which rows count, and their weights."""
    return samples.is_labelled, samples.row_weights[samples.is_labelled]

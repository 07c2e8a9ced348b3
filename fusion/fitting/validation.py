"""What a model makes of rows that it was not fitted on."""

import math
from functools import cached_property

import numpy as np
from scipy import optimize, special

from fusion.fitting.samples import Array
from fusion.fitting.training import RARITY_POWER
from fusion.fitting.training_rows import TrainingRows

_SHARPNESS_BOUNDS = (0.1, 1.25)
"""More would suit complete rows that lie far apart, but blow up the noise in all others."""
_CLEAR = 0.8
"""A row is a clear case if its truth gets this probability."""
_CLEAR_CASES_LOST = 0.12


class HeldOut:
    """Each row's sum of scores under a model of the other folds, as calibrated probabilities."""

    def __init__(self, rows: TrainingRows, sums: Array) -> None:
        self._rows, self._sums = rows, sums.astype(float)
        # The only row of a hypothesis cannot be predicted from the others.
        self._weights = rows.weights * (np.bincount(rows.labels)[rows.labels] > 1)
        self.is_empty = not self._weights.any()

    @cached_property
    def sharpness(self) -> float:
        """The factor on all scores that gives the least log-loss."""
        if self.is_empty:
            return 1.0
        best = optimize.minimize_scalar(
            self._loss, bounds=_SHARPNESS_BOUNDS, options={"xatol": 0.01}
        )
        return round(float(best.x), 2)

    @property
    def loss(self) -> float:
        return 0.0 if self.is_empty else self._loss(self.sharpness)

    @cached_property
    def probabilities(self) -> Array:
        return np.exp(self._log_probabilities(self.sharpness))

    @cached_property
    def recalls(self) -> Array:
        """With the default costs."""
        decisions = (self.probabilities * self._rows.prior**-RARITY_POWER).argmax(axis=1)
        return recalls(self._rows, decisions)

    def keeps_clear_cases(self, before: "HeldOut") -> bool:
        """Whether, of each hypothesis, nearly all rows that were clear before are still likely.

        A broken source looks most like the gravest of real events, so those would be lost first.
        """
        labels = self._rows.labels
        now, then = (one.probabilities[np.arange(len(labels)), labels] for one in (self, before))
        clear = self._rows.weights * (then >= _CLEAR)
        lost = np.bincount(labels, clear * (now < 0.5))
        return bool((lost <= _CLEAR_CASES_LOST * np.bincount(labels, clear)).all())

    def is_informative(self) -> bool:
        """Whether the loss is below that of the prior alone, by more than chance would give."""
        if self.is_empty:
            return True
        alone = self._loss(0)
        by_chance = max(3 / len(self._rows), 1 / self._rows.independent_cases)
        least_gain = float(np.clip(by_chance, 0.01 * alone, 0.25 * alone))
        return alone - self.loss > least_gain

    def _loss(self, sharpness: float) -> float:
        """With label smoothing. Without it, classes that lie apart would get 0 and 1."""
        logs = self._log_probabilities(sharpness)
        doubt = 1 / (len(logs) + 2)
        own = logs[np.arange(len(logs)), self._rows.labels]
        losses = -(1 - doubt) * own - doubt * logs.clip(math.log(doubt) - 5).mean(axis=1)
        return float(np.average(losses, weights=self._weights))

    def _log_probabilities(self, sharpness: float) -> Array:
        logs: Array = special.log_softmax(sharpness * self._sums + np.log(self._rows.prior), axis=1)
        return logs


def recalls(rows: TrainingRows, decisions: Array) -> Array:
    """For each hypothesis that has rows, the share of them that was decided rightly."""
    totals = np.bincount(rows.labels, rows.weights)
    right = np.bincount(rows.labels, rows.weights * (decisions == rows.labels))
    return right[totals > 0] / totals[totals > 0]


def keeps_every_class(recalls: Array, before: Array) -> bool:
    """The more clearly a hypothesis was seen before, the less of its recall it may lose."""
    return bool((before - recalls <= 0.03 + 0.25 * (1 - before)).all())

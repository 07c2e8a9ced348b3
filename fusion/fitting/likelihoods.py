"""Likelihoods from one source's readings alone, and likelihoods as masses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fusion.fitting.samples import Array, centre_and_spread

_ADDED_VARIANCE = 0.01
"""Added to each hypothesis's variance, as a share of the variance of all readings."""
_MASS_DIGITS = 6


class NormalCurves(NamedTuple):
    """A normal distribution of a numeric source for each hypothesis."""

    means: Array
    deviations: Array

    @classmethod
    def of(cls, readings: Array, labels: Array, size: int) -> "NormalCurves":
        """Each variance is shrunk halfway to the mean variance, which makes it less noisy."""
        centre, spread = centre_and_spread(readings)
        scores = (readings - centre) / spread
        counts = np.bincount(labels, minlength=size).clip(1)
        means = np.bincount(labels, scores, size) / counts
        variances = np.bincount(labels, (scores - means[labels]) ** 2, size) / counts
        shrunk = (variances + variances.mean()) / 2 + _ADDED_VARIANCE
        return cls(centre + spread * means, spread * np.sqrt(shrunk))


def state_scores(readings: Array, labels: Array, size: int, states: int) -> Array:
    """(states, hypotheses): the log of the share of each hypothesis's readings in each state."""
    cells = labels * states + readings.astype(np.intp)
    counts = np.bincount(cells, minlength=size * states).reshape(size, states)
    # Smooth with pseudo-counts, distributed like all the readings together. Otherwise an
    # empty cell would rule its hypothesis out for certain.
    overall = (counts.sum(axis=0) + 1) / (counts.sum() + states)
    smoothed = counts + overall * states / 2
    scores: Array = np.log(smoothed / smoothed.sum(axis=1, keepdims=True)).T
    return scores


def as_masses(scores: Array, hypotheses: Sequence[str]) -> list[dict[str, float]]:
    """For each row of scores, masses as the sensor kernel makes them, but for the whole frame's."""
    likelihoods = np.exp(scores - scores.max(axis=1, keepdims=True))
    shared = likelihoods.min(axis=1, keepdims=True)
    excess = likelihoods - shared
    masses = excess / (excess.sum(axis=1, keepdims=True) + shared)
    rounded = np.floor(masses * (10**_MASS_DIGITS - 1)) / 10**_MASS_DIGITS
    return [
        {h: mass for h, mass in zip(hypotheses, row, strict=True) if mass}
        for row in rounded.tolist()
    ]

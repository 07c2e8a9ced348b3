"""Estimate the distribution of a source's readings under each hypothesis, as a sensor model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fusion.fitting.samples import Array, Samples, centre_and_spread
from fusion.settings.models import Bins, Gaussian, States

MAX_BINS = 10
_ADDED_VARIANCE = 0.01
"""Added to each hypothesis's variance, as a share of the variance of all readings."""


@dataclass(frozen=True)
class NormalLikelihoods:
    """The likelihoods of a numeric source: a normal distribution for each hypothesis."""

    means: Array
    deviations: Array

    @classmethod
    def of(cls, readings: Array, labels: Array, size: int) -> "NormalLikelihoods":
        """Estimate from one source's readings. `size` is the number of hypotheses.

        Each variance is shrunk halfway to the mean variance. That makes it less noisy, and keeps
        the widest curve from winning too early in the tails.
        """
        centre, spread = centre_and_spread(readings)
        scores = (readings - centre) / spread
        counts = np.bincount(labels, minlength=size).clip(1)
        means = np.bincount(labels, scores, size) / counts
        variances = np.bincount(labels, (scores - means[labels]) ** 2, size) / counts
        shrunk = (variances + variances.mean()) / 2 + _ADDED_VARIANCE
        return cls(centre + spread * means, spread * np.sqrt(shrunk))

    def terms(self, readings: Array) -> tuple[Array, Array, Array]:
        """Distances, log shares and heights, as in `weights.py`. A missing reading gives NaN."""
        distances = (readings - self.means[:, None]) / self.deviations[:, None]
        heights = np.log(self.deviations.max() / self.deviations)[:, None]
        return distances, np.zeros_like(distances), heights + 0 * distances  # 0 * NaN is NaN

    def separation(self) -> float:
        """Roughly how much one reading tells about the hypothesis, in nats."""
        return float((np.ptp(self.means) / self.deviations.mean()) ** 2 / 2)

    def model(self, hypotheses: Sequence[str], sharpness: float, shifts: Array) -> Gaussian:
        means = (self.means + shifts * self.deviations).tolist()
        deviations = (self.deviations / math.sqrt(sharpness)).tolist()
        grain = min(deviations)
        return Gaussian(
            kind="gaussian",
            mean={
                name: readable(mean, grain) for name, mean in zip(hypotheses, means, strict=True)
            },
            deviation={
                name: readable(d, grain) for name, d in zip(hypotheses, deviations, strict=True)
            },
        )


@dataclass(frozen=True)
class DiscreteLikelihoods:
    """The share of each hypothesis's readings that is in each state, or in each bin."""

    shares: Array
    """(hypotheses, states or bins)"""
    states: Sequence[str]
    """Empty for a numeric source, which has `edges` instead."""
    edges: Array

    @classmethod
    def of(
        cls, readings: Array, labels: Array, size: int, states: Sequence[str]
    ) -> "DiscreteLikelihoods":
        edges = np.empty(0) if states else _edges(readings)
        width = len(states) or len(edges) + 1
        cells = labels * width + _state_or_bin(readings, states, edges)
        counts = np.bincount(cells, minlength=size * width).reshape(size, width)
        # Smooth with pseudo-counts, distributed like all the readings together. Otherwise an
        # empty cell would rule its hypothesis out for certain.
        overall = (counts.sum(axis=0) + 1) / (counts.sum() + width)
        counts = counts + overall * width / 2
        return cls(counts / counts.sum(axis=1, keepdims=True), states, edges)

    def terms(self, readings: Array) -> tuple[Array, Array, Array]:
        """As for `NormalLikelihoods`. States and bins have no distances, so those are NaN."""
        logs = np.log(self.shares)[
            :, _state_or_bin(np.nan_to_num(readings), self.states, self.edges)
        ]
        return np.full_like(logs, np.nan), logs + 0 * readings, np.zeros_like(logs)

    def separation(self) -> float:
        return float(np.ptp(np.log(self.shares), axis=0) @ self.shares.mean(axis=0))

    def model(self, hypotheses: Sequence[str], sharpness: float, shifts: Array) -> States | Bins:
        """Turn the likelihoods into masses, by the formula that the sensor kernel uses."""
        likelihoods = (self.shares / self.shares.max(axis=0)) ** sharpness
        shared = likelihoods.min(axis=0)
        excess = likelihoods - shared
        masses = np.floor(excess / (excess.sum(axis=0) + shared) * 1000) / 1000
        rows = [
            {name: mass for name, mass in zip(hypotheses, row, strict=True) if mass}
            for row in masses.T.tolist()
        ]
        if self.states:
            return States(kind="states", states=dict(zip(self.states, rows, strict=True)))
        return Bins(kind="bins", edges=self.edges.tolist(), masses=rows)


Likelihoods = Sequence[NormalLikelihoods | DiscreteLikelihoods]


def estimate(samples: Samples, binned: bool) -> Likelihoods:
    """The likelihoods of each source, from its own readings alone."""

    def of_source(index: int, source: str) -> NormalLikelihoods | DiscreteLikelihoods:
        readings, labels = samples.readings_of(index)
        if binned or source in samples.states:
            states = samples.states.get(source, ())
            return DiscreteLikelihoods.of(readings, labels, len(samples.hypotheses), states)
        return NormalLikelihoods.of(readings, labels, len(samples.hypotheses))

    return [of_source(index, source) for index, source in enumerate(samples.sources)]


def readable(number: float, grain: float) -> float:
    """Drop the digits below a thousandth of `grain`, so that a config is easy to read."""
    return round(number, 3 - math.floor(math.log10(grain))) + 0.0  # the sum turns -0.0 into 0.0


def _edges(readings: Array) -> Array:
    """Bin edges that lie between readings, with about equally many readings in each bin."""
    values, counts = np.unique(readings, return_counts=True)
    bins = min(MAX_BINS, math.isqrt(len(readings)) // 2 + 2)
    cuts = np.searchsorted(counts.cumsum(), np.arange(1, bins) / bins * len(readings))
    cuts = np.unique(cuts.clip(max=len(values) - 2)) if len(values) > 1 else cuts[:0]
    pairs = zip(values[cuts].tolist(), values[cuts + 1].tolist(), strict=True)
    return np.unique([readable(low / 2 + high / 2, 100 * (high - low)) for low, high in pairs])


def _state_or_bin(readings: Array, states: Sequence[str], edges: Array) -> Array:
    return readings.astype(np.intp) if states else np.searchsorted(edges, readings, "right")

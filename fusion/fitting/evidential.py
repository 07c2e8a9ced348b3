"""The `gaussian` and `bins` methods: masses from likelihoods, with a fitted weight per source."""

import numpy as np

from fusion.fitting.augmentation import with_sparse_copies, with_stuck_sources
from fusion.fitting.faults import faults_of, with_fault
from fusion.fitting.frame_settings import base_settings
from fusion.fitting.likelihoods import Likelihoods, estimate
from fusion.fitting.rows import judge
from fusion.fitting.samples import Samples
from fusion.fitting.weights import Weights, equal_weights, fit_weights
from fusion.limits import NormalRule
from fusion.settings import FrameSettings
from fusion.settings.sources import SourceSettings

_CERTAINTY = 0.99
"""A sensor model's default `certainty`. It discounts as a reliability of 0.99 would."""
_MAX_ROBUST_RELIABILITY = 0.9
_MAX_SOURCES_TO_BREAK = 16
_MAX_SOURCES_FOR_CONFLICT_DISCOUNT = 64
"""That rule compares every pair of sources. With more sources than this, no one source is vital."""
_MAX_LIKELIHOOD_ROWS = 50_000
"""For each hypothesis. More rows take longer and hardly change the fit."""


def fit_accurate(samples: Samples, binned: bool = False) -> FrameSettings:
    """The settings with the least log-loss when all sources work. They may depend on one source."""
    likelihoods = _estimate(samples, binned)
    rows = _subsample(samples, min_rows=1750, max_rows=7000)
    weights = fit_weights(likelihoods, with_sparse_copies(rows, rows, step=7), _CERTAINTY)
    return _settings(samples, likelihoods, weights, "dempster")


def fit_robust(samples: Samples, binned: bool = False) -> FrameSettings:
    """Try two designs, and keep the one that is more accurate under its worst single fault.

    1. Fitted weights with a cap on reliability. This wins when sources can replace each other.
    2. Equal weights, and a rule that discounts the source that is furthest from the others. This
       wins when one source would otherwise dominate.
    """
    likelihoods = _estimate(samples, binned)
    rows = _subsample(samples, min_rows=1000, max_rows=4000)
    augmented = with_sparse_copies(with_stuck_sources(rows), rows, step=1)
    capped = fit_weights(likelihoods, augmented, _MAX_ROBUST_RELIABILITY)
    if len(samples.sources) > _MAX_SOURCES_FOR_CONFLICT_DISCOUNT:
        return _settings(samples, likelihoods, capped, "dempster")
    test_rows = _subsample(samples, min_rows=200, max_rows=2000)
    designs: list[tuple[Weights, NormalRule]] = [
        (capped, "dempster"),
        (equal_weights(samples), "conflict_discount"),
    ]
    best = max(designs, key=lambda design: _worst_accuracy(test_rows, likelihoods, *design))
    return _settings(samples, likelihoods, *best)


def _estimate(samples: Samples, binned: bool) -> Likelihoods:
    return estimate(samples.subsample(_MAX_LIKELIHOOD_ROWS * len(samples.hypotheses)), binned)


def _subsample(samples: Samples, min_rows: int, max_rows: int) -> Samples:
    """Bound the work: a row costs sources times hypotheses, so past 64 of those take fewer rows."""
    row_cost = len(samples.sources) * len(samples.hypotheses)
    return samples.subsample(min(max_rows, max(min_rows, max_rows * 64 // row_cost)))


def _worst_accuracy(
    samples: Samples, likelihoods: Likelihoods, weights: Weights, rule: NormalRule
) -> float:
    """The lowest accuracy with no fault, or with a fault in one of the strongest sources."""
    strength = np.array([source.separation() for source in likelihoods]) * weights.reliability
    strongest = np.argsort(-strength * weights.sharpness)[:_MAX_SOURCES_TO_BREAK].tolist()
    faults = [
        fault
        for index in strongest
        for fault in faults_of(samples, index)
        if fault.stuck_at is not None
    ]
    cases = [samples, *(with_fault(samples, fault) for fault in faults)]
    readings = np.concatenate([case.readings for case in cases])
    verdicts = judge(_settings(samples, likelihoods, weights, rule), readings)
    decisions = verdicts.probability.argmax(axis=1).reshape(len(cases), len(samples))
    return float((decisions == samples.labels).mean(axis=1).min())


def _settings(
    samples: Samples, likelihoods: Likelihoods, weights: Weights, rule: NormalRule
) -> FrameSettings:
    sources = [
        SourceSettings(
            reliability=round(min(1.0, float(reliability) / _CERTAINTY), 3),
            model=source.model(samples.hypotheses, float(sharpness), shifts),
        )
        for source, sharpness, reliability, shifts in zip(
            likelihoods, weights.sharpness, weights.reliability, weights.shifts.T, strict=True
        )
    ]
    return base_settings(samples, sources, rule, samples.shares())

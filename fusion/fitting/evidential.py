"""Likelihood masses with fitted reliabilities: for accuracy, or to survive a broken sensor."""

import numpy as np

from fusion.fitting.draft import draft
from fusion.fitting.likelihoods import Likelihoods, estimate
from fusion.fitting.rows import judge
from fusion.fitting.samples import Samples
from fusion.fitting.weights import Weights, equal_weights, fit_weights, safest_prior
from fusion.settings import FrameSettings, NormalRule, SourceSettings

_CERTAINTY = 0.99
"""A model's default, which already discounts as a reliability of 0.99 would."""
_CAUTIOUS_RELIABILITY = 0.9
_MOST_FAULTY_SOURCES = 16
_MOST_VOTERS = 64
"""`conflict_discount` compares every pair of sources, and among more than this none is crucial."""

_LIKELIHOOD_ROWS = 50_000
"""For each hypothesis. More would change the fit too little to wait for."""


def fit_accurate(samples: Samples, binned: bool = False) -> FrameSettings:
    """The least log-loss with all sources healthy. It may rest on one of them."""
    return _settings(samples, *_fit(samples, binned, _CERTAINTY), "dempster")


def fit_robust(samples: Samples, binned: bool = False) -> FrameSettings:
    """Of two designs, the one that is more often right under its worst single fault.

    Where many sources can stand in for each other, fitted weights with a cap do best. Where one
    source would dominate, all get an equal say, and the rule discounts whichever is the odd one.
    """
    likelihoods, capped = _fit(samples, binned, _CAUTIOUS_RELIABILITY)
    if len(samples.sources) > _MOST_VOTERS:
        return _settings(samples, likelihoods, capped, "dempster")
    trial = _affordable(samples, fewest=200, most=2000)
    weighted = _try_faults(trial, likelihoods, capped, "dempster")
    equal = _try_faults(trial, likelihoods, equal_weights(samples), "conflict_discount")
    return max(weighted, equal, key=lambda outcome: outcome[0])[1]


def _fit(samples: Samples, binned: bool, most_reliable: float) -> tuple[Likelihoods, Weights]:
    likelihoods = estimate(samples.thin(_LIKELIHOOD_ROWS * len(samples.hypotheses)), binned)
    rows = _affordable(samples, fewest=2000, most=8000)
    return likelihoods, fit_weights(likelihoods, rows, most_reliable)


def _affordable(samples: Samples, fewest: int, most: int) -> Samples:
    """The most rows for up to 64 pairs of a source and a hypothesis, and fewer for more."""
    pairs = len(samples.sources) * len(samples.hypotheses)
    return samples.thin(min(most, max(fewest, most * 64 // pairs)))


def _try_faults(
    samples: Samples, likelihoods: Likelihoods, weights: Weights, rule: NormalRule
) -> tuple[float, FrameSettings]:
    """The accuracy under the worst fault, and the settings, given the prior that is safest."""
    strength = np.array([own.separation() for own in likelihoods]) * weights.reliability
    strongest = np.argsort(-strength * weights.sharpness)[:_MOST_FAULTY_SOURCES].tolist()
    cases = [samples, *(samples.under(f) for place in strongest for f in samples.faults(place))]
    readings = np.concatenate([case.readings for case in cases])
    verdicts = judge(_settings(samples, likelihoods, weights, rule), readings)
    by_case = verdicts.plausibility.reshape(len(cases), len(samples), -1).swapaxes(1, 2)
    logs = np.log(by_case.clip(1e-300)).astype(np.float32, order="C")
    log_prior = safest_prior(logs, samples.labels, weights.log_prior)
    decisions = (logs + log_prior[:, None]).argmax(axis=1)
    accuracy = float((decisions == samples.labels).mean(axis=1).min())
    return accuracy, _settings(samples, likelihoods, weights._replace(log_prior=log_prior), rule)


def _settings(
    samples: Samples, likelihoods: Likelihoods, weights: Weights, rule: NormalRule
) -> FrameSettings:
    sources = [
        SourceSettings(
            reliability=round(min(1.0, float(reliability) / _CERTAINTY), 3),
            model=own.model(samples.hypotheses, float(sharpness), shifts),
        )
        for own, sharpness, reliability, shifts in zip(
            likelihoods, weights.sharpness, weights.reliability, weights.shifts.T, strict=True
        )
    ]
    return draft(samples, sources, rule, np.exp(weights.log_prior))

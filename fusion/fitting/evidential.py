"""Likelihood masses with fitted reliabilities: for accuracy, or to survive a broken sensor."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from fusion.fitting.draft import draft
from fusion.fitting.likelihoods import Curves, Shares, estimate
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

# Past these many rows for each hypothesis, more would change the fit too little to wait for.
_LIKELIHOOD_ROWS, _WEIGHT_ROWS, _FAULT_ROWS = 50_000, 4000, 1000


def fit_accurate(samples: Samples, binned: bool = False) -> FrameSettings:
    """The least log-loss with all sources healthy. It may rest on one of them."""
    likelihoods = estimate(samples.thin(_LIKELIHOOD_ROWS * len(samples.hypotheses)), binned)
    weights = fit_weights(likelihoods, samples.thin(2 * _WEIGHT_ROWS), _CERTAINTY)
    return _settings(samples, likelihoods, weights, "dempster")


def fit_robust(samples: Samples, binned: bool = False) -> FrameSettings:
    """Of two designs, the one that is more often right under its worst single fault.

    Where many sources can stand in for each other, fitted weights with a cap do best. Where one
    source would dominate, all get an equal say, and the rule discounts whichever is the odd one.
    """
    likelihoods = estimate(samples.thin(_LIKELIHOOD_ROWS * len(samples.hypotheses)), binned)
    capped = fit_weights(likelihoods, samples.thin(2 * _WEIGHT_ROWS), _CAUTIOUS_RELIABILITY)
    designs: list[tuple[Weights, NormalRule]] = [(capped, "dempster")]
    if len(samples.sources) <= _MOST_VOTERS:
        designs.append((equal_weights(samples), "conflict_discount"))
    trial = samples.thin(2 * _FAULT_ROWS)
    tried = [_try_faults(trial, likelihoods, *design) for design in designs]
    return max(tried, key=lambda outcome: outcome[0])[1]


def _try_faults(
    samples: Samples, likelihoods: Sequence[Curves | Shares], weights: Weights, rule: NormalRule
) -> tuple[float, FrameSettings]:
    """The accuracy under the worst fault, and the settings, given the prior that is safest."""
    settings = _settings(samples, likelihoods, weights, rule)
    strength = np.array([own.separation() for own in likelihoods]) * weights.reliability
    strongest = np.argsort(-strength * weights.sharpness)[:_MOST_FAULTY_SOURCES].tolist()
    faults = [fault for place in strongest for fault in samples.faults(place)]
    cases = chain([samples], map(samples.under, faults))
    plausibilities = np.array([judge(settings, case.readings).plausibility.T for case in cases])
    logs = np.log(plausibilities.clip(1e-300)).astype(np.float32, order="C")
    log_prior = safest_prior(logs, samples.labels, weights.log_prior)
    decisions = (logs + log_prior[:, None]).argmax(axis=1)
    accuracy = float((decisions == samples.labels).mean(axis=1).min())
    return accuracy, _settings(samples, likelihoods, weights._replace(log_prior=log_prior), rule)


def _settings(
    samples: Samples, likelihoods: Sequence[Curves | Shares], weights: Weights, rule: NormalRule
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

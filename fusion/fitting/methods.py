"""The entry point of `dsfusion fit`: clean the readings, run a method, then complete the frame."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

import numpy as np
from threadpoolctl import threadpool_limits

from fusion.errors import NoInformation, printable, show
from fusion.fitting.additive import Additive, fit_additive
from fusion.fitting.baselines import with_best_baselines
from fusion.fitting.chen import fit_chen
from fusion.fitting.frame_settings import (
    MissCost,
    amend,
    base_settings,
    decide_in_order,
    miss_costs,
    with_costs,
    with_hysteresis,
    with_prior,
    with_thresholds,
    with_ttl,
)
from fusion.fitting.health import health_limits
from fusion.fitting.samples import Samples
from fusion.fitting.scoring import DecisionCounts
from fusion.fitting.sentinels import fitted_range, without_sentinels
from fusion.fitting.timing import source_timings
from fusion.fitting.training_rows import TrainingRows
from fusion.fitting.validation import HeldOut
from fusion.settings import FrameSettings

Method = Literal["scores", "gaussian", "bins", "chen"]

FEW_ROWS = 10
"""A hypothesis with fewer gets a note."""
_RARE_SHARE = 0.25
"""Of the commonest hypothesis's rows. One with fewer has its recall and precision noted."""


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """With more, numpy's and scipy's compete for the cores, and rounding depends on their count."""
    with threadpool_limits(1, "blas"):
        yield


@_one_blas_thread()
def fit(
    samples: Samples,
    method: Method = "scores",
    accurate: bool = False,
    miss_cost: MissCost = None,
    note: Callable[[str], None] = lambda text: None,
    needs_information: bool = True,
) -> FrameSettings:
    """A frame with a model for each source. Unless `accurate`, it is made to survive a broken one.

    Raises `NoInformation` if it `needs_information`, and the readings have none.
    """
    _note_rare_hypotheses(samples, note)
    samples = without_sentinels(samples, note).by_entity()
    timings = source_timings(samples, note)
    # Only `scores` has windows, and a mean of three or more states has no meaning.
    for index, source in enumerate(samples.sources):
        if method != "scores" or len(samples.states.get(source, ())) > 2:
            timings[index] = timings[index]._replace(window=0.0)
    rows = with_best_baselines(samples, timings, note)
    if method == "chen" and miss_cost is None:
        miss_cost = 1
    costs = miss_costs(samples.frame, rows.prior, miss_cost)

    if method == "chen":
        settings = with_costs(fit_chen(samples), costs)
        models = (source.model for source in settings.sources.values())
        is_informative = any(model and model.is_informative(settings.frame) for model in models)
    else:
        fitted = fit_additive(rows, method, accurate)
        settings = with_prior(base_settings(samples, fitted.models), rows.prior)
        settings = with_costs(settings, costs)
        settings = with_hysteresis(settings, rows, fitted.held_out.probabilities, costs)
        if fitted.joint:
            settings = amend(settings, {"joint": fitted.joint})
        is_informative = fitted.held_out.is_informative()
        if is_informative:
            _note_classes(settings, rows, fitted.held_out, note)
            _note_findings(samples, fitted, note)
    if needs_information and not is_informative:
        raise NoInformation(
            f"the readings of {show(list(samples.sources), 120)} say nothing about the truth: "
            "on held-out rows, a model does no better than the hypotheses' shares alone; check "
            "--target, and that it lines up with the readings, or give more rows or other sources"
        )
    settings = _with_ranges(with_ttl(settings, timings), samples)
    settings = with_thresholds(settings, rows.features)
    return amend(settings, {"sources": health_limits(settings, samples, timings)})


def _with_ranges(settings: FrameSettings, samples: Samples) -> FrameSettings:
    ranges = {
        source: {"range": bounds}
        for index, source in enumerate(samples.sources)
        if source not in samples.states and (bounds := fitted_range(samples, index))
    }
    return amend(settings, {"sources": ranges})


def _note_rare_hypotheses(samples: Samples, note: Callable[[str], None]) -> None:
    for name, count in zip(samples.hypotheses, samples.counts().tolist(), strict=True):
        if count < FEW_ROWS:
            note(
                f"{show(name)} is the truth in only {count:,} of {samples.counts().sum():,} rows, "
                "too few to learn well; record more of it, or correct it if it is a misspelling"
            )


def _note_classes(
    settings: FrameSettings, rows: TrainingRows, held_out: HeldOut, note: Callable[[str], None]
) -> None:
    """What the config's own costs and hysteresis make of the held-out rows."""
    if held_out.is_empty:
        return
    decisions = decide_in_order(
        settings, rows, held_out.probabilities, settings.decision.hysteresis
    )
    counts = DecisionCounts(len(rows.prior))
    counts.add_decisions(rows.labels, decisions, rows.weights)
    note(f"balanced accuracy on rows that were held out: {counts.balanced_accuracy:.1%}")
    for index in np.flatnonzero(rows.prior < _RARE_SHARE * rows.prior.max()).tolist():
        recall, precision = counts.recall[index], counts.precision[index]
        if recall is not None:
            right = "never decided" if precision is None else f"precision {precision:.0%}"
            name = show(rows.samples.hypotheses[index])
            note(f"{name} on those rows: recall {recall:.0%}, {right}")


def _note_findings(samples: Samples, fitted: Additive, note: Callable[[str], None]) -> None:
    if fitted.held_out.is_empty:
        return
    healthy = fitted.held_out.recalls.mean()
    if fitted.joint:
        note("the sources say little alone and much together, so the config has a joint model")
    if weakness := fitted.weakness:
        source, kind = samples.sources[weakness.fault.source_index], printable(weakness.fault.kind)
        missing, broken = np.clip(
            healthy - np.array([weakness.harm_if_missing, weakness.harm]), 0, 1
        )
        note(
            f"the model depends most on {show(source)}: balanced accuracy would be about "
            f"{missing:.0%} without it, and {broken:.0%} if it were {kind}"
        )

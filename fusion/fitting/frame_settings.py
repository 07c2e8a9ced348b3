"""The parts of a fitted frame besides its sensor models: costs, hysteresis and thresholds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fusion.belief.judging import configure_judge
from fusion.fitting.samples import Array, Samples, significant
from fusion.fitting.timing import UNTIMED_TTL_SECONDS, Timing
from fusion.fitting.training import RARITY_POWER
from fusion.fitting.training_rows import TrainingRows
from fusion.fitting.validation import keeps_every_class, recalls
from fusion.fitting.verdicts import judge
from fusion.frame import Frame
from fusion.kernels.rows import decide_rows
from fusion.kernels.verdict.records import Judge
from fusion.settings import FrameSettings
from fusion.settings.sensor_model import SensorModel

MissCost = float | Mapping[str, float] | None
"""By hypothesis; or one number for all but the commonest; or None for costs that follow rarity."""

CONTESTED_SHARE = 0.003
"""At most this share of healthy rows has a disagreement above `warn`."""
CONFLICT_SHARE = 0.0005
"""The same for `limit`."""
_THRESHOLD_ROWS = 10_000
_HYSTERESES = (0.0, 0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9)
_STEADINESS_WORTH = 0.01
"""The accuracy, weighted by the costs, that is given up to halve the changes of decision."""


def base_settings(samples: Samples, models: Sequence[SensorModel]) -> FrameSettings:
    """A frame of fitted sources. It has no margin and no fallback, so it decides as was fitted."""
    sources = {name: {"model": model} for name, model in zip(samples.sources, models, strict=True)}
    return FrameSettings.model_validate(
        {
            "hypotheses": list(samples.hypotheses),
            "ttl": UNTIMED_TTL_SECONDS,
            "conflict": {"fallback": "none"},
            "decision": {"margin": 0},
            "sources": sources,
        }
    )


def amend(settings: FrameSettings, changes: Mapping[str, Any]) -> FrameSettings:
    """The settings with the changes, which are nested as in a config, merged in."""

    def merge(old: Any, new: Any) -> Any:
        if not (isinstance(new, dict) and old):
            return new
        given = (
            old if isinstance(old, dict) else {k: v for k, v in old if k in old.model_fields_set}
        )
        return given | {key: merge(given.get(key), value) for key, value in new.items()}

    return FrameSettings.model_validate(merge(settings, changes))


def with_ttl(settings: FrameSettings, timings: Sequence[Timing]) -> FrameSettings:
    """The slowest regular source sets the frame's, and each that sends on change has its own."""
    ttls = [timing.ttl for timing in timings if timing.ttl and not timing.holds]
    ttl = max(ttls or [timing.ttl for timing in timings]) or settings.ttl
    own = {
        name: {"ttl": timing.ttl}
        for name, timing in zip(settings.sources, timings, strict=True)
        if timing.ttl > ttl
    }
    return amend(settings, {"ttl": ttl, "sources": own})


def with_prior(settings: FrameSettings, prior: Array) -> FrameSettings:
    """Make `probability` what Bayes's rule gives from the sources' scores."""
    decision: dict[str, object] = {"probability": "plausibility"}
    if np.ptp(prior):
        decision["prior"] = {
            h: significant(p, 3) for h, p in zip(settings.frame, prior, strict=True)
        }
    return amend(settings, {"decision": decision, "conflict": {"veto": False}})


def miss_costs(frame: Frame, prior: Array, miss_cost: MissCost) -> Array:
    """Each hypothesis's. By default one that is a hundred times rarer costs ten times as much."""
    if miss_cost is None:
        return np.array([significant(cost, 2) for cost in (prior.max() / prior) ** RARITY_POWER])
    if isinstance(miss_cost, Mapping):
        named = frame.by_index(miss_cost, "miss cost")
        return np.array([named.get(index, 1.0) for index in range(len(frame))])
    return np.where(np.arange(len(frame)) == prior.argmax(), 1.0, miss_cost)


def with_costs(settings: FrameSettings, costs: Array) -> FrameSettings:
    named = {
        name: cost for name, cost in zip(settings.frame, costs.tolist(), strict=True) if cost != 1
    }
    return amend(settings, {"decision": {"miss_cost": named}}) if named else settings


def decide_in_order(
    settings: FrameSettings, rows: TrainingRows, probabilities: Array, hysteresis: float
) -> Array:
    """Each row's decision, or NONE, under the settings' costs and this hysteresis."""
    record = Judge()
    configure_judge(record, settings)
    record.decision.hysteresis = hysteresis
    decisions = np.empty(len(rows), np.int64)
    decide_rows(record.box, probabilities, rows.starts, decisions)
    return decisions


def with_hysteresis(
    settings: FrameSettings, rows: TrainingRows, probabilities: Array, costs: Array
) -> FrameSettings:
    """As much as makes the decision steady on held-out rows, if that costs next to nothing."""
    if rows.starts.all():
        return settings

    def changes(series: Array) -> int:
        return int(np.count_nonzero((series[1:] != series[:-1]) & ~rows.starts[1:]))

    def worth(decisions: Array) -> float:
        """Having fewer changes than the truth is no gain."""
        accuracy = np.average(decisions == rows.labels, weights=rows.weights * costs[rows.labels])
        excess = max((changes(decisions) + 1) / (changes(rows.labels) + 1), 1)
        return float(accuracy - _STEADINESS_WORTH * np.log2(excess))

    tried = {h: decide_in_order(settings, rows, probabilities, h) for h in _HYSTERESES}
    before = recalls(rows, tried[0])
    safe = [h for h, own in tried.items() if keeps_every_class(recalls(rows, own), before)]
    chosen = max(safe, key=lambda hysteresis: worth(tried[hysteresis]))
    return amend(settings, {"decision": {"hysteresis": chosen}}) if chosen else settings


def with_thresholds(settings: FrameSettings, healthy: Array) -> FrameSettings:
    """Put `warn` and `limit` above the disagreement that healthy rows of readings usually show."""
    disagreements = judge(settings, healthy[:: len(healthy) // _THRESHOLD_ROWS + 1]).disagreement
    usual = np.quantile(disagreements, [1 - CONTESTED_SHARE, 1 - CONFLICT_SHARE], method="higher")
    warn, limit = (np.ceil(100 * usual) / 100).clip([0.05, 0.1], 1).tolist()
    return amend(settings, {"conflict": {"warn": warn, "limit": limit}})

"""Replaces the frame in force by a fitted one, and keeps the settings that `fit` does not set."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np

from fusion.errors import InputError, show
from fusion.fitting.samples import significant
from fusion.frame import Frame
from fusion.limits import FEATURES
from fusion.settings import FrameSettings
from fusion.settings.models import Label
from fusion.settings.scores import Scores
from fusion.settings.sensor_model import SensorModel

Table = dict[str, Any]

_FITTED = {
    "frame": {"rule", "joint"},
    "conflict": {"measure", "warn", "limit"},
    "decision": {"prior", "probability", "hysteresis"},
    "source": {"reliability", "keep", "group"},
}
"""The settings that weigh evidence. Fitted models hold only with the fit's own."""
_DEFAULTS = {"reliability": 1.0, "keep": 1, "rule": "dempster", "measure": "disagreement"}
_COSTS = {"criterion", "costs", "miss_cost"}
_UNSEEN_SHARE = 0.1
"""The prior of a hypothesis that no truth names, as a share of the rarest one's."""


def in_place_of(
    old: FrameSettings, new: FrameSettings, has_own_costs: bool, note: Callable[[str], None]
) -> FrameSettings:
    """`old` with the evidence of `new`. With `has_own_costs`, the costs are those of `new` too."""
    before, fitted = old.model_dump(exclude_unset=True), new.model_dump(exclude_unset=True)
    replaced: list[str] = []

    def merged(kind: str, given: Table, fresh: Table, prefix: str = "") -> Table:
        replaced.extend(
            prefix + key
            for key, value in given.items()
            if key in _FITTED[kind] and value != fresh.get(key, _DEFAULTS.get(key))
        )
        return fresh | {key: value for key, value in given.items() if key not in _FITTED[kind]}

    refitted = _refitted_sources(old, new, note)
    sources = dict(before.get("sources", {}))
    entries: list[Table] = [*sources.values(), {}]
    for name in refitted:
        index = old.policy_of(name)
        given, fresh = entries[index], fitted["sources"][name]
        source = merged("source", given, fresh, f"sources.{name}.") | {"model": fresh["model"]}
        source |= _health_limits(given, fresh, isinstance(old.model_of(name), Scores))
        source["ttl"] = max(old.ttl_of(old.policies[index]), new.ttl_of(new.sources[name]))
        if source["ttl"] == old.ttl:
            del source["ttl"]
        sources[name] = source

    if new.joint and not set(new.joint.sources) <= set(refitted):
        del fitted["joint"]
    if old.joint and set(old.joint.sources).isdisjoint(refitted):
        fitted.setdefault("joint", before["joint"])
    table = merged("frame", before, fitted) | {"sources": sources}
    costs, decision = before.get("decision", {}), fitted.get("decision", {})
    if has_own_costs:
        costs = _without(costs, _COSTS)
    elif _COSTS & costs.keys():
        decision = _without(decision, _COSTS)
    table["decision"] = merged("decision", costs, decision, "decision.")
    conflicts = before.get("conflict", {}), fitted.get("conflict", {})
    table["conflict"] = merged("conflict", *conflicts, "conflict.")
    if replaced:
        note(f"the fit weighs the evidence afresh, so it replaced {show(replaced, 600)}")
    _keep_hypotheses(table, old.frame, new.frame, note)
    return FrameSettings.model_validate(table)


def _without(table: Table, keys: set[str]) -> Table:
    return {key: value for key, value in table.items() if key not in keys}


def _refitted_sources(
    old: FrameSettings, new: FrameSettings, note: Callable[[str], None]
) -> list[str]:
    """Those whose fitted model takes every kind of reading that their model in force takes."""
    names = []
    for name, source in new.sources.items():
        assert source.model
        read = source.model.reader(new.frame)
        try:
            for reading in _example_readings(old.model_of(name), old.frame):
                read(reading)
        except InputError:
            note(
                f"{show(name)} is kept as it is: a model fitted on that time would refuse "
                f"{show(reading)}; to fit it, give a time in which it sent each of its states"
            )
        else:
            names.append(name)
    if unheard := [name for name in old.sources if name not in new.sources]:
        note(f"kept as they are, with nothing fitted under their names: {show(unheard, 600)}")
    return names


def _example_readings(model: SensorModel | None, frame: Frame) -> list[Any]:
    if isinstance(model, Label):
        return [*(model.labels or frame)]
    if model is None:
        return []
    return [0.5] if model.reads_numbers else [*model.state_names()]


def _health_limits(given: Table, fresh: Table, was_fitted: bool) -> Table:
    """Limits beside a hand-written model stay. Of an earlier fit's, only `silent_after` does."""
    return {
        key: fresh.get(key, {})
        | {name: limit for name, limit in own.items() if not was_fitted or name == "silent_after"}
        for key in ("healthy", "healthy_across")
        if (own := given.get(key))
    }


def _keep_hypotheses(table: Table, old: Frame, new: Frame, note: Callable[[str], None]) -> None:
    """Give the frame those of both. A model puts one that it lacks midway between the others."""
    table["hypotheses"] = list(dict.fromkeys([*old, *new]))
    frame = Frame(table["hypotheses"])
    models = [source.get("model") or {} for source in table["sources"].values()]
    models.append(table.get("joint") or {})
    for entries in chain.from_iterable(map(_by_hypothesis, models)):
        if isinstance(entries, dict):
            named = sum(frame.bits(key, "hypotheses") for key in entries)
            lacking = [name for index, name in enumerate(frame) if not named >> index & 1]
            entries |= dict.fromkeys(lacking, _midway(list(entries.values())))
    if not (unseen := [name for name in old if name not in new.hypotheses]):
        return
    note(
        f"no truth names {show(unseen, 200)}, so the fitted sources never favour that, and only "
        "the kept ones can show it; record some, and fit again"
    )
    decision = table["decision"]
    if decision.get("probability") == "plausibility":
        prior = decision.get("prior") or dict.fromkeys(new, 1 / len(new))
        prior |= dict.fromkeys(unseen, _UNSEEN_SHARE * min(prior.values()))
        decision["prior"] = {h: significant(p / sum(prior.values()), 4) for h, p in prior.items()}


def _by_hypothesis(model: Table) -> list[Any]:
    """The parts of a model that, if they are tables, need an entry for each hypothesis."""
    if model.get("kind") == "scores":
        return [shape["scores"] for key in FEATURES if (shape := model.get(key))]
    return [model.get(key) for key in ("mean", "deviation", "matrix")]


def _midway(entries: list[Any]) -> Any:
    """The mean of numbers, of lists of numbers, or of tables of numbers."""
    if isinstance(entries[0], dict):
        keys = dict.fromkeys(key for entry in entries for key in entry)
        return {key: _midway([entry.get(key, 0) for entry in entries]) for key in keys}
    return np.vectorize(significant)(np.mean(entries, axis=0), 6).tolist()

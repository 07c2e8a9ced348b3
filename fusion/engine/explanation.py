"""Why an entity's result is what it is."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusion.engine.core import Engine
from fusion.engine.inspection import StateEditor
from fusion.frame import Frame
from fusion.kernels.step.entity import HAS_VALUE, IS_STATE, Entity
from fusion.kernels.step.inspection import compare_sources, watch_state, weigh_stored
from fusion.kernels.step.restating import restate_state
from fusion.limits import LEFT_OUT_REASONS, NONE, TOO_OLD, WITHDRAWN
from fusion.result import Explanation, Part
from fusion.settings.models import Label
from fusion.settings.sensor_model import SensorModel

MAX_SETS_FUSED = 1 << 22
"""Leaving a source out fuses all the others again. This bounds that work, in focal sets..."""
LEAST_LEFT_OUT = 16
"""...but at least so many sources are left out in turn."""


def explain(engine: Engine, entity: str, state: bytes, now_us: int) -> Explanation:
    """The result as of a time, with each stored report and what leaving its source out does."""
    frame = engine.settings.frame
    result = engine.result(entity, state, now_us)
    editor = StateEditor()
    table = editor.open(state, frame)
    assert table is not None  # `result` has read it
    time_us = max(now_us, editor.entity.time_us)
    boxes = engine.context.settings.box, editor.entity.box
    watch_state(*boxes)
    if engine.context.settings.restate:
        restate_state(engine.context.box, editor.entity.box, time_us)
    weighed = [weigh_stored(*boxes, index, time_us) for index in range(len(table))]
    sources = editor.sources(table)
    table["weight"] = [weight for weight, _ in weighed]
    dissents = _dissents(engine, editor.entity, sources)
    most_left_out = max(LEAST_LEFT_OUT, MAX_SETS_FUSED // max(1, editor.entity.sets_used))
    stand_ins = dict(zip(sources, sources, strict=True))
    if len(stand_ins) > most_left_out:
        weights = np.array([weight for weight, _ in weighed])
        opposition = _opposition(editor.entity, table) * weights[:, None]
        stand_ins = _choose_stand_ins(sources, opposition, most_left_out)
    without = {name: engine.result(entity, state, now_us, name) for name in {*stand_ins.values()}}

    parts = []
    reporting = {name for name, (_, why) in zip(sources, weighed, strict=True) if why != WITHDRAWN}
    rows = table[["time_us", "first", "count", "flags", "value"]].tolist()
    for source, (weight, reason), (sent_us, first, count, flags, number) in zip(
        sources, weighed, rows, strict=True
    ):
        if reason == WITHDRAWN and source in reporting:  # it is stored only to bar late reports
            continue
        other = without[stand_ins[source]]
        mass = _masses(frame, editor.entity, first, first + count)
        parts.append(
            Part(
                source=source,
                time=sent_us / 1e6,
                age_seconds=round(max(0.0, result.time - sent_us / 1e6), 6),
                value=raw_reading(engine.settings.model_of(source), flags, number, mass),
                mass=mass,
                reliability=weight,
                left_out=None if reason == NONE else LEFT_OUT_REASONS[reason],
                dissent=None if reason in (TOO_OLD, WITHDRAWN) else dissents.get(source),
                effect={
                    name: round(probability - other.probability[name], 6)
                    for name, probability in result.probability.items()
                },
                decision_without=other.decision,
                approximate=stand_ins[source] != source,
            )
        )
    parts.sort(key=lambda part: -(part.dissent or 0))
    return Explanation(result=result, parts=parts)


def _dissents(engine: Engine, entity: Entity, sources: Sequence[str]) -> dict[str, float]:
    """Each source's conflict with the others, where both take a side."""
    compare_sources(engine.context.box, entity.box)
    peers = engine.context.peers
    rows = peers.rows[: peers.count][["first", "conflict"]].tolist()
    return {sources[first]: round(conflict, 6) for first, conflict in rows if conflict != NONE}


def raw_reading(
    model: SensorModel | None, flags: int, number: float, mass: dict[str, float]
) -> Any:
    """A stored report's value as its source sent it, as far as the present model can tell."""
    if model is None or not flags & HAS_VALUE:
        return None
    if flags & IS_STATE:
        return model.state_with(number)
    if isinstance(model, Label):
        return {"label": next(iter(mass)), "confidence": number}
    return number if model.reads_numbers else None


def _masses(frame: Frame, entity: Entity, first: int, end: int) -> dict[str, float]:
    columns = entity.sets[first:end], entity.masses[first:end], entity.exponents[first:end]
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return {frame.key(bits): math.ldexp(mass, exponent) for bits, mass, exponent in rows}


def _opposition(entity: Entity, table: NDArray[Any]) -> NDArray[np.float64]:
    """For each stored report and hypothesis, the mass of the report's sets that exclude it."""
    used = entity.sets_used
    masses = np.ldexp(entity.masses[:used], entity.exponents[:used].clip(-2000))
    sets = entity.sets[:used]
    columns = []
    for hypothesis in range(entity.layout.size):
        sums = np.concatenate([[0], np.cumsum(masses * (~sets >> hypothesis & 1))])
        columns.append(sums[table["first"] + table["count"]] - sums[table["first"]])
    return np.column_stack(columns)


def _choose_stand_ins(
    sources: Sequence[str], opposition: NDArray[np.float64], count: int
) -> dict[str, str]:
    """Map each source to the most similar of a few. Both inputs have a row for each report.

    Each next one chosen is the least like those so far, so an unusual source stands for itself.
    Sources are compared by the logarithms of their plausibilities, which Dempster's rule adds up.
    """
    names, of_report = np.unique(np.array(sources, object), return_inverse=True)
    points = np.zeros((len(names), opposition.shape[1]))
    np.add.at(points, of_report, np.log((1 - opposition).clip(1e-12)))
    distances = np.full(len(names), np.inf)
    nearest = np.zeros(len(names), np.intp)
    for _ in range(count):
        chosen = distances.argmax()
        if not distances[chosen]:
            break
        to_chosen = np.abs(points - points[chosen]).sum(axis=1)
        nearest[to_chosen < distances] = chosen
        distances = np.minimum(distances, to_chosen)
    return dict(zip(names.tolist(), names[nearest].tolist(), strict=True))

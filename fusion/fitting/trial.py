"""Labelled rows sent as reports through the service's own engine."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusion.errors import InputError
from fusion.fitting.samples import Samples
from fusion.kernels.jit import Array
from fusion.report import Report
from fusion.settings import FrameSettings
from fusion.tracker import Tracker

ABSTAINED = -1
_BATCH_REPORTS = 20_000


@dataclass(frozen=True)
class Outcomes:
    """What the service said once each row's reports were in."""

    labels: Array
    decisions: Array
    """Indexes of the hypotheses, or ABSTAINED."""
    probabilities: Array
    """(rows, hypotheses)"""
    flagged: Array
    """Whether the status was `contested` or `conflict`."""
    rejected: int
    """Readings that their model refused."""

    @classmethod
    def join(cls, parts: "list[Outcomes]") -> "Outcomes":
        columns = zip(
            *((p.labels, p.decisions, p.probabilities, p.flagged) for p in parts), strict=True
        )
        labels, decisions, probabilities, flagged = map(np.concatenate, columns)
        return cls(labels, decisions, probabilities, flagged, sum(part.rejected for part in parts))


def run_trial(settings: FrameSettings, samples: Samples) -> Outcomes:
    """The samples' hypotheses must be the frame's, in its order. A row with no reading abstains."""
    tracker = Tracker(settings.model_copy(update={"results": "every", "publish_mass": False}))
    places = {name: place for place, name in enumerate(settings.frame)}
    decisions, flagged = np.full(len(samples), ABSTAINED), np.zeros(len(samples), bool)
    probabilities = np.full((len(samples), len(places)), 1 / len(places))
    sent, rejected, step = 0, 0, _BATCH_REPORTS // len(samples.sources) + 1
    for start in range(0, len(samples), step):
        reports, row_ends, refused = _reports(
            settings, samples.take(slice(start, start + step)), start
        )
        for result in tracker.push(reports):
            row = row_ends.get(int(result.cause or 0) - sent)
            if row is not None:
                decisions[row] = places.get(result.decision or "", ABSTAINED)
                probabilities[row] = list(result.probability.values())
                flagged[row] = result.status in ("contested", "conflict")
        sent, rejected = sent + len(reports), rejected + refused
    return Outcomes(samples.labels, decisions, probabilities, flagged, rejected)


def _reports(
    settings: FrameSettings, samples: Samples, first_row: int
) -> tuple[list[Report], dict[int, int], int]:
    """The reports, the row that ends at each count of them, and the count of refused readings."""
    columns = [_values(settings, samples, place) for place in range(len(samples.sources))]
    rows = range(first_row, first_row + len(samples))
    times, entities = [0.0] * len(rows), list(rows)
    if samples.times is not None:
        times = samples.times.tolist()
        entities = [0] * len(rows) if samples.entities is None else samples.entities.tolist()
    reports: list[Report] = []
    row_ends: dict[int, int] = {}
    for row, time, entity, *values in zip(rows, times, entities, *columns, strict=True):
        reports += [
            Report(entity=entity, source=source, time=time, id=row, value=value)
            for source, value in zip(samples.sources, values, strict=True)
            if value is not None
        ]
        row_ends.setdefault(len(reports), row)
    return reports, row_ends, int(np.count_nonzero(~np.isnan(samples.readings))) - len(reports)


def _values(settings: FrameSettings, samples: Samples, place: int) -> list[Any]:
    """One source's `value` for each row: None where it has none that its model accepts."""
    source = samples.sources[place]
    model, states = settings.policies[settings.policy_of(source)].model, samples.states.get(source)
    if model is None:
        return [None] * len(samples)
    read = model.reader(settings.frame)

    def value_of(reading: float) -> float | str | None:
        if math.isnan(reading):
            return None
        value = states[int(reading)] if states else reading
        try:
            read(value)
        except InputError:
            return None
        return value

    return list(map(value_of, samples.readings[:, place].tolist()))

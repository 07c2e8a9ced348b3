"""Simulate the service on labelled rows: send each as one report through its own engine."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from fusion.engine.core import Engine
from fusion.engine.memory_store import MemoryStore
from fusion.errors import InputError, show
from fusion.fitting.row_events import RowEncoder, distinct_readings
from fusion.fitting.samples import Array, Samples
from fusion.limits import CONFLICT, CONTESTED, NONE
from fusion.settings import FrameSettings

_BATCH_CELLS = 50_000
_MAX_BATCH_ROWS = 4000


class Outcomes(NamedTuple):
    """For each row, its entity's result as of then."""

    decisions: Array
    """Indexes of the hypotheses, or NONE."""
    flagged: Array
    """Whether the status was `contested` or `conflict`."""
    changes: Array
    """How often the decision has changed since the entity's last row, by timers too."""
    probabilities: Array
    """(rows, hypotheses). They are all equal unless they were asked for."""


class _ProbabilityField(msgspec.Struct, gc=False):
    """The one field of a result that its `ResultRow` lacks."""

    probability: dict[str, float]


_decode_lines = msgspec.json.Decoder(_ProbabilityField).decode_lines


def without_refusals(settings: FrameSettings, samples: Samples) -> tuple[Samples, list[str]]:
    """Remove the readings that the models refuse. Also return a message for each such source."""
    readings = samples.readings
    refusals: list[str] = []
    for index, source in enumerate(samples.sources):
        read = distinct_readings(settings, samples, index).items()
        errors = {cell: error for cell, error in read if isinstance(error, InputError)}
        if errors:
            refused = np.isin(readings[:, index], list(errors))
            readings = readings if refusals else readings.copy()
            readings[refused, index] = np.nan
            first = next(iter(errors.values()))
            refusals.append(f"{show(source)}: {refused.sum():,} refused, such as {first}")
    return replace(samples, readings=readings), refusals


def simulate(settings: FrameSettings, samples: Samples, probabilities: bool = True) -> Outcomes:
    """Fuse the rows in order. A row with no reading looks up its entity's result.

    The samples must have the frame's hypotheses, in the frame's order. Without `probabilities` the
    engine writes no JSON for most results, which is faster.
    """
    output = {"results": "every" if probabilities else "off", "publish_mass": False}
    engine = Engine("default", settings.model_copy(update=output))
    memory = MemoryStore(engine)
    encoder = RowEncoder(settings, samples)
    size = len(settings.frame)
    shares = np.full((len(samples), size), 1 / size)
    batch_rows = min(_BATCH_CELLS // len(samples.sources) + 1, _MAX_BATCH_ROWS)
    parts = []
    for start in range(0, len(samples), batch_rows):
        events, arrivals_us = encoder.events(slice(start, start + batch_rows))
        step = engine.step(events, memory.states, arrivals_us, b"null\n" * len(arrivals_us))
        if samples.times is not None:  # or else each row is a new entity
            memory.keep(step)
        results = step.results.rows
        rows = results["event"].astype(np.intp) + start
        parts.append((rows, results["decision"].copy(), results["status"].copy()))
        if probabilities:
            tables = (result.probability.values() for result in _decode_lines(step.results.text))
            shares[rows] = np.fromiter(chain.from_iterable(tables), float).reshape(-1, size)
    return _by_row(samples, parts, shares)


def _by_row(samples: Samples, parts: Sequence[tuple[Array, ...]], shares: Array) -> Outcomes:
    """The results of timers come before that of their row, so the last one is the row's own."""
    rows, decisions, statuses = map(np.concatenate, zip(*parts, strict=True))
    decided = np.full(len(samples), NONE)
    decided[rows] = decisions
    flagged = np.zeros(len(samples), bool)
    flagged[rows] = (statuses == CONTESTED) | (statuses == CONFLICT)
    before = previous_rows(samples.series[rows])
    has_changed = (before >= 0) & (decisions != decisions[before])
    changes = np.bincount(rows[has_changed], minlength=len(samples))
    return Outcomes(decided, flagged, changes, shares)


def previous_rows(entities: Array) -> Array:
    """The index of the last row before each that has the same entity, or -1."""
    order = np.argsort(entities, kind="stable")
    previous = np.full(len(entities), -1)
    follows = entities[order[1:]] == entities[order[:-1]]
    previous[order[1:][follows]] = order[:-1][follows]
    return previous

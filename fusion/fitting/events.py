"""A log of readings and of changes of the truth, as rows that count by how long they last."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fusion.errors import InputError
from fusion.fitting.samples import UNLABELLED, Array, Samples, run_starts

MAX_CELLS = 250_000_000
"""Rows times sources: 2 GB of readings."""
_PARTS_PER_ROW = 4
_MAX_PARTS = 100_000


class EventLog(NamedTuple):
    """Readings in any order, as parallel columns. Of two at one time, the later one counts."""

    sources: Sequence[str]
    states: Mapping[str, Sequence[str]]
    times: Array
    """Unix seconds."""
    entities: Array
    """Whole numbers."""
    source_indexes: Array
    readings: Array
    """A number, the index of a state, or NaN where the source withdrew its last reading."""


class Truths(NamedTuple):
    """When each entity's truth changed. It holds until the next change."""

    hypotheses: Sequence[str]
    times: Array
    entities: Array
    labels: Array
    """Indexes into `hypotheses`, or UNLABELLED from when the truth is not known."""


def to_samples(log: EventLog, truths: Truths) -> Samples:
    """A row for each time at which an entity has an event, and empty rows in long silences."""
    times, entities, row_of_event = _rows(
        np.concatenate([log.times, truths.times]), np.concatenate([log.entities, truths.entities])
    )
    reading_rows, truth_rows = np.split(row_of_event, [len(log.times)])
    is_first = run_starts(entities)
    labels = _held_labels(is_first, truth_rows, truths.labels)
    seconds = _durations(times, is_first)

    # Cut each row into equal parts, of which only the first has the row's readings.
    parts = _part_counts(np.where(np.roll(is_first, -1) | (labels == UNLABELLED), 0, seconds))
    first_parts = np.cumsum(parts) - parts
    row_of_part = np.repeat(np.arange(len(times)), parts)
    weights = (seconds / parts)[row_of_part]
    part_times = times[row_of_part]
    part_times += weights * (np.arange(len(weights)) - first_parts[row_of_part])

    order = np.argsort(part_times, kind="stable")
    position = np.empty_like(order)
    position[order] = np.arange(len(order))
    readings, withdrawn = _as_columns(log, position[first_parts[reading_rows]], len(order))
    rows = row_of_part[order]
    return Samples(
        log.sources,
        truths.hypotheses,
        readings,
        labels[rows],
        log.states,
        part_times[order],
        entities[rows],
        weights[order],
        withdrawn,
    )


def _rows(times: Array, entities: Array) -> tuple[Array, Array, Array]:
    """The distinct times of each entity in turn, their entities, and each event's index in them."""
    order = np.lexsort((times, entities))
    times = times[order].astype(float)
    entities = entities[order].astype(np.int64)
    is_new = run_starts(times) | run_starts(entities)
    row_of_event = np.empty_like(order)
    row_of_event[order] = np.cumsum(is_new) - 1
    return times[is_new], entities[is_new], row_of_event


def _held_labels(is_first: Array, truth_rows: Array, truth_labels: Array) -> Array:
    labels = np.full(len(is_first), UNLABELLED)
    labels[truth_rows] = truth_labels
    is_set = is_first.copy()
    is_set[truth_rows] = True
    held: Array = labels[is_set][np.cumsum(is_set) - 1]
    return held


def _durations(times: Array, is_first: Array) -> Array:
    """The seconds until the entity's next row. Its last row lasts as long as rows usually do."""
    seconds = np.diff(times, append=0.0)
    is_last = np.roll(is_first, -1)
    seconds[is_last] = 1.0 if is_last.all() else np.median(seconds[~is_last])
    return seconds


def _part_counts(seconds: Array) -> Array:
    """Into how many parts to cut each row, so that the parts are short and their count bounded."""
    step = seconds.sum() / min(_PARTS_PER_ROW * len(seconds), _MAX_PARTS) or 1.0
    counts: Array = np.ceil(seconds / step).clip(1).astype(np.intp)
    return counts


def _as_columns(log: EventLog, rows: Array, row_count: int) -> tuple[Array, Array | None]:
    """The readings with a column for each source, and where they were withdrawn, if anywhere."""
    if row_count * len(log.sources) > MAX_CELLS:
        raise InputError(
            f"the log has {row_count:,} rows of {len(log.sources):,} sources, over {MAX_CELLS:,} "
            "cells; leave out sources with --ignore, or give a shorter period"
        )
    readings = np.full((row_count, len(log.sources)), np.nan)
    readings[rows, log.source_indexes] = log.readings
    if not np.isnan(log.readings).any():
        return readings, None
    withdrawn = np.zeros(readings.shape, bool)
    withdrawn[rows, log.source_indexes] = np.isnan(log.readings)
    return readings, withdrawn

"""Rows as the engine's events, laid out by numpy as `Intake` would lay out their reports."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from fusion.engine.events import Events
from fusion.errors import InputError, show
from fusion.fitting.samples import Array, Samples
from fusion.kernels.step.readings import Event
from fusion.limits import QUERY, VALUES
from fusion.settings import FrameSettings
from fusion.settings.readings import Reading


def distinct_readings(
    settings: FrameSettings, samples: Samples, index: int
) -> dict[float, Reading | InputError]:
    """What a source's model makes of each cell, in rising order. Empty for plain numbers."""
    source, column = samples.sources[index], samples.readings[:, index]
    model = settings.model_of(source)
    if model is None:
        raise InputError(f"source {show(source)} has no model; give it one, or leave it out")
    states = samples.states.get(source)
    if model.reads_numbers and not states:
        return {}
    read = model.reader(settings.frame)
    readings: dict[float, Reading | InputError] = {}
    for cell in np.unique(column[~np.isnan(column)]).tolist():
        try:
            readings[cell] = read(states[int(cell)] if states else cell)
        except InputError as error:
            readings[cell] = error.bare()
    return readings


@dataclass(slots=True, kw_only=True)
class _RowEvents(Events):
    """Events whose readings are in arrays. Each list of the base class has one piece for all."""

    source_array: Array

    def sources(self) -> Sequence[object]:
        return list(self.source_array)


class RowEncoder:
    """Makes each row a report with `values`, or a lookup if it has no reading."""

    def __init__(self, settings: FrameSettings, samples: Samples) -> None:
        self._samples = samples
        self._policies = np.array(list(map(settings.policy_of, samples.sources)))
        self._sources = np.array([None, *samples.sources], object)
        self._lines = np.array([msgspec.json.encode(name) for name in self._sources], object)
        self._independent: dict[str, int] = {}
        # A cell that is not a plain number stands for a range of these keys and numbers.
        keys: list[int] = []
        numbers: list[float] = []
        self._ranges: dict[int, tuple[Array, Array, Array]] = {}
        for index in range(len(samples.sources)):
            if not (readings := distinct_readings(settings, samples, index)):
                continue
            starts, sizes = [], []
            for reading in readings.values():
                starts.append(len(keys))
                sizes.append(-1 if isinstance(reading, InputError) else len(reading[0]))
                if not isinstance(reading, InputError):
                    keys += reading[0]
                    numbers += reading[1]
            # NaN sorts after every cell, and so finds the last range: nothing is sent.
            cells = np.array(list(readings))
            self._ranges[index] = cells, np.array([*starts, 0]), np.array([*sizes, -1])
        self._keys, self._numbers = np.array(keys, np.uint64), np.array(numbers)

    def events(self, rows: slice) -> tuple[Events, Array]:
        """The events of some rows, and their arrivals in microseconds."""
        batch = self._samples.take(rows)
        keys, numbers, sizes = self._evidence(batch)
        is_sent = sizes >= 0
        counts = is_sent.sum(axis=1)
        slots, slot_of_row = self._slots(batch)
        table = np.zeros(len(batch), Event.dtype)
        table["kind"] = np.where(counts, VALUES, QUERY)
        table["slot"] = slot_of_row
        table["end"] = sizes.clip(0).sum(axis=1).cumsum()
        table["time"] = np.nan  # its arrival

        # Masks pick each row's items from full rows. A name's index is 0 for null.
        indexes = np.tile([0, *range(len(self._lines))], (len(batch), 1))
        is_named = np.column_stack([np.ones(len(batch), bool), counts == 0, is_sent])
        lines = self._lines[indexes[is_named]]  # the id, then the sources
        lists = np.column_stack([counts, np.broadcast_to(self._policies, sizes.shape), sizes])
        is_listed = np.column_stack([counts > 0, is_sent, is_sent])
        events = _RowEvents(
            slots=slots,
            packed=[table.tobytes()],
            names=[msgspec.Raw(b"\n".join(lines.tolist()))],
            source_lists=[lists[is_listed].astype(np.int32).tobytes()],
            evidence=(keys.tobytes(), numbers.tobytes()),
            source_array=self._sources[indexes[:, 1:][is_named[:, 1:]]],
        )
        seconds = np.zeros(len(batch)) if batch.times is None else batch.times
        return events, np.rint(seconds * 1e6).astype(np.int64)

    def _evidence(self, batch: Samples) -> tuple[Array, Array, Array]:
        """The keys and numbers in order, and each cell's count of them: -1 if it is not sent."""
        cells = batch.readings
        sizes = np.where(np.isnan(cells), -1, 1)
        starts = len(self._keys) + np.arange(cells.size).reshape(cells.shape)
        for index, (known, own_starts, own_sizes) in self._ranges.items():
            found = np.searchsorted(known, cells[:, index])
            starts[:, index], sizes[:, index] = own_starts[found], own_sizes[found]
        if batch.withdrawn is not None:
            sizes[batch.withdrawn] = 0
        is_filled = sizes > 0
        counts = sizes[is_filled]
        taken = np.repeat(starts[is_filled] - (counts.cumsum() - counts), counts)
        taken += np.arange(len(taken))
        keys = np.append(self._keys, np.zeros(cells.size, np.uint64))
        return keys[taken], np.append(self._numbers, cells)[taken], sizes

    def _slots(self, batch: Samples) -> tuple[dict[str, int], Array]:
        """The batch's entities in order, and each row's index among them."""
        if batch.times is None:
            if len(self._independent) != len(batch):
                self._independent = {str(row): row for row in range(len(batch))}
            return self._independent, np.arange(len(batch))
        distinct, slot_of_row = np.unique(batch.series, return_inverse=True)
        return {str(entity): slot for slot, entity in enumerate(distinct.tolist())}, slot_of_row

"""Tells apart the recordings of one entity, whose rows must not be merged by time."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from fusion.fitting.samples import Array

_SHORTEST_RECORDING = 10
"""In rows. A step back in time for fewer is a row that came late."""
_LONGEST_PAUSE_SECONDS = 86400.0
"""Between files that continue each other, unless they are longer than that themselves."""


@dataclass
class _Recording:
    """When each source's rows start and end."""

    spans: dict[int, tuple[float, float]]

    @property
    def start(self) -> float:
        return min(start for start, _ in self.spans.values())

    @property
    def end(self) -> float:
        return max(end for _, end in self.spans.values())

    def goes_on_in(self, later: "_Recording") -> bool:
        """Whether no source is in both at once, and no long pause is between them."""
        shared = self.spans.keys() & later.spans.keys()
        if any(later.spans[source][0] < self.spans[source][1] for source in shared):
            return False
        pause = max(self.end - self.start, later.end - later.start, _LONGEST_PAUSE_SECONDS)
        return not shared or later.start - self.end <= pause

    def add(self, later: "_Recording") -> None:
        for source, (start, end) in later.spans.items():
            self.spans[source] = self.spans.get(source, (start, end))[0], end


def recording_numbers(times: Array, entities: Array, files: Array, sources: Array) -> Array:
    """A number for each row, which differs between entities and between recordings of one.

    A piece is an entity's rows in one file, up to where its times start again. Pieces are one
    recording if they follow each other, or if they hold different sources.
    """
    order = np.lexsort((sources, files, entities))
    times, entities, files, sources = (part[order] for part in (times, entities, files, sources))
    is_new = np.append(True, (np.diff(entities) | np.diff(files) | np.diff(sources)) != 0)
    restarts = _restarts(times, is_new)
    starts = np.flatnonzero(is_new | restarts)
    if not restarts.any() and not files.any():
        return entities[np.argsort(order)]

    pieces: dict[tuple[int, int, int], _Recording] = defaultdict(lambda: _Recording({}))
    keys = []
    count = 0
    earliest, latest = np.minimum.reduceat(times, starts), np.maximum.reduceat(times, starts)
    for row, start, end in zip(starts.tolist(), earliest.tolist(), latest.tolist(), strict=True):
        count = 0 if is_new[row] else count + 1
        keys.append((int(entities[row]), int(files[row]), count))
        pieces[keys[-1]].spans[int(sources[row])] = start, end
    number_of = _join(pieces)
    numbers = np.empty_like(order)
    numbers[order] = np.repeat([number_of[key] for key in keys], np.diff(starts, append=len(order)))
    return numbers


def _restarts(times: Array, is_new: Array) -> Array:
    """The rows at which a series goes back into its earlier half, and stays there."""
    restarts = np.zeros(len(times), bool)
    steps_back = np.flatnonzero((np.diff(times, prepend=times[0]) < 0) & ~is_new)
    if len(steps_back) * _SHORTEST_RECORDING > len(times):  # shuffled, or newest first
        return restarts
    series_starts = np.flatnonzero(is_new)
    series_start_of = series_starts[np.searchsorted(series_starts, steps_back) - 1]
    first = 0
    for row, series_start in zip(steps_back.tolist(), series_start_of.tolist(), strict=True):
        first = max(first, series_start)
        following = times[row : row + _SHORTEST_RECORDING]
        middle = (times[first] + times[row - 1]) / 2
        is_long = min(row - first, len(following)) >= _SHORTEST_RECORDING
        if is_long and following[:3].max() <= middle and (np.diff(following) >= 0).all():
            restarts[row] = True
            first = row
    return restarts


def _join(pieces: dict[tuple[int, int, int], _Recording]) -> dict[tuple[int, int, int], int]:
    """The number of each piece's recording. A piece's key starts with its entity."""
    by_entity: dict[int, dict[int, _Recording]] = defaultdict(dict)
    number_of: dict[tuple[int, int, int], int] = {}
    for key, piece in sorted(pieces.items(), key=lambda item: item[1].start):
        own = by_entity[key[0]]
        continued = (number for number in reversed(own) if own[number].goes_on_in(piece))
        number = number_of[key] = next(continued, len(number_of))
        own.setdefault(number, _Recording({})).add(piece)
    return number_of

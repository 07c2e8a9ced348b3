"""What the engine gives for a batch of events."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusion.engine.results import ResultBuffer
from fusion.engine.state import HEAD
from fusion.errors import InputError, ReadingError
from fusion.kernels.step.counting import count_step
from fusion.result import HealthEvent


@dataclass(slots=True)
class Step:
    """What a batch of events comes to."""

    states: dict[str, bytes]
    """Of the entities that changed; empty for one that is deleted."""
    pages: dict[str, bytes]
    """Of receipts, by name, to be stored with the states; empty for one that is deleted."""
    timers: dict[int, list[str]]
    """The entities to `wake`, by Unix millisecond."""
    results: ResultBuffer
    events: NDArray[Any]
    """Those that are done. If the step ended early, some timers of the next one may have run."""
    arrivals_us: NDArray[np.int64]
    readings: NDArray[Any]
    """A `ReadingRow` for each source of an event's `values`, and one for any other event."""
    outcomes: NDArray[np.uint8]
    """For each reading, an index of OUTCOMES, or above those for one that the kernels rejected."""
    errors: dict[int, InputError]
    """Why each rejected event was, by its index."""
    reading_errors: dict[int, list[ReadingError]]
    """Why readings of an event's `values` were, by its index."""
    has_rewound: bool
    """Whether an entity was ahead of `clock_us`, and was taken back."""
    entities: list[str]
    """Those that the events name, by slot."""
    before: list[bytes]
    """Their states before the step."""
    health: list[HealthEvent] = field(default_factory=list)
    """In order."""
    health_positions: list[int] = field(default_factory=list)
    """For each of `health`, the index of the event that caused it, or that it came before."""

    def times_before_us(self) -> NDArray[np.int64]:
        """The time in the head of each state of `before`, or 0 for an empty one."""
        return np.array(self.before, f"S{HEAD.size}").view(np.int64)[1::2]

    def event_outcomes(self) -> tuple[bytes, dict[int, bytes]]:
        """The best outcome of each event's readings; and by index, all where they differ."""
        outcomes = self.outcomes
        if len(outcomes) == len(self.events):
            return outcomes.tobytes(), {}
        if not np.count_nonzero(outcomes):  # all were applied
            return bytes(len(self.events)), {}
        edges = self.readings["event"].searchsorted(np.arange(len(self.events) + 1))
        best = np.minimum.reduceat(outcomes, edges[:-1])
        mixed = np.flatnonzero(best != np.maximum.reduceat(outcomes, edges[:-1])).tolist()
        each, starts = outcomes.tobytes(), edges.tolist()
        return best.tobytes(), {index: each[starts[index] : starts[index + 1]] for index in mixed}

    def count(self, counts: NDArray[Any], now_us: int) -> None:
        """Add it to an array of one `fusion.engine.counts.COUNTS`, with latencies up to a time."""
        count_step(
            counts, self.results.rows, self.readings, self.outcomes, self.arrivals_us, now_us
        )

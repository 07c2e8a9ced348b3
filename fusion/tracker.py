"""The engine with its state in memory: the service's behaviour, without Redis."""

import warnings
from collections.abc import Sequence
from itertools import accumulate

import msgspec
import numpy as np

from fusion.engine.core import Engine
from fusion.engine.explanation import explain
from fusion.engine.memory_store import MemoryStore
from fusion.engine.results import ResultBuffer
from fusion.engine.step import Step
from fusion.engine.troubles import ACROSS, explanation_with, in_order, sources_with
from fusion.errors import ReadingError
from fusion.limits import TO_CHANGES, TO_RESULTS
from fusion.mute import Mute
from fusion.report import Report, parse_time
from fusion.result import Explanation, HealthEvent, Result, SourceHealth
from fusion.settings import FrameSettings

_decode = msgspec.json.Decoder(Result).decode


class Tracker:
    """Fuses reports about any number of entities, exactly as a worker would.

    Time moves only with the reports, and with `advance`.
    """

    def __init__(self, settings: FrameSettings, name: str = "default") -> None:
        self._engine = Engine(name, settings)
        self._memory = MemoryStore(self._engine)
        self._now_us = 0
        self._count = 0
        self._route = TO_CHANGES if settings.results == "off" else TO_RESULTS
        self.rejected: list[tuple[int, ReadingError]] = []
        """The readings of `values` that the last `push` left out, each with its report's index."""

    def push(self, reports: Sequence[Report]) -> list[Result]:
        """The results of reports that arrive in this order, each at its own time or now if later.

        `cause` counts reports from 1. A bad or expired report raises `InputError` before any is
        applied. One for a full entity raises it once the others are. Of a report's `values`, an
        unusable reading is left out, with a warning, and listed in `rejected`.
        """
        times_us = (0 if report.time is None else parse_time(report.time) for report in reports)
        arrivals_us = np.array(list(accumulate(times_us, max, initial=self._now_us)))
        for report, arrival_us in zip(reports, arrivals_us[1:].tolist(), strict=True):
            self._engine.intake.check(report, arrival_us)
        causes = b"".join(b"%d\n" % (self._count + 1 + index) for index in range(len(reports)))
        events = self._engine.read(reports)
        step = self._engine.step(events, self._memory.states, arrivals_us[1:], causes)
        self._memory.keep(step)
        self._now_us = int(arrivals_us[-1])
        self._count += len(reports)
        by_index = sorted(step.reading_errors.items())
        self.rejected = [(index, error) for index, errors in by_index for error in errors]
        if self.rejected:
            warnings.warn(f"{self.rejected[0][1]}; see Tracker.rejected", stacklevel=2)
        for error in step.errors.values():
            raise error
        return self._results(step, self._memory.wake(self._now_us))

    def advance(self, time: float | str) -> list[Result]:
        """The results of silence up to a time."""
        self._now_us = max(self._now_us, parse_time(time))
        return self._results(self._memory.wake(self._now_us))

    def get(self, entity: str) -> Result | None:
        """An entity's result as of now; None if nothing is stored for it."""
        state = self._memory.states.get(entity)
        return self._engine.result(entity, state, self._now_us) if state else None

    def explain(self, entity: str) -> Explanation | None:
        """The same result as `get`, with each stored report's part in it."""
        state = self._memory.states.get(entity)
        if not state:
            return None
        wrong = self._memory.troubles.shown(ACROSS) + self._memory.troubles.shown(entity)
        return explanation_with(explain(self._engine, entity, state, self._now_us), wrong)

    def sources(self) -> list[SourceHealth]:
        """Each source's count of reports, last report, dissent, trust and state."""
        return sources_with(self._engine.source_stats.health(), self.health())

    def health(self) -> list[HealthEvent]:
        """Each source that is unhealthy or muted now, as the event that said so."""
        return in_order(self._memory.troubles.shown())

    def health_events(self) -> list[HealthEvent]:
        """What the health stream would have been given since the last call."""
        return self._memory.take_health()

    def mute(
        self,
        source: str | int,
        entity: str | int | None = None,
        duration: float | str | None = None,
    ) -> list[Result]:
        """Leave a source out from now on, for one entity or all. Returns the results of that."""
        mute = Mute.ending(source, entity, None).lasting(duration)
        return self._results(self._memory.mute(mute, self._now_us))

    def unmute(self, source: str | int, entity: str | int | None = None) -> list[Result]:
        """End a source's mute for one entity, or all of its mutes. Returns the results of that."""
        return self._results(self._memory.mute(Mute.ending(source, entity, None), self._now_us))

    def _results(self, *steps: Step) -> list[Result]:
        results = ResultBuffer.join([step.results for step in steps])
        return list(map(_decode, results.sorted(results.rows["time_us"]).lines(self._route)))

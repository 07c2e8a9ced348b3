"""The sensor model that `fit` writes: curves of a reading, and of its recent past."""

import math
from itertools import accumulate, pairwise
from typing import Annotated, Literal

from pydantic import Field

from fusion.errors import InputError, show
from fusion.frame import Frame
from fusion.limits import BASELINE_WINDOWS, FEATURES
from fusion.settings.duration import Duration
from fusion.settings.sensor_model import (
    MAX_STATES,
    Number,
    Parameters,
    SensorModel,
    distinct_states,
    per_hypothesis,
    tells_apart,
)
from fusion.settings.strict import Share, Strict


class Shape(Strict):
    """Each hypothesis's score `at` some values of a feature. Between those it runs straight."""

    at: list[Number] = Field(min_length=1, max_length=MAX_STATES)
    scores: dict[str, list[Annotated[float, Field(ge=-1e6, le=1e6, strict=True)]]]

    def rows(self, frame: Frame, field: str) -> list[tuple[float, ...]]:
        """The hypotheses' scores at each of those values."""
        if any(not 0 < high - low < math.inf for low, high in pairwise(self.at)):
            raise InputError(f"{field}.at: {show(self.at)} do not rise; give each once, in order")
        for name, scores in self.scores.items():
            if len(scores) != len(self.at):
                raise InputError(
                    f"{field}.scores: {show(name)} has {len(scores)}; "
                    f"give {len(self.at)}, one for each number of `at`"
                )
        return list(zip(*per_hypothesis(frame, f"{field}.scores", self.scores), strict=True))


class Scores(SensorModel):
    """Each feature of the readings adds to each hypothesis's score: the log of its plausibility."""

    kernel = "scores"
    kind: Literal["scores"]
    certainty: Share = 1.0
    states: list[str] = Field(default=[], max_length=MAX_STATES)
    """If the readings are states: the first counts as the number 0, the next as 1."""
    window: Duration | None = None
    baseline: Duration | None = None
    """Twelve windows, if it is not given."""
    usual: Annotated[list[Number], Field(min_length=2, max_length=2)] | None = None
    """The least and the most that the mean over the baseline counts as."""
    holds: bool = False
    """Whether a reading lasts until the next, as that of a device that sends only on change."""
    reading: Shape | None = None
    mean: Shape | None = None
    """Of the readings over the window."""
    change: Shape | None = None
    """The sum of the sizes of their changes over the window."""
    rise: Shape | None = None
    """The reading less its mean over the baseline."""

    def state_names(self) -> list[str]:
        return distinct_states("states", self.states)

    @property
    def window_seconds(self) -> float:
        return self.window or 0.0

    @property
    def baseline_windows(self) -> float:
        return self.baseline / self.window if self.baseline and self.window else BASELINE_WINDOWS

    @property
    def baseline_bounds(self) -> tuple[float, float]:
        return (self.usual[0], self.usual[1]) if self.usual else super().baseline_bounds

    @property
    def holds_readings(self) -> bool:
        return self.holds

    def _shapes(self) -> dict[str, Shape]:
        return {name: shape for name in FEATURES if (shape := getattr(self, name))}

    def parameters(self, frame: Frame) -> Parameters:
        shapes = self._shapes()
        needs_window = self.holds or self.window or self.mean or self.change or self.rise
        if needs_window and not 0 < self.window_seconds < math.inf:
            raise InputError(
                'window: mean, change, rise and holds need one; give one such as "10m"'
            )
        if self.baseline is not None and not 0 < self.window_seconds <= self.baseline < math.inf:
            raise InputError(
                f"baseline: {self.baseline:g} s must be finite and at least one `window`; "
                'give both, such as window = "10m" and baseline = "7d"'
            )
        if self.usual and self.usual[0] > self.usual[1]:
            raise InputError(f"usual: {show(self.usual)} falls; give the lower bound first")
        counts = (len(shapes[name].at) if name in shapes else 0 for name in FEATURES)
        rows = [row for name, shape in shapes.items() for row in shape.rows(frame, name)]
        return {
            "starts": list(accumulate(counts, initial=0)),
            "knots": [knot for shape in shapes.values() for knot in shape.at],
            "scores": [score for row in rows for score in row],
        }

    def _discriminates(self, frame: Frame) -> bool:
        tables = (shape.rows(frame, name) for name, shape in self._shapes().items())
        leads = [[[score - row[0] for score in row] for row in rows] for rows in tables]
        return any(map(tells_apart, leads))

"""What a config says about a source's readings while it is healthy. `fit` writes it."""

import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from fusion.errors import InputError, show
from fusion.limits import MAX_NAMED_SOURCES, MAX_RUN
from fusion.settings.duration import Duration
from fusion.settings.readings import read_number, spell
from fusion.settings.sensor_model import MAX_STATES, Number, Positive, SensorModel
from fusion.settings.strict import Strict

Run = Annotated[int, Field(ge=1, le=MAX_RUN, strict=True)]
Pair = Annotated[list[Number], Field(min_length=2, max_length=2)]


class HealthyReadings(Strict):
    """The limits of a healthy source. A rule whose limit is left out is not applied."""

    interval: Duration | None = None
    """Of the readings within this time, only the first is counted."""
    silent_after: Duration = math.inf
    """It is silent when the entity's other sources have gone on for this long without it."""
    mean: Number = 0.0
    deviation: Positive | None = None
    """The standard deviation of its numbers: the unit of `noise`, the offsets and `weights`."""
    repeats: Run | None = None
    """It is stuck when it has repeated one reading this many times."""
    repeats_at: dict[str, Run] = Field(default={}, max_length=MAX_STATES)
    """The same for particular numbers or states."""
    steady: Run | None = None
    """It is stuck when this many readings have stayed within half a deviation."""
    rests: list[Pair] = Field(default=[], max_length=MAX_STATES)
    """Each [least, most] at which some hypothesis keeps it, so that it is not stuck there."""
    noise: Positive | None = None
    """It is noisy when its readings zigzag by more than this, on average."""
    above: Positive | None = None
    """It dissents when its mean is this far above what the other sources imply."""
    below: Positive | None = None
    """The same for below."""
    weights: dict[str, Number] = Field(default={}, max_length=MAX_NAMED_SOURCES)
    """What each other source's distance from its mean implies for this one's."""

    @model_validator(mode="after")
    def _has_a_unit(self) -> Self:
        for name in ("steady", "rests", "above", "below", "weights"):
            if getattr(self, name) and self.deviation is None:
                raise InputError(f"{name} needs `mean` and `deviation`; give them, or remove it")
        return self

    def check(self, model: SensorModel | None, field: str) -> None:
        """Raise `InputError` unless it suits the source's model."""
        is_numeric = model is not None and model.reads_numbers
        has_states = model is not None and bool(model.state_names())
        if self.deviation and not is_numeric:
            raise InputError(
                f"{field}.deviation: {show(self.deviation)} is for a source whose model reads "
                "numbers; give it such a model, or remove the table"
            )
        if (self.repeats or self.repeats_at or self.noise) and not (self.deviation or has_states):
            raise InputError(
                f"{field}.deviation: missing; give `mean` and `deviation` of the source's "
                "numbers, or remove the table"
            )
        try:
            self.repeats_by_number(model)
        except InputError as error:
            raise InputError(
                f"{field}.repeats_at: {error.args[0].removeprefix('value: ')}"
            ) from None

    def repeats_by_number(self, model: SensorModel | None) -> dict[float, int]:
        """`repeats_at` by number, or by the index of a state that the model has."""
        if model is None or not model.state_names():
            return {read_number(text)[1][0]: most for text, most in self.repeats_at.items()}
        indexes = {spell(name): index for index, name in enumerate(model.state_names())}
        limits = {spell(name): most for name, most in self.repeats_at.items()}
        return {index: limits[name] for name, index in indexes.items() if name in limits}

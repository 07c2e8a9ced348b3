"""Sensor models: how a raw reading becomes a mass function.

A model checks a report's `value` with its `reader`. The arithmetic is done by the function in
`fusion/kernels/sensors.py` that it names as its `kernel`, from its `parameters`. Any subclass of
`SensorModel` in this file that has a `kind` can be used in a config.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, get_args

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from fusion.errors import InputError, show, suggest
from fusion.frame import Frame
from fusion.limits import MAX_REPORT_SETS
from fusion.settings import readings
from fusion.settings.readings import Reader
from fusion.settings.scores import Scores
from fusion.settings.sensor_model import (
    MAX_STATES,
    Number,
    Parameters,
    Positive,
    SensorModel,
    distinct_states,
    per_hypothesis,
    tells_apart,
)
from fusion.settings.strict import Share

USUAL_CONFIDENCE = 0.8
"""The mass of a set that is named without one."""
_FARTHEST_DEVIATIONS = 1e6
_FAR_DEVIATIONS = 10
_FAR_SPANS = 3
"""A `gaussian` ignores a reading this many deviations, plus spans of its means, past them."""
UNION_TAGS = ("(a table)", "(a number)")
"""pydantic puts these in an error's path, though no config has them."""


def _as_masses(masses: object) -> object:
    if not isinstance(masses, str):
        return masses
    return {} if masses.strip() == "*" else {masses: USUAL_CONFIDENCE}


Masses = Annotated[dict[str, Share], Field(max_length=MAX_REPORT_SETS), BeforeValidator(_as_masses)]
Deviations = Annotated[
    Annotated[dict[str, Positive], Tag(UNION_TAGS[0])] | Annotated[Positive, Tag(UNION_TAGS[1])],
    Discriminator(lambda given: UNION_TAGS[not isinstance(given, dict)]),
]
Rows = Sequence[Mapping[int, float]]


class TableModel(SensorModel):
    """A model whose reading picks one of several rows."""

    @abstractmethod
    def _rows(self, frame: Frame) -> Rows: ...

    def parameters(self, frame: Frame) -> Parameters:
        rows = self._rows(frame)
        return {
            "edges": [],
            "starts": list(accumulate(map(len, rows), initial=0)),
            "sets": [bits for row in rows for bits in row],
            "numbers": [number for row in rows for number in row.values()],
        }

    def _discriminates(self, frame: Frame) -> bool:
        contours = [
            [sum(mass for bits, mass in row.items() if bits >> h & 1) for h in range(len(frame))]
            for row in self._rows(frame)
        ]
        return tells_apart(contours)


class States(TableModel):
    """A mass function for each state that the sensor can report."""

    kernel = "mass_table"
    kind: Literal["states"]
    states: dict[str, Masses] = Field(min_length=1, max_length=MAX_STATES)

    def state_names(self) -> list[str]:
        return distinct_states("states", list(self.states))

    def _rows(self, frame: Frame) -> Rows:
        return [_focal(frame, f"states.{name}", masses) for name, masses in self.states.items()]


class Bins(TableModel):
    """A mass function for each range of a number. A number on an edge is in the bin above it."""

    kernel = "mass_table"
    kind: Literal["bins"]
    edges: list[Number] = Field(max_length=MAX_STATES)
    masses: list[Masses]

    def _rows(self, frame: Frame) -> Rows:
        return [_focal(frame, f"masses.{index}", row) for index, row in enumerate(self.masses)]

    def parameters(self, frame: Frame) -> Parameters:
        if any(low >= high for low, high in pairwise(self.edges)):
            raise InputError(f"edges: {show(self.edges)} do not rise; give each once, in order")
        if len(self.masses) != len(self.edges) + 1:
            raise InputError(
                f"masses: there are {len(self.masses)} for {len(self.edges)} edges; "
                f"give {len(self.edges) + 1}, the first for numbers below the first edge"
            )
        return super().parameters(frame) | {"edges": self.edges}


class Confusion(TableModel):
    """For each true hypothesis, how often the sensor reports each state: counts or shares."""

    kernel = "likelihood_table"
    kind: Literal["confusion"]
    matrix: dict[str, dict[str, Annotated[float, Field(ge=0, le=1e300, strict=True)]]]

    def state_names(self) -> list[str]:
        states = dict.fromkeys(state for row in self.matrix.values() for state in row)
        return distinct_states("matrix", list(states))

    def _rows(self, frame: Frame) -> Rows:
        counts = per_hypothesis(frame, "matrix", self.matrix)
        totals = [sum(row.values()) for row in counts]
        if not all(totals):
            name = frame.hypotheses[totals.index(0)]
            raise InputError(f"matrix: {show(name)} has no counts; give it one above 0")
        return [
            {1 << h: row.get(state, 0) / totals[h] for h, row in enumerate(counts)}
            for state in self.state_names()
        ]


class Sigmoid(SensorModel):
    """m(above) = 1 / (1 + exp((threshold - x) / scale)), and m(below) is the rest.

    Naming a side gives the direction; a side left out is all that the other does not name.
    """

    kernel = "sigmoid"
    kind: Literal["sigmoid"]
    threshold: Number
    scale: Positive
    above: str | None = None
    below: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _direction_is_a_side(cls, table: object) -> object:
        """A bare "rising" would tie the model's meaning to the order of the hypotheses."""
        if isinstance(table, dict) and "direction" in table:
            raise InputError(
                'give the direction by naming a side: above = "NAME" for the hypothesis that '
                'a high reading supports, or below = "NAME" for a low one'
            )
        return table

    def parameters(self, frame: Frame) -> Parameters:
        above, below = frame.bits(self.above or "", "above"), frame.bits(self.below or "", "below")
        above, below = above or frame.whole ^ below, below or frame.whole ^ above
        if above == below or not above or not below:
            raise InputError(
                "above: the two sides need different hypotheses; say what a high reading "
                f"supports, such as above = {show(frame.hypotheses[0])}"
            )
        return {"threshold": self.threshold, "scale": self.scale, "above": above, "below": below}


class Gaussian(SensorModel):
    """The reading's normal distribution under each hypothesis. One deviation may serve for all."""

    kernel = "gaussian"
    kind: Literal["gaussian"]
    mean: dict[str, Number]
    deviation: Deviations

    def _curves(self, frame: Frame) -> list[tuple[float, float]]:
        spread = self.deviation
        deviations = spread if isinstance(spread, dict) else dict.fromkeys(frame, spread)
        means = per_hypothesis(frame, "mean", self.mean)
        return list(zip(means, per_hypothesis(frame, "deviation", deviations), strict=True))

    def parameters(self, frame: Frame) -> Parameters:
        curves = self._curves(frame)
        means, deviations = zip(*curves, strict=True)
        return {
            "means": means,
            "deviations": deviations,
            "log_deviations": list(map(math.log, deviations)),
            "lowest": min(mean - _FARTHEST_DEVIATIONS * deviation for mean, deviation in curves),
            "highest": max(mean + _FARTHEST_DEVIATIONS * deviation for mean, deviation in curves),
        }

    def plausible(self, frame: Frame) -> tuple[float, float]:
        curves = self._curves(frame)
        margin = _FAR_SPANS * (max(curves)[0] - min(curves)[0])
        return (
            min(mean - _FAR_DEVIATIONS * deviation for mean, deviation in curves) - margin,
            max(mean + _FAR_DEVIATIONS * deviation for mean, deviation in curves) + margin,
        )

    def _discriminates(self, frame: Frame) -> bool:
        return len(set(self._curves(frame))) > 1


class Label(SensorModel):
    """The reading names a hypothesis, or one of `labels`, which gets its confidence as mass."""

    kernel = "as_given"
    reads_labels = True
    kind: Literal["label"]
    confidence: Share = USUAL_CONFIDENCE
    """For a reading that gives none."""
    labels: dict[str, str] = Field(default={}, max_length=MAX_STATES)

    def reader(self, frame: Frame) -> Reader:
        named = {name: name for name in frame} | self.labels
        bits = {name: frame.bits(to.split("|"), f"labels.{name}") for name, to in named.items()}
        return readings.label_reader(bits, self.confidence)

    def parameters(self, frame: Frame) -> Parameters:
        return {}


class Probabilities(SensorModel):
    """The reading is a classifier's probability for each hypothesis."""

    kernel = "as_given"
    reads_labels = True
    kind: Literal["probabilities"]

    def reader(self, frame: Frame) -> Reader:
        return readings.probability_reader(frame)

    def parameters(self, frame: Frame) -> Parameters:
        return {}


def _with_a_kind(base: Any) -> Iterator[tuple[str, type[SensorModel]]]:
    for model in base.__subclasses__():
        if "kind" in model.model_fields:
            yield get_args(model.model_fields["kind"].annotation)[0], model
        yield from _with_a_kind(model)


KINDS = dict(sorted(_with_a_kind(SensorModel), key=lambda pair: pair[1] is Scores))
"""Every model by its `kind`, with those that people write by hand first."""


def _as_table(model: object) -> object:
    table = {"kind": model} if isinstance(model, str) else model
    if isinstance(table, dict) and (kind := table.get("kind")) not in list(KINDS):
        fault = "kind is missing" if kind is None else f"{show(kind)} is not a kind of model"
        remedy = suggest(str(kind), KINDS, "give one as `kind`")
        raise InputError(f"{fault} (the kinds are {', '.join(KINDS)}); {remedy}")
    return table


if TYPE_CHECKING:
    AnyModel = SensorModel
else:
    AnyModel = Union[*KINDS.values()]

Model = Annotated[AnyModel, Field(discriminator="kind"), BeforeValidator(_as_table)]
"""A source's sensor model: a kind's name, or a table with `kind` and its parameters."""


def _focal(frame: Frame, field: str, masses: Mapping[str, float]) -> dict[int, float]:
    try:
        return frame.focal(masses)
    except InputError as error:
        raise InputError(field + str(error).removeprefix("mass"), error.reason) from None

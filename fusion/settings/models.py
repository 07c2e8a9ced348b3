"""Sensor models: how a raw reading becomes a mass function.

A model checks a report's `value` with its `reader`. The arithmetic is done by the function in
`fusion/kernels/sensors.py` that it names as its `kernel`, from its `parameters`. Any subclass of
`SensorModel` in this file that has a `kind` can be used in a config.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, TypeVar, Union, get_args

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from fusion.errors import InputError, show, suggest
from fusion.frame import Frame
from fusion.limits import FEATURES, MAX_REPORT_SETS, TOLERANCE
from fusion.settings import readings
from fusion.settings.duration import Duration
from fusion.settings.readings import Reader
from fusion.settings.strict import Share, Strict

MAX_STATES = 4096
USUAL_CONFIDENCE = 0.8
"""The mass of a set that is named without one."""
_FAR_DEVIATIONS = 10
_FAR_SPANS = 3
"""A `gaussian` says nothing of a reading so many deviations, and spans of its means, past them."""
UNION_TAGS = ("(a table)", "(a number)")
"""pydantic puts these in an error's path, though no config has them."""


def _as_masses(masses: object) -> object:
    if not isinstance(masses, str):
        return masses
    return {} if masses.strip() == "*" else {masses: USUAL_CONFIDENCE}


T = TypeVar("T")
Number = Annotated[float, Field(strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]
Masses = Annotated[dict[str, Share], Field(max_length=MAX_REPORT_SETS), BeforeValidator(_as_masses)]
Deviations = Annotated[
    Annotated[dict[str, Positive], Tag(UNION_TAGS[0])] | Annotated[Positive, Tag(UNION_TAGS[1])],
    Discriminator(lambda given: UNION_TAGS[not isinstance(given, dict)]),
]
Rows = Sequence[Mapping[int, float]]
Parameters = dict[str, Any]
"""Numbers and lists of numbers, by the names of the fields of a kernel's record."""


class SensorModel(Strict):
    """What all kinds of model share."""

    if TYPE_CHECKING:
        kind: str

    kernel: ClassVar[str]
    """The name of its function in `fusion/kernels/sensors.py`."""
    reads_labels: ClassVar[bool] = False
    """Whether a reading is sets with their confidences, and not a number or a state."""
    certainty: Share = 0.99
    """The most mass that one reading commits: the whole frame keeps at least the rest."""

    def check(self, frame: Frame, field: str) -> None:
        """Raise `InputError` unless the model fits the frame."""
        try:
            self.parameters(frame)
            self.reader(frame)
        except InputError as error:
            raise InputError(f"{field}.{error}", error.reason) from None

    def reader(self, frame: Frame) -> Reader:
        """A function from a report's `value` to a reading. It raises `InputError`."""
        states = self.state_names()
        return readings.state_reader(states) if states else readings.read_number

    def state_names(self) -> list[str]:
        """The states that a reading can be, if it is one."""
        return []

    @property
    def reads_numbers(self) -> bool:
        """Whether a reading is a number."""
        return not (self.reads_labels or self.state_names())

    @property
    def window_seconds(self) -> float:
        """Over how long its features are averaged; 0 if it looks at one reading alone."""
        return 0.0

    @property
    def holds_readings(self) -> bool:
        """Whether those features take a reading to last until the next."""
        return False

    def plausible(self, frame: Frame) -> tuple[float, float]:
        """The `range` of a source that is given none."""
        return -math.inf, math.inf

    @abstractmethod
    def parameters(self, frame: Frame) -> Parameters:
        """What the kernel needs. Raises `InputError` unless the model fits the frame."""

    def size(self, frame: Frame) -> int:
        """How many numbers the parameters are."""
        values = self.parameters(frame).values()
        return sum(len(value) if isinstance(value, Sequence) else 1 for value in values)

    def is_informative(self, frame: Frame) -> bool:
        """False if no reading favours a hypothesis, or if all readings say the same."""
        return self.certainty > 0 and self._discriminates(frame)

    def _discriminates(self, frame: Frame) -> bool:
        return True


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
        return _tells_apart(contours)


class States(TableModel):
    """A mass function for each state that the sensor can report."""

    kernel = "mass_table"
    kind: Literal["states"]
    states: dict[str, Masses] = Field(min_length=1, max_length=MAX_STATES)

    def state_names(self) -> list[str]:
        return _distinct("states", list(self.states))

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
        return _distinct("matrix", list(states))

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
        means, deviations = zip(*self._curves(frame), strict=True)
        return {"means": means, "deviations": deviations}

    def plausible(self, frame: Frame) -> tuple[float, float]:
        curves = self._curves(frame)
        margin = _FAR_SPANS * (max(curves)[0] - min(curves)[0])
        return (
            min(mean - _FAR_DEVIATIONS * deviation for mean, deviation in curves) - margin,
            max(mean + _FAR_DEVIATIONS * deviation for mean, deviation in curves) + margin,
        )

    def _discriminates(self, frame: Frame) -> bool:
        return len(set(self._curves(frame))) > 1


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
    holds: bool = False
    """Whether a reading lasts until the next, as that of a device that sends only on change."""
    reading: Shape | None = None
    mean: Shape | None = None
    """Of the readings over the window."""
    change: Shape | None = None
    """The sum of the sizes of their changes over the window."""
    rise: Shape | None = None
    """The reading less its mean over twelve windows."""

    def state_names(self) -> list[str]:
        return _distinct("states", self.states)

    @property
    def window_seconds(self) -> float:
        return self.window or 0.0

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
        return any(map(_tells_apart, leads))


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


KINDS = dict(_with_a_kind(SensorModel))
"""Every model above, by its `kind`."""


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


def _tells_apart(rows: Sequence[Sequence[float]]) -> bool:
    """Whether some row favours a hypothesis, and the rows, if there are several, differ."""
    differ = len(rows) == 1 or any(map(_varies, zip(*rows, strict=True)))
    return differ and any(map(_varies, rows))


def _varies(numbers: Sequence[float]) -> bool:
    return max(numbers) - min(numbers) > TOLERANCE


def _focal(frame: Frame, field: str, masses: Mapping[str, float]) -> dict[int, float]:
    try:
        return frame.focal(masses)
    except InputError as error:
        raise InputError(field + str(error).removeprefix("mass"), error.reason) from None


def _distinct(field: str, states: list[str]) -> list[str]:
    seen: dict[str, str] = {}
    for state in states:
        if (twin := seen.setdefault(readings.spell(state), state)) != state:
            raise InputError(f"{field}: {show(state)} and {show(twin)} are one state; keep one")
    return states


def per_hypothesis(frame: Frame, field: str, table: Mapping[str, T]) -> list[T]:
    """A table's entries in the frame's order. A key that is a set serves each of its members."""
    sets = [(frame.bits(key, field), entry) for key, entry in table.items()]
    entries = [[entry for bits, entry in sets if bits >> h & 1] for h in range(len(frame))]
    for name, found in zip(frame, entries, strict=True):
        if len(found) != 1:
            raise InputError(f"{field}: {show(name)} has {len(found)} entries; give it one")
    return [found[0] for found in entries]

"""What every kind of sensor model has, and the checks that they share."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeVar

from pydantic import Field

from fusion.errors import InputError, show
from fusion.frame import Frame
from fusion.limits import TOLERANCE
from fusion.settings import readings
from fusion.settings.readings import Reader, state_code
from fusion.settings.strict import Share, Strict

Positive = Annotated[float, Field(gt=0, strict=True)]
Number = Annotated[float, Field(strict=True)]
T = TypeVar("T")
MAX_STATES = 4096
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

    def state_with(self, code: float) -> str | None:
        """The state that an entity stores as this `state_code`, if the model still has it."""
        return next((name for name in self.state_names() if state_code(name) == code), None)

    @property
    def reads_numbers(self) -> bool:
        """Whether a reading is a number."""
        return not (self.reads_labels or self.state_names())

    @property
    def window_seconds(self) -> float:
        """Over how long its features are averaged; 0 if it looks at one reading alone."""
        return 0.0

    @property
    def baseline_windows(self) -> float:
        """Over how many windows its slowest feature is averaged."""
        return 1.0

    @property
    def baseline_bounds(self) -> tuple[float, float]:
        """The least and the most that this average counts as."""
        return -math.inf, math.inf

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


def tells_apart(rows: Sequence[Sequence[float]]) -> bool:
    """Whether some row favours a hypothesis, and the rows, if there are several, differ."""
    differ = len(rows) == 1 or any(map(_varies, zip(*rows, strict=True)))
    return differ and any(map(_varies, rows))


def _varies(numbers: Sequence[float]) -> bool:
    return max(numbers) - min(numbers) > TOLERANCE


def distinct_states(field: str, states: list[str]) -> list[str]:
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

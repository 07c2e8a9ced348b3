"""What a config says about sources whose readings are judged together."""

import math
from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from fusion.errors import InputError, show
from fusion.frame import Frame
from fusion.limits import MAX_JOINT_SOURCES
from fusion.settings.sensor_model import Number, Parameters, Positive, per_hypothesis
from fusion.settings.sources import SourceSettings
from fusion.settings.strict import Strict


class JointSettings(Strict):
    """One normal distribution of several sources' readings. `fit` writes it where they cancel."""

    sources: list[str] = Field(min_length=2, max_length=MAX_JOINT_SOURCES)
    mean: dict[str, list[Number]]
    """For each hypothesis, each source's mean reading."""
    deviation: list[Positive]
    correlation: list[list[Annotated[float, Field(ge=-1, le=1, strict=True)]]]
    outlier: Positive = 5.0
    """A reading this many deviations from what the others predict is left out."""
    sharpness: Positive = 1.0
    """The power to which the likelihoods are raised. Below 1 they say less."""

    def check(self, frame: Frame, sources: Mapping[str, SourceSettings]) -> None:
        """Raise `InputError` unless it fits the frame and its sources."""
        for name in self.sources:
            source = sources.get(name)
            is_usable = source and source.model and source.model.reads_numbers and source.keep == 1
            if not is_usable or self.sources.count(name) > 1:
                raise InputError(
                    f"joint.sources: {show(name)} must be listed once, and be a source with a "
                    "model of numbers and keep = 1; restore it, or fit again"
                )
        means = per_hypothesis(frame, "joint.mean", self.mean)
        lengths = {len(self.correlation), *map(len, [*means, self.deviation, *self.correlation])}
        if lengths != {len(self.sources)}:
            raise InputError(
                f"joint: each list needs {len(self.sources)} entries, one for each of its "
                "sources; restore them, or fit again"
            )
        if not _is_positive_definite(self.correlation):
            raise InputError(
                "joint.correlation: it is not symmetric and positive definite; "
                "restore all its digits, or fit again"
            )

    def parameters(self, frame: Frame) -> Parameters:
        """What the kernel needs."""
        means = per_hypothesis(frame, "joint.mean", self.mean)
        return dict(self) | {"sources": len(self.sources), "mean": means}


def _is_positive_definite(matrix: list[list[float]]) -> bool:
    """By Cholesky's method, in plain Python because producers read configs without numpy."""
    if matrix != [list(column) for column in zip(*matrix, strict=True)]:
        return False
    factors: list[list[float]] = []
    for index, row in enumerate(matrix):
        own: list[float] = []
        for value, earlier in zip(row, factors, strict=False):
            own.append((value - sum(map(float.__mul__, own, earlier))) / earlier[-1])
        rest = row[index] - sum(factor * factor for factor in own)
        if rest <= 0:
            return False
        factors.append([*own, math.sqrt(rest)])
    return True

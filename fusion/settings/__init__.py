"""What a config says about one frame: its sources, its rule, its thresholds.

Nothing in this package loads numpy or the compiler, so producers can check reports against it.
"""

import fnmatch
import math
from functools import cached_property
from typing import Self

from pydantic import Field, model_validator

from fusion.errors import InputError, show
from fusion.frame import Frame
from fusion.limits import MAX_NAMED_SOURCES, MAX_PARAMETERS, HealthMode, NormalRule, ResultsMode
from fusion.settings.decisions import ConflictSettings, DecisionSettings
from fusion.settings.duration import Duration
from fusion.settings.joint import JointSettings
from fusion.settings.models import Model
from fusion.settings.sources import SourceSettings
from fusion.settings.strict import Strict


class FrameSettings(Strict):
    """One question that the service answers for each entity: a config's `[frames.NAME]` table."""

    hypotheses: list[str]
    ttl: Duration
    rule: NormalRule = "dempster"
    results: ResultsMode = "every"
    publish_mass: bool = False
    learn: bool = False
    health: HealthMode = "exclude"
    max_skew: Duration = 60.0
    dedupe_window: Duration = 600.0
    conflict: ConflictSettings = ConflictSettings()
    decision: DecisionSettings = DecisionSettings()
    sources: dict[str, SourceSettings] = Field(default={}, max_length=MAX_NAMED_SOURCES)
    joint: JointSettings | None = None

    @model_validator(mode="after")
    def _fits_the_frame(self) -> Self:
        frame = self.frame
        if self.decision.prior is not None:
            self.decision.prior_on(frame)
        if self.decision.criterion == "cost":
            self.decision.costs_on(frame)
        numbers = 0
        for name, source in self.sources.items():
            if source.model:
                source.model.check(frame, f"sources.{name}.model")
                numbers += source.model.size(frame)
            for key in ("healthy", "healthy_across"):
                if healthy := getattr(source, key):
                    healthy.check(source.model, f"sources.{name}.{key}")
                    numbers += len(healthy.weights) + len(healthy.repeats_at) + len(healthy.rests)
            if source.range and not (source.model and source.model.reads_numbers):
                raise InputError(
                    f"sources.{name}.range: {show(source.range)} is for a source whose model reads "
                    "numbers; give it such a model, or remove the range"
                )
        if self.joint:
            self.joint.check(frame, self.sources)
        if numbers > MAX_PARAMETERS:
            raise InputError(
                f"sources: the models hold {numbers:,} numbers; "
                f"share them by globs to stay under {MAX_PARAMETERS:,}"
            )
        return self

    @cached_property
    def frame(self) -> Frame:
        """The hypotheses as a `Frame`."""
        return Frame(self.hypotheses)

    @property
    def fallback(self) -> str:
        """What replaces the rule under conflict."""
        return self.conflict.fallback or ("discounted" if self.rule == "dempster" else "none")

    @cached_property
    def policies(self) -> tuple[SourceSettings, ...]:
        """The settings of each entry of `sources`, then the defaults."""
        return (*self.sources.values(), SourceSettings())

    @property
    def longest_ttl(self) -> float:
        """In seconds: no report counts for longer."""
        return max(map(self.ttl_of, self.policies))

    def ttl_of(self, source: SourceSettings) -> float:
        """A source's own `ttl` in seconds, or else the frame's."""
        return source.ttl or self.ttl

    def range_of(self, source: SourceSettings) -> tuple[float, float]:
        """A source's own `range`, or else what its model finds plausible."""
        if source.range:
            return source.range[0], source.range[1]
        return source.model.plausible(self.frame) if source.model else (-math.inf, math.inf)

    def health_of(self, source: SourceSettings) -> HealthMode:
        """A source's own `health`, or else the frame's."""
        return source.health or self.health

    def policy_of(self, source: str) -> int:
        """A source's index in `policies`: its exact name, else the first glob that matches."""
        if source in self._indexes:
            return self._indexes[source]
        matches = (index for glob, index in self._globs if fnmatch.fnmatchcase(source, glob))
        return next(matches, len(self.sources))

    def model_of(self, source: str) -> Model | None:
        """The model of a source, if it has one."""
        return self.policies[self.policy_of(source)].model

    def reads_numbers(self, source: str) -> bool:
        """Whether a source has a model, and its readings are numbers."""
        model = self.model_of(source)
        return model is not None and model.reads_numbers

    @cached_property
    def _indexes(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.sources)}

    @cached_property
    def _globs(self) -> list[tuple[str, int]]:
        return [(name, index) for name, index in self._indexes.items() if set(name) & set("*?[")]

"""What a config says about a source."""

import math
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from fusion.errors import InputError, show
from fusion.limits import MAX_KEEP, HealthMode
from fusion.settings.duration import Duration
from fusion.settings.models import Model
from fusion.settings.strict import Share, Strict


class SourceSettings(Strict):
    """How the reports of one source, or of all that match a glob, are treated."""

    reliability: Share = 1.0
    half_life: Duration = math.inf
    ttl: Duration | None = None
    keep: int | Literal["all"] = 1
    group: str | None = Field(default=None, min_length=1)
    health: HealthMode | None = None
    stuck_after: Duration = math.inf
    model: Model | None = None

    @field_validator("keep", mode="before")
    @classmethod
    def _keep_is_a_count(cls, keep: object) -> object:
        if keep == "all" or (type(keep) is int and 1 <= keep <= MAX_KEEP):
            return keep
        raise InputError(f'{show(keep)} is not a count; give 1 to {MAX_KEEP}, or "all"')

    @model_validator(mode="after")
    def _keep_all_has_no_age_for_each_report(self) -> Self:
        for name in ("half_life", "stuck_after"):
            if self.keep == "all" and getattr(self, name) != math.inf:
                raise InputError(f'keep = "all" takes no {name}; remove it, or keep a number')
        return self

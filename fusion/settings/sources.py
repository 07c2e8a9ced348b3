"""What a config says about a source."""

import math
import sys
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from fusion.errors import InputError, show
from fusion.limits import MAX_KEEP, HealthMode
from fusion.settings.duration import Duration
from fusion.settings.health import HealthyReadings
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
    range: list[Annotated[float, Field(strict=True, allow_inf_nan=True)]] | None = None
    """The least and the most that a real reading can be. Any other is no evidence."""
    healthy: HealthyReadings | None = None
    """The limits on its readings of one entity."""
    healthy_across: HealthyReadings | None = None
    """The limits on its first readings of one entity after another."""
    model: Model | None = None

    @field_validator("keep", mode="before")
    @classmethod
    def _keep_is_a_count(cls, keep: object) -> object:
        if keep == "all" or (type(keep) is int and 1 <= keep <= MAX_KEEP):
            return keep
        raise InputError(f'{show(keep)} is not a count; give 1 to {MAX_KEEP}, or "all"')

    @field_validator("range")
    @classmethod
    def _range_rises(cls, bounds: list[float] | None) -> list[float] | None:
        if bounds is None:
            return None
        if len(bounds) != 2 or not bounds[0] <= bounds[1]:
            raise InputError(
                f"{show(bounds)} is not a range; give [least, most], such as [-40, 60]"
            )
        return [min(max(bound, -sys.float_info.max), sys.float_info.max) for bound in bounds]

    @model_validator(mode="after")
    def _keep_all_has_no_age_for_each_report(self) -> Self:
        for name in ("half_life", "stuck_after"):
            if self.keep == "all" and getattr(self, name) != math.inf:
                raise InputError(f'keep = "all" takes no {name}; remove it, or keep a number')
        if self.keep == "all" and self.model and self.model.window_seconds:
            raise InputError('keep = "all" takes no model with a window; keep a number')
        return self

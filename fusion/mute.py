"""An operator's order to leave a source out. Nothing here loads the compiler."""

import math
from typing import Annotated

import msgspec

from fusion.errors import InputError
from fusion.limits import LAST_TIME_US, NEVER
from fusion.report import check_name
from fusion.settings.duration import parse_duration

MuteEnds = dict[tuple[str | None, str], int]
"""When each mute ends, in microseconds, by its entity (None for all) and its source."""


class Mute(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Starts, changes or ends the mute of a source."""

    frame: str | None = None
    source: str
    entity: str | None = None
    """None for every entity."""
    seconds: Annotated[float, msgspec.Meta(ge=0, le=1e10)] | None = None
    """From its arrival. None lasts until it is ended, and 0 ends it."""

    @classmethod
    def ending(cls, source: str | int, entity: str | int | None, frame: str | None) -> "Mute":
        """An unmute from a user's arguments. Raises `InputError`."""
        entity = None if entity is None else check_name("entity", entity)
        return cls(frame=frame, source=check_name("source", source), entity=entity, seconds=0)

    def lasting(self, duration: float | str | None) -> "Mute":
        """The mute of the same source and entity, for a user's duration. Raises `InputError`."""
        try:
            seconds = math.inf if duration is None else parse_duration(duration)
        except InputError as error:
            raise InputError(f"for: {error}") from None
        return msgspec.structs.replace(self, seconds=None if seconds == math.inf else seconds)

    def applied_to(self, ends: MuteEnds, arrival_us: int) -> MuteEnds:
        """The mutes in force after it. Ending one for every entity ends all of the source's."""
        after = dict(ends)
        if self.seconds == 0 and self.entity is None:
            return {key: end_us for key, end_us in after.items() if key[1] != self.source}
        key = self.entity, self.source
        if self.seconds == 0:
            after.pop(key, None)
        elif self.seconds is None:
            after[key] = NEVER
        else:
            after[key] = min(arrival_us + max(1, round(self.seconds * 1e6)), LAST_TIME_US)
        return after

"""A report, and the rules it must meet. Nothing here loads the compiler."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import UNSET

from fusion.errors import InputError, show
from fusion.limits import LAST_TIME_US, MAX_NAME_BYTES, MAX_READINGS, to_microseconds

_BY_SOURCE = msgspec.Meta(
    description="Readings by source, in place of `source` and `value`. They give one result.",
    extra_json_schema={
        "type": ["object", "null"],
        "minProperties": 1,
        "maxProperties": MAX_READINGS,
    },
)


class Report(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """What one source says about one entity: a `mass`, or a raw `value` for its model.

    With `values`, it is what several sources say at one time, and it gives one result.
    """

    frame: str | None = None
    """A frame of the config. It can be left out when there is only one."""
    entity: str | int
    """What the report is about."""
    source: str | int | None = None
    """Who makes it."""
    time: float | str | None = None
    """Unix seconds or milliseconds, or RFC 3339. The default is the report's arrival."""
    id: str | int | None = None
    """The producer's name for this report, by which a resend is recognised."""
    mass: dict[str, float] | None = None
    """Masses by set. `{}` withdraws the source's evidence."""
    value: Any = UNSET
    """In place of `mass`: a raw reading for the source's model. None withdraws."""
    values: Annotated[Any, _BY_SOURCE] = None
    """In place of `source` and `value`: a dict of readings by source. None withdraws one."""
    stamped: Any = None
    """True if `time` is only when a client sent it, so that a resend of its `id` has another."""


def check_name(field: str, name: object) -> str:
    """An entity, source or id as text."""
    if type(name) is str and 0 < len(name) <= MAX_NAME_BYTES and name.isascii():
        return name
    if isinstance(name, str | int) and not isinstance(name, bool):
        with suppress(ValueError):  # half a surrogate pair, or an integer of thousands of digits
            if 0 < len(str(name).encode()) <= MAX_NAME_BYTES:
                return str(name)
    raise InputError(
        f"{field}: {show(name)} is not a name; give text of 1 to {MAX_NAME_BYTES} bytes",
        f"bad_{field}",
    )


_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:?\d\d)")
_DAY_SECONDS = 86400
_EPOCH = datetime.fromisoformat("1970-01-01T00:00:00Z")


def parse_time(time: object) -> int:
    """A report's time in microseconds since 1970."""
    time_us = -1
    if isinstance(time, (float, int)) and not isinstance(time, bool) and abs(time) < 1e300:
        time_us = to_microseconds(float(time))
    elif isinstance(time, str) and _RFC_3339.fullmatch(time):
        with suppress(ValueError):
            time_us = (datetime.fromisoformat(time.upper()) - _EPOCH) // datetime.resolution
    if isinstance(time, (float, int)) and -_DAY_SECONDS < time < 0:  # 1970, less a zone's offset
        raise InputError(
            f"time: {show(time)} is before 1970, as from a clock that was never set; "
            "set the sender's clock, or leave the time out",
            "bad_time",
        )
    if not 0 <= time_us <= LAST_TIME_US:
        raise InputError(
            f"time: {show(time)} is not a time; give Unix seconds or milliseconds, "
            'or RFC 3339 with an offset, such as "2027-01-02T09:30:00Z"',
            "bad_time",
        )
    return time_us

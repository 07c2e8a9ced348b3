"""The times that questions to history name."""

import re
from contextlib import suppress
from datetime import datetime

from fusion.errors import InputError, show
from fusion.report import parse_time
from fusion.settings.duration import parse_duration

Moment = str | float | datetime
"""RFC 3339, Unix seconds, a `datetime`, "now", or a duration that means so long ago."""


def parse_moment(field: str, moment: Moment, now_us: int) -> int:
    """In Unix microseconds."""
    with suppress(InputError, OverflowError):
        if isinstance(moment, datetime):
            return parse_time(moment.timestamp())
        if not isinstance(moment, str):
            return parse_time(moment)
        if moment == "now":
            return now_us
        if re.fullmatch(r"\d+(\.\d*)?([eE]\+?\d+)?", moment):
            return parse_time(float(moment))
        if ":" in moment:
            return parse_time(moment)
        return max(0, now_us - round(1e6 * parse_duration(moment)))
    raise InputError(
        f'{field}: {show(moment)} is not a time; give RFC 3339 such as "2027-01-02T03:12:00Z", '
        'Unix seconds, or how long ago, such as "24h"',
        "bad_time",
    )


def parse_period(since: Moment | None, until: Moment | None, now_us: int) -> tuple[int, int | None]:
    """With no start it is from the beginning, and with no end the end is None."""
    since_us = 0 if since is None else parse_moment("since", since, now_us)
    until_us = None if until is None else parse_moment("until", until, now_us)
    if until_us is not None and until_us < since_us:
        raise InputError(
            f"until: {show(until)} is before since, {show(since)}; swap them", "bad_time"
        )
    return since_us, until_us

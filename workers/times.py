"""What the readers of times in tables and in payloads share."""

import re
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from fusion.errors import InputError, show

_OFFSET = re.compile(r"(?:UTC|GMT)? ?(?:([+-])(1[0-4]|0?\d)(?::?([0-5]\d))?)?", re.IGNORECASE)


def unix_seconds(number: float) -> float:
    """From seconds, or milli-, micro- or nanoseconds, which their size tells apart."""
    return number / next((unit for unit in (1, 1e3, 1e6) if number < 1e11 * unit), 1e9)


def parse_zone(field: str, name: str) -> tzinfo:
    if offset := _OFFSET.fullmatch(name):
        size = timedelta(hours=int(offset[2] or 0), minutes=int(offset[3] or 0))
        return timezone(-size if offset[1] == "-" else size)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(
            f'{field}: the zone {show(name)} is unknown; give one like "Europe/Paris"'
        ) from None


def known_offset(name: str | None, offset: int | None) -> int | None:
    """Refuse a zone such as "CST", which names several, where dateutil would ignore it."""
    if name and offset is None:
        raise ValueError(name)
    return offset

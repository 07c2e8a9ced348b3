"""Reads a payload, and the time in it, as devices write them."""

import math
import re
from contextlib import suppress
from datetime import datetime, tzinfo
from typing import Any

import msgspec
from dateutil import parser

from fusion.errors import InputError, show
from fusion.report import parse_time
from workers.times import known_offset, unix_seconds
from workers.wire import MAX_ENTRY_BYTES

_OFFLINE = {"offline", "false", "0", "lost", "disconnected", "unavailable"}
_UNSET_CLOCK_SECONDS = 365 * 86400
"""A clock that was never set counts from 1970."""
_STRING_OR_NAN = re.compile(r'("(?:[^"\\]++|\\.)*+"?)|[+-]?\b(?:nan|inf|infinity)\b', re.I | re.S)
_MAY_BE_JSON = re.compile(rb'\s*(?:[-\d"{[]|true|false|null)').match

_decode = msgspec.json.Decoder().decode
_decode_any_number = msgspec.json.Decoder(
    float_hook=lambda text: number if math.isfinite(number := float(text)) else None
).decode


def parse_payload(payload: bytes) -> Any:
    """JSON, or else text; None if it is empty. Raises `ValueError` or `RecursionError`."""
    if len(payload) > MAX_ENTRY_BYTES:
        raise ValueError("too large")
    if _MAY_BE_JSON(payload):  # saves plain text the cost of an error
        with suppress(msgspec.DecodeError):
            return _decode(payload)
    text = payload.decode().removeprefix("\ufeff").strip(" \t\r\n\0")
    if not text.startswith(("{", "[")):
        return text or None
    # Firmware prints a failed measurement as a bare nan, which JSON does not allow.
    return _decode_any_number(_STRING_OR_NAN.sub(lambda found: found[1] or "null", text))


def says_offline(content: Any) -> bool:
    if isinstance(content, dict):
        content = content.get("state", content.get("status", content.get("online")))
    return isinstance(content, str | int) and str(content).lower() in _OFFLINE


def read_time(time: Any, zone: tzinfo | None, now: float) -> Any:
    """A time in a form that a report can have. Raises `InputError` for text that is none.

    Where text can mean two moments, as in the hour that autumn repeats, the nearer to now wins.
    """
    if type(time) in (int, float):
        return time if not 1e14 <= time < 1e20 else unix_seconds(time)
    if not isinstance(time, str):
        return time
    if re.fullmatch(r"\d{1,19}(\.\d+)?", time := time.strip()):
        return unix_seconds(float(time))
    moments = _moments(time)
    if not moments:
        raise InputError(f"the time {show(time)} cannot be read; leave out time_field")
    if moments[0].tzinfo is None:
        if zone is None:
            raise InputError(
                f"the time {show(time)} has no zone; give the input a timezone, "
                'such as "Europe/Paris" or "UTC"'
            )
        moments = [one.replace(tzinfo=zone, fold=fold) for one in moments for fold in (0, 1)]
    return min((one.timestamp() for one in moments), key=lambda seconds: abs(seconds - now))


def in_broker_order(time: Any, withdrawn_at: float, now: float) -> Any:
    """A device's own time, moved to after its last withdrawal and not after its arrival.

    Withdrawals are dated by our clock, so the device's must not decide which came first.
    """
    try:
        seconds = parse_time(time) / 1e6
    except InputError:
        return time  # a worker rejects it
    if seconds < _UNSET_CLOCK_SECONDS:
        return time
    return min(max(seconds, withdrawn_at + 1e-6), now)


def _moments(text: str) -> list[datetime]:
    with suppress(ValueError):
        return [datetime.fromisoformat(text)]
    if len(text) > 64 or not re.search(r"\d{4}", text) or ":" not in text:
        return []  # dateutil would make up the missing parts
    # In "GMT+0100" dateutil takes the sign as POSIX does, the other way round.
    text = re.sub(r"(?:GMT|UTC) ?(?=[+-]\d)", "", text)
    day_first = {False, not text[:4].isdigit()}
    with suppress(ValueError, ArithmeticError):
        return [parser.parse(text, dayfirst=first, tzinfos=known_offset) for first in day_first]
    return []

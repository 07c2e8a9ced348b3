"""Prepares a producer's reports: checks them, and stamps them so that a resend is safe."""

import hashlib
import math
import reprlib
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import msgspec

from fusion.errors import InputError, ReadingError, show
from fusion.report import Report, parse_time
from fusion.settings import FrameSettings
from workers import wire
from workers.client.bulk_check import all_valid
from workers.client.clock import RisingClock

ReportLike = Report | Mapping[str, Any] | bytes
"""A report, its fields, or its JSON."""


@dataclass(frozen=True)
class Refusal:
    """A report that was not sent, or readings of one that will not count, and why.

    `index` counts the input from 0.
    """

    index: int
    reason: str
    detail: str
    sources: tuple[str, ...] = ()
    """If any: the report was sent, and only these of its `values` will be rejected."""


def report_or_fields(report: ReportLike | None, fields: dict[str, Any]) -> ReportLike:
    """The argument of `publish`. Keywords go through `Report`, so a misspelt one raises."""
    if report is not None and fields:
        raise TypeError("give a report or its fields, not both")
    return Report(**fields) if report is None else report


class Preparer:
    """Turns reports into entries, and refuses those that a worker with these frames would."""

    def __init__(self, frames: Mapping[str, FrameSettings] | None) -> None:
        self.frames = frames
        self._check = wire.Checker(frames).check
        every = list((frames or {}).values())
        ttls = (frame.ttl_of(policy) for frame in every for policy in frame.policies)
        self._shortest_ttl = min(ttls, default=math.inf)
        self._least_skew = min((frame.max_skew for frame in every), default=math.inf)

    def prepare(
        self, items: Sequence[ReportLike], first_index: int = 0
    ) -> tuple[list[Report], list[bytes], list[Refusal]]:
        """The good reports as stamped copies, their JSON, and the refusals of the others."""
        errors: dict[int, InputError] = {}
        refusals: list[Refusal] = []
        unusable: Sequence[ReadingError] = ()
        parsed = _parse(items, errors)
        needs_check = not all_valid(list(parsed.values()), self.frames, self._check)
        first_us = _clock.reserve(len(items))
        prefix = secrets.token_urlsafe(6)
        reports, entries = [], []
        for index, report in parsed.items():
            try:
                unusable = self._check(report) if needs_check else ()
                if report.time is None:
                    report.time = (first_us + index) / 1e6
                    if report.id is None:
                        report.id = f"{prefix}{index}"
                    else:
                        report.stamped = True
                else:
                    # A worker compares the time with the arrival. Our clock is our best guess.
                    age_seconds = (first_us - parse_time(report.time)) / 1e6
                    if not -self._least_skew < age_seconds < self._shortest_ttl:
                        unusable = self._check(report, first_us)
                    if report.id is None:
                        report.id = _id_of(report)
                entry = _encode(report)
                if len(entry) > wire.MAX_ENTRY_BYTES:
                    wire.decode(entry)  # raises: the stamps took it past the limit
            except InputError as error:
                errors[index] = error
            else:
                reports.append(report)
                entries.append(entry)
                if unusable:
                    refusals += (
                        Refusal(first_index + index, one.reason, str(one), tuple(one.sources))
                        for one in unusable
                    )
        refusals += (
            Refusal(first_index + index, error.reason, str(error))
            for index, error in errors.items()
        )
        return reports, entries, sorted(refusals, key=attrgetter("index"))


def as_sent(item: ReportLike) -> bytes:
    """A refused report as JSON, or as Python shows it if it has no JSON form."""
    try:
        return item if isinstance(item, bytes) else _encode(item)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return reprlib.repr(item).encode(errors="replace")


def _id_of(report: Report) -> str:
    """An id that makes publishing a file again a resend.

    It leaves `values` out, so that fixing one reading does not make the others new.
    """
    if report.source is None:
        report = msgspec.structs.replace(report, values=None)
    return hashlib.blake2b(_encode(report), digest_size=8).hexdigest()


def _plain(value: Any) -> Any:
    """Convert numpy's numbers and arrays, and any mapping, to types that JSON has."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{show(value)} has no JSON form")


def _parse(items: Sequence[ReportLike], errors: dict[int, InputError]) -> dict[int, Report]:
    """Copy each report through JSON, which checks its types by the worker's own rules."""
    parsed = {}
    decode = wire.decode
    for index, item in enumerate(items):
        try:
            parsed[index] = decode(item if type(item) is bytes else _encode(item))
        except InputError as error:
            errors[index] = error
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            errors[index] = InputError(f"data: not JSON ({error}); send plain data", "bad_json")
    return parsed


_clock = RisingClock()
_encode = msgspec.json.Encoder(enc_hook=_plain).encode

"""Reports checked against their frame, and laid out in columns for the compiled step.

Nothing here loads the compiler, so producers check their reports by the very same code.
"""

import math
from collections.abc import Sequence
from functools import partial

from msgspec import UNSET, Raw

from fusion.engine.events import EVENT, Events
from fusion.engine.source_lists import source_lists
from fusion.errors import InputError, ReadingError, add_reading_error, show
from fusion.limits import (
    LAST_TIME_US,
    MASS,
    MAX_READINGS,
    MAX_REPORT_SETS,
    SKIP,
    VALUE,
    VALUES,
    completion,
)
from fusion.memo import Memo
from fusion.report import Report, check_name, parse_time
from fusion.settings import FrameSettings
from fusion.settings.readings import OFFLINE, UNAVAILABLE, WITHDRAWAL, Reader, Reading, spell

_LAST_TIME = LAST_TIME_US // 1000


class Intake:
    """Checks reports for one frame."""

    def __init__(self, settings: FrameSettings) -> None:
        self._settings = settings
        self._frame = settings.frame
        self._readers = [
            source.model.reader(self._frame) if source.model else None
            for source in settings.policies
        ]
        self._bits = Memo(self._frame.focal_bits).__getitem__
        self._sources = Memo(self._look_up).__getitem__
        self._source_lists = source_lists(self._look_up)
        self.safe_seconds = min(settings.max_skew, *map(settings.ttl_of, settings.policies))
        """A time this close to its arrival is neither expired nor in the future for any source."""

    def _look_up(self, source: str | int | None) -> tuple[str, int, Reader]:
        name = _check_source(source)
        policy = self._settings.policy_of(name)
        return name, policy, self._readers[policy] or partial(_no_model, name)

    def read(self, reports: Sequence[Report]) -> Events:
        """Check all but the masses' signs and sums, which the step does faster."""
        events = Events(reports=reports)
        # This loop runs for every report, and a local name is faster than an attribute.
        slots, packed, names = events.slots, events.packed, events.names
        keys, numbers = events.keys, events.numbers
        bits, sources = self._bits, self._sources
        pack = EVENT.pack
        untimed = math.nan
        source: str | Raw
        for report in reports:
            try:
                entity, mass, time = report.entity, report.mass, report.time
                slot = slots.get(entity)  # type: ignore[arg-type]
                if slot is None:
                    entity = check_name("entity", entity)
                has_values = report.values is not None and _has_values(report)
                if not has_values:
                    source, policy, read_value = sources(report.source)
                name = None if report.id is None else check_name("id", report.id)
                if time is None:
                    time = untimed
                elif isinstance(time, str):
                    time = _as_number(parse_time(time))
                if has_values:
                    kind, policy = VALUES, 0
                    if time < 0 or time > _LAST_TIME:  # the step would say so of each reading
                        parse_time(time)
                    source_list = self._source_lists(tuple(report.values))
                    source_list.read(report.values, events)
                    source = source_list.names
                elif mass is None:
                    kind = VALUE
                    new_keys, new_numbers = read_value(_value_of(report))
                    keys += new_keys
                    numbers += new_numbers
                else:
                    kind = MASS
                    if len(mass) > MAX_REPORT_SETS or report.value is not UNSET:
                        check_evidence(report)
                    keys += map(bits, mass)
                    numbers += mass.values()
                if slot is None:
                    slot = slots.setdefault(entity, len(slots))  # type: ignore[arg-type]
                packed.append(pack(kind, report.stamped is True, slot, policy, len(keys), time))
                names += name, source
            except InputError as error:
                events.errors[len(packed)] = error.bare()
                del keys[len(numbers) :]
                packed.append(pack(SKIP, False, 0, 0, len(keys), untimed))
                names += None, None
        events.pack_evidence()
        return events

    def check(self, report: Report, arrival_us: int | None = None) -> Sequence[ReadingError]:
        """Raise `InputError` for all that can be told before the step; given an arrival, times too.

        Returns the errors of a report's `values`, unless none of its readings can be used.
        """
        check_form(report)
        if arrival_us is not None and (
            report.time is None
            or abs(parse_time(report.time) - arrival_us) / 1e6 < self.safe_seconds - 1e-6
        ):
            arrival_us = None
        if report.source is None:
            return self._check_values(report, arrival_us)
        self._check_evidence(report)
        if arrival_us is not None:
            check_clock(self._settings, report, report.source, arrival_us)
        return ()

    def _check_values(self, report: Report, arrival_us: int | None) -> list[ReadingError]:
        events = Events()
        self._source_lists(tuple(report.values)).read(report.values, events)
        errors = events.reading_errors.get(0, [])
        if arrival_us is not None:
            rejected = {source for error in errors for source in error.sources}
            for source in map(str, report.values):
                try:
                    if source not in rejected:
                        check_clock(self._settings, report, source, arrival_us)
                except InputError as error:
                    add_reading_error(errors, source, error)
        if errors and sum(len(error.sources) for error in errors) == len(report.values):
            raise InputError("; ".join(map(str, errors)), errors[0].reason)
        return errors

    def _check_evidence(self, report: Report) -> None:
        mass = report.mass
        if mass is None:
            _, _, read_value = self._sources(report.source)
            read_value(report.value)
        elif mass:
            names_whole = self._frame.whole in list(map(self._bits, mass))
            divisor, _ = completion(sum(mass.values()), names_whole)
            if not divisor or min(mass.values()) <= 0:  # not plainly right, so check it in full
                self._frame.focal(mass)


def check_form(report: Report) -> None:
    """Raise `InputError` for what is wrong in any frame."""
    check_name("entity", report.entity)
    has_values = report.values is not None and _has_values(report)
    if not has_values:
        _check_source(report.source)
    if report.id is not None:
        check_name("id", report.id)
    if report.time is not None:
        parse_time(report.time)
    if not has_values:
        check_evidence(report)


def check_clock(settings: FrameSettings, report: Report, source: object, arrival_us: int) -> None:
    """Raise `InputError` if the report's own time cannot be right for a source and an arrival."""
    ahead_seconds = (parse_time(report.time) - arrival_us) / 1e6
    ttl = settings.ttl_of(settings.policies[settings.policy_of(str(source))])
    if ahead_seconds > round(settings.max_skew, 6):
        raise InputError(
            f"time: {show(report.time)} is {ahead_seconds:,.3f} s after its arrival, past max_skew "
            f"({settings.max_skew:g} s); set the producer's clock, or leave time out",
            "future",
        )
    if -ahead_seconds >= round(ttl, 6):
        raise InputError(
            f"time: {show(report.time)} is {-ahead_seconds:,.3f} s before its arrival, past its "
            f"ttl ({ttl:g} s); set the producer's clock, leave time out, or for an old file use "
            "`dsfusion replay` or `publish --now`",
            "expired",
        )


def check_evidence(report: Report) -> None:
    """Raise `InputError` unless it has either a mass that is not too large, or a value."""
    if report.mass is None:
        _value_of(report)
    elif report.value is not UNSET and report.value is not None:
        raise InputError(
            f"value: {show(report.value)} comes with a mass; send one of the two", "bad_evidence"
        )
    elif len(report.mass) > MAX_REPORT_SETS:
        raise InputError(
            f"mass: there are {len(report.mass)} sets; merge them to at most {MAX_REPORT_SETS}",
            "too_large",
        )


def _check_source(source: str | int | None) -> str:
    if source is None:
        raise InputError(
            'source: missing; give text, or a whole number, or send readings by source as "values"',
            "bad_source",
        )
    return check_name("source", source)


def _has_values(report: Report) -> bool:
    """Whether its `values` are its evidence. Beside a source, what is no object is ignored."""
    values = report.values
    if not isinstance(values, dict) and report.source is not None:
        return False
    if not isinstance(values, dict) or not values:
        raise InputError(
            f"values: {show(values)} has no readings by source; "
            'give an object such as {"pir": true, "lux": 3}',
            "bad_evidence",
        )
    has_value = report.value is not UNSET and report.value is not None
    if has_value or report.source is not None or report.mass is not None:
        raise InputError(
            f'values: {show(values)} comes with "source", "value" or "mass"; '
            "send those in a report of their own",
            "bad_evidence",
        )
    if len(values) > MAX_READINGS:
        raise InputError(
            f"values: there are {len(values):,}; send at most {MAX_READINGS:,} in one report",
            "too_large",
        )
    return True


def _value_of(report: Report) -> object:
    if report.value is UNSET:
        raise InputError(
            'mass: missing; send "mass", or "value" for a source that has a model', "bad_evidence"
        )
    return report.value


def _no_model(source: str, value: object) -> Reading:
    if value is None:
        return WITHDRAWAL
    if isinstance(value, str) and spell(value) == UNAVAILABLE:
        return OFFLINE
    raise InputError(
        f"value: {show(value)} comes from the source {show(source)}, which has no model; "
        'send "mass", or give it a `model` in the config (for a running service, then run '
        "`dsfusion reload`) and send it again",
        "no_model",
    )


def _as_number(time_us: int) -> float:
    """A time as a producer could have sent it, from which `to_microseconds` gets it back."""
    return time_us / 1e3 if time_us >= 10**14 else time_us / 1e6

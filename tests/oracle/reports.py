"""What a stream entry says, read slowly and with nothing from the product."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import ROUND_HALF_UP, Decimal
from fnmatch import fnmatchcase

from tests.oracle.masses import Rejected, complete, read_set, require
from tests.oracle.sensors import plausible, says_offline, sense
from tests.oracle.verdict import exact

SAME_MASS = Decimal("1e-12")
"""Masses that are this close are the same evidence."""


class Untimely(Rejected):
    """A reading whose only fault is its time."""


@dataclass(frozen=True)
class SourceSettings:
    """A source's table in the config, with the defaults filled in."""

    reliability: Decimal
    half_life_us: Decimal
    ttl_us: Decimal
    keep: int | str
    group: str | None
    model: dict | str | None
    stuck_after_us: Decimal
    range: tuple | None
    window_us: Decimal
    is_joint: bool
    health: str
    healthy: dict | None
    healthy_across: dict | None
    is_compared: bool
    """Whether conflict with the others counts against its health."""

    def is_in_range(self, number):
        return not self.range or exact(self.range[0]) <= number <= exact(self.range[1])


@dataclass(frozen=True)
class Report:
    """An entry that was not rejected."""

    frame: str
    entity: str
    source: str
    settings: SourceSettings
    id: str | None
    time_us: int
    timed: bool
    """Whether it has a time besides its arrival."""
    stamped: bool
    """Whether that time is only when a client sent it."""
    is_value: bool
    reading: object
    """What was sent, without its spelling. None for a withdrawal."""
    mass: dict
    """Empty for a withdrawal."""
    is_offline: bool = False

    @property
    def is_known_by_id(self):
        """Whether it has an id, and no time that a resend would repeat."""
        return self.id is not None and (self.stamped or not self.timed)

    @property
    def has_value(self):
        return self.is_value and bool(self.mass)

    def has_masses_of(self, other):
        if self.has_value and (self.settings.window_us or self.settings.is_joint):
            return other.has_value and self.reading == other.reading
        return self.mass.keys() == other.mass.keys() and all(
            abs(self.mass[focal] - other.mass[focal]) < SAME_MASS for focal in self.mass
        )

    def resends_by_time(self, earlier):
        is_same = self.timed and self.time_us == earlier.time_us and self.has_masses_of(earlier)
        return is_same and self.id in (None, earlier.id)

    def says_again(self, earlier):
        """Whether it has the same evidence, and where both keep their readings the same reading."""
        keep_readings = self.keeps_reading and earlier.keeps_reading
        return self.has_masses_of(earlier) and not (
            keep_readings and self.reading != earlier.reading
        )

    @property
    def keeps_reading(self):
        is_raw = self.is_value and self.mass and self.is_known_by_id
        return bool(is_raw or self.settings.stuck_after_us.is_finite())


def microseconds(seconds):
    return exact(seconds) * 1_000_000


def settings_of(source, frame):
    tables = frame.get("sources", {})
    matches = [table for glob, table in tables.items() if fnmatchcase(source, glob)]
    table = tables.get(source, matches[0] if matches else {})
    model = table.get("model")
    return SourceSettings(
        reliability=exact(table.get("reliability", 1)),
        half_life_us=microseconds(table.get("half_life", "never")),
        ttl_us=microseconds(table.get("ttl", frame["ttl"])),
        keep=table.get("keep", 1),
        group=table.get("group"),
        model=model,
        stuck_after_us=microseconds(table.get("stuck_after", "never")),
        range=table.get("range") or plausible(model),
        window_us=microseconds(model.get("window", 0) if isinstance(model, dict) else 0),
        is_joint=source in frame.get("joint", {}).get("sources", ()),
        health=table.get("health", frame.get("health", "exclude")),
        healthy=table.get("healthy"),
        healthy_across=table.get("healthy_across"),
        is_compared=not (frame.get("learn") or {"healthy", "healthy_across"} & table.keys()),
    )


def refuse_constant(text):
    raise ValueError(f"{text} is not JSON")


def read_number(text):
    """JSON numbers are doubles, so 1e-400 is 0."""
    return exact(float(text))


def read_name(name):
    require(type(name) in (str, int) and 0 < len(str(name).encode()) <= 256)
    return str(name)


def read_time_us(time):
    if isinstance(time, str):
        require(re.fullmatch(r".{10}[Tt ]..:..:..(\.\d+)?([Zz]|[+-]..:?..)", time))
        moment = datetime.fromisoformat(time.upper())
        return (moment - datetime.fromtimestamp(0, UTC)) // datetime.resolution
    require(type(time) in (int, Decimal) and 0 <= time < 10**15)
    time_us = Decimal(time) * (1000 if time >= 10**11 else 1_000_000)
    return int(time_us.to_integral(ROUND_HALF_UP))


def read_evidence(report, model, names):
    """(reading, mass function). A withdrawal is (None, {})."""
    given = report.get("mass")
    if given is None:
        require("value" in report)
        return sense(report["value"], model, names)
    require(isinstance(given, dict) and report.get("value") is None)
    if not given:
        return None, {}
    pairs = [(read_set(text, names), share) for text, share in given.items()]
    mass = complete(pairs, names)
    return Counter(pairs), mass


def frame_name_of(report, frames):
    name = report.get("frame")
    if name is None and len(frames) == 1:
        [name] = frames
    require(isinstance(name, str) and name in frames)
    return name


def read_all(data, arrival_us, frames):
    """An entry's bytes as (a `Report` for each usable reading, the rejects of the others).

    A reject is how many readings it holds. Those that fail only for their time share one.
    """
    reports, rejects = [], Counter()
    for index, single in enumerate(split(data, frames)):
        try:
            reports.append(read(single, arrival_us, frames))
        except Untimely:
            rejects["time"] += 1
        except Rejected:
            rejects[index] += 1
    return reports, list(rejects.values())


def split(data, frames):
    """A report with `values` as an entry for each of them, unless it is wrong as a whole."""
    text = data.decode(errors="surrogateescape")
    try:
        report = json.loads(text, parse_float=read_number, parse_constant=refuse_constant)
        values = report["values"]
        require(isinstance(values, dict) and values)
        json.dumps(values, ensure_ascii=False, default=str).encode()
        require(all(report.get(field) is None for field in ("source", "value", "mass")))
        read_name(report.get("entity"))
        read_name("none" if report.get("id") is None else report["id"])
        frame_name_of(report, frames)
        read_time_us(0 if report.get("time") is None else report["time"])
    except (ValueError, RecursionError, TypeError, KeyError, Rejected):
        return [data]
    shared = json.loads(text)
    singles = [{"source": name, "value": value} for name, value in shared.pop("values").items()]
    texts = (json.dumps(shared | single, ensure_ascii=False) for single in singles)
    return [text.encode(errors="surrogateescape") for text in texts]


def read(data, arrival_us, frames):
    """The bytes of an entry with one source as a `Report`. Raises `Rejected`."""
    try:
        # Ignored fields may hold any bytes, but `value` must be UTF-8, and an escape for half of a
        # surrogate pair is not JSON anywhere. The calls to `encode` raise in those cases.
        report = json.loads(
            data.decode(errors="surrogateescape"),
            parse_float=read_number,
            parse_constant=refuse_constant,
        )
        json.dumps(report, ensure_ascii=False, default=str).encode(errors="surrogateescape")
        require(isinstance(report, dict) and not isinstance(report.get("values"), dict))
        json.dumps(report.get("value"), ensure_ascii=False, default=str).encode()
        timed = report.get("time") is not None
        time_us = read_time_us(report["time"]) if timed else arrival_us
        entity, source = read_name(report.get("entity")), read_name(report.get("source"))
        report_id = None if report.get("id") is None else read_name(report["id"])
    except (ValueError, RecursionError):
        raise Rejected from None

    name = frame_name_of(report, frames)
    frame = frames[name]
    settings = settings_of(source, frame)
    reading, mass = read_evidence(report, settings.model, frame["hypotheses"])
    if not -settings.ttl_us < time_us - arrival_us <= microseconds(frame.get("max_skew", 60)):
        raise Untimely
    stamped = report.get("stamped") is True
    is_value = report.get("mass") is None
    if is_value and mass and not settings.is_in_range(reading):
        mass = {frozenset(frame["hypotheses"]): Decimal(1)}
    fields = name, entity, source, settings, report_id, time_us, timed, stamped, is_value
    return Report(*fields, reading, mass, not mass and says_offline(report.get("value")))

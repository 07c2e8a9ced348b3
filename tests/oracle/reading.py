"""What a stream entry says, read slowly and with nothing from the product."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import ROUND_HALF_UP, Decimal
from fnmatch import fnmatchcase

from tests.oracle.verdict import TOLERANCE, exact


class Rejected(Exception):
    pass


def require(condition):
    if not condition:
        raise Rejected


@dataclass(frozen=True)
class Policy:
    reliability: Decimal
    half_life_us: Decimal
    ttl_us: Decimal
    keep: int | str


@dataclass(frozen=True)
class Reading:
    frame: str
    entity: str
    source: str
    policy: Policy
    id: str | None
    time_us: int
    timed: bool
    """Whether the producer gave the time."""
    mass: dict
    """Empty for a withdrawal."""

    def resends(self, earlier):
        if self.id is not None:
            return self.id == earlier.id
        return self.timed and (self.time_us, self.mass) == (earlier.time_us, earlier.mass)


def microseconds(seconds):
    return exact(seconds) * 1_000_000


def policy_of(source, frame):
    tables = frame.get("sources", {})
    matches = [table for glob, table in tables.items() if fnmatchcase(source, glob)]
    table = tables.get(source, matches[0] if matches else {})
    return Policy(
        reliability=exact(table.get("reliability", 1)),
        half_life_us=microseconds(table.get("half_life", "never")),
        ttl_us=microseconds(table.get("ttl", frame["ttl"])),
        keep=table.get("keep", 1),
    )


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


def read_set(text, names):
    known = {name.casefold(): [name] for name in names} | {"*": names}
    words = [word.strip().casefold() for word in text.split("|")]
    require(all(word in known for word in words))
    return frozenset(name for word in words for name in known[word])


def read_mass(given, names):
    require(isinstance(given, dict))
    if not given:
        return {}
    mass, whole = Counter(), frozenset(names)
    for text, share in given.items():
        require(type(share) in (int, Decimal) and share >= 0)
        mass[read_set(text, names)] += Decimal(share)
    total = sum(mass.values())
    require(total <= Decimal("1.02") and (total >= Decimal("0.98") or not mass[whole]))
    if not mass[whole] and 1 - total >= TOLERANCE:
        mass[whole], total = 1 - total, 1
    return {focal: share / total for focal, share in mass.items() if share}


def read(data, arrival_us, frames):
    """Raises `Rejected`. Sensor models are out of scope, so the only `value` known is null."""
    try:
        # An ignored field may hold any bytes, but half of a surrogate pair is not JSON.
        report = json.loads(data.decode(errors="surrogateescape"), parse_float=read_number)
        json.dumps(report, ensure_ascii=False, default=str).encode(errors="surrogateescape")
        require(isinstance(report, dict))
        timed = report.get("time") is not None
        time_us = read_time_us(report["time"]) if timed else arrival_us
        entity, source = read_name(report.get("entity")), read_name(report.get("source"))
        report_id = None if report.get("id") is None else read_name(report["id"])
    except (ValueError, RecursionError):
        raise Rejected from None

    name = report.get("frame")
    if name is None and len(frames) == 1:
        [name] = frames
    require(isinstance(name, str) and name in frames)
    frame = frames[name]
    policy = policy_of(source, frame)
    require(time_us - arrival_us <= microseconds(frame.get("max_skew", 60)))
    require(arrival_us - time_us < policy.ttl_us)

    given = report.get("mass")
    require(report.get("value") is None and (given is not None or "value" in report))
    mass = {} if given is None else read_mass(given, frame["hypotheses"])
    return Reading(name, entity, source, policy, report_id, time_us, timed, mass)

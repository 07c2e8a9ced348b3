"""The sentences for the reports that the compiled step refuses with a bare code."""

from datetime import UTC, datetime

from fusion.errors import InputError, show
from fusion.frame import bad_sum, check_mass
from fusion.kernels.records import BAD_MASS, EXPIRED, FUTURE, TOO_MANY
from fusion.report import Report, parse_time
from fusion.settings import FrameSettings
from fusion.state import MAX_STORED, MAX_STORED_SETS


def refusal(settings: FrameSettings, report: Report, outcome: int, arrival_us: int) -> InputError:
    """Why a report had that outcome."""
    try:
        if outcome == BAD_MASS and report.mass:
            if (least := min(report.mass.values())) < 0:
                check_mass(min(report.mass, key=report.mass.__getitem__), least)
            return bad_sum(sum(report.mass.values()))
        if outcome in (FUTURE, EXPIRED):
            return _wrong_clock(settings, report, (parse_time(report.time) - arrival_us) / 1e6)
    except InputError as error:
        return error.bare()
    if outcome == TOO_MANY:
        return InputError(
            f"entity: {show(report.entity)} is full, at {MAX_STORED:,} stored reports or "
            f"{MAX_STORED_SETS:,} focal sets; use fewer sources, a lower keep or a shorter ttl",
            "entity_full",
        )
    return damaged(report.entity)


def _wrong_clock(settings: FrameSettings, report: Report, ahead_seconds: float) -> InputError:
    when = datetime.fromtimestamp(parse_time(report.time) // 10**6, UTC)
    given = f"time: {show(report.time)} ({when:%Y-%m-%d %H:%M:%S} UTC)"
    if ahead_seconds > 0:
        return InputError(
            f"{given} is {ahead_seconds:,.3f} s after its arrival, past max_skew "
            f"({settings.max_skew:g} s); set the producer's clock, or leave time out",
            "future",
        )
    ttl = settings.policies[settings.policy_of(str(report.source))].ttl or settings.ttl
    return InputError(
        f"{given} is {-ahead_seconds:,.3f} s before its arrival, past its ttl ({ttl:g} s); set the "
        "producer's clock, leave time out, or use `dsfusion replay` for old reports",
        "expired",
    )


def damaged(entity: str | int) -> InputError:
    return InputError(
        f"entity: the stored state of {show(entity)} cannot be read; "
        "remove it with `dsfusion forget`",
        "damaged_state",
    )

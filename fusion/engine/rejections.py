"""The errors for the reports that the compiled step rejects, for which it gives only a code."""

from fusion.engine.intake import check_clock
from fusion.engine.state import is_set_aside
from fusion.errors import InputError, show
from fusion.frame import bad_sum, check_mass
from fusion.limits import BAD_MASS, ENTITY_FULL, EXPIRED, FUTURE, MAX_STORED, MAX_STORED_SETS
from fusion.report import Report
from fusion.settings import FrameSettings


def rejection(
    settings: FrameSettings, report: Report, source: object, outcome: int, arrival_us: int
) -> InputError:
    """Why what a source says in a report had that outcome."""
    try:
        if outcome == BAD_MASS and report.mass:
            if (least := min(report.mass.values())) < 0:
                check_mass(min(report.mass, key=report.mass.__getitem__), least)
            return bad_sum(sum(report.mass.values()))
        if outcome in (FUTURE, EXPIRED):
            check_clock(settings, report, source, arrival_us)
    except InputError as error:
        return error.bare()
    if outcome == ENTITY_FULL:
        return InputError(
            f"entity: {show(report.entity)} is full, at {MAX_STORED:,} stored reports or "
            f"{MAX_STORED_SETS:,} focal sets; use fewer sources, a lower keep or a shorter ttl",
            "entity_full",
        )
    return damaged(report.entity)


def unreadable(entity: str | int, state: bytes) -> InputError:
    """Why the kernels did not open a state."""
    if not is_set_aside(state):
        return damaged(entity)
    return InputError(
        f"the entity {show(entity)} is set aside, because it crashed the engine; report the fault "
        "with the worker's log, and once it is fixed run `dsfusion resume` on the entity and then "
        "`dsfusion rejected --redrive`; or discard its reports with `dsfusion forget`",
        "poison",
    )


def damaged(entity: str | int) -> InputError:
    return InputError(
        f"the stored state of the entity {show(entity)} is damaged and cannot be read; "
        "run `dsfusion forget` on it, which discards its earlier reports, and then "
        "`dsfusion rejected --redrive` for those that came since",
        "damaged_state",
    )

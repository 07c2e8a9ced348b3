"""The notices of the kernels as health events, each with a sentence that says what was seen."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from fusion.errors import show
from fusion.kernels.step.entity import HAS_VALUE, IS_STATE
from fusion.kernels.step.health.notices import Notice, Notices
from fusion.kernels.step.health.trend import BAND
from fusion.limits import FAULT_STATES, NONE, Ending, Symptom
from fusion.result import HealthEvent
from fusion.settings import FrameSettings

_RECOVERIES = {
    "stuck": "has a new reading",
    "noisy": "reads steadily again",
    "out_of_range": "reads within its range again",
    "silent": "is reporting again",
    "dissenting": "agrees with the other sources again",
}
_ENDINGS = {
    Ending.EXPIRED: "was still {state} when the entity expired",
    Ending.GONE: "has sent nothing for 30 d, and is not expected any more",
    Ending.LAPSED: "has met no new entities to be judged on, so each entity judges it alone",
    Ending.UNWATCHED: "is not held to be {state} under the new config",
}
_UNIT_SECONDS = {"d": 86400, "h": 3600, "min": 60}


class Taken(NamedTuple):
    """Notices that were copied out of the kernels' memory."""

    rows: Any
    names: bytes


def take_notices(notices: Notices) -> Taken:
    """Empty the kernels' list."""
    names = notices.names[: notices.names_used].tobytes()
    taken = Taken(notices.rows[: notices.count].copy(), names)
    notices.count = notices.names_used = 0
    return taken


def health_events(
    frame: str,
    settings: FrameSettings,
    taken: Sequence[Taken],
    entities: Sequence[str],
    name_of: Callable[[int], str],
) -> tuple[list[HealthEvent], list[int]]:
    """The events, and the position of each. `entities` and `name_of` give the names of slots."""
    events, positions = [], []
    for rows, names in taken:
        for index in range(len(rows)):
            notice = Notice(rows[index : index + 1])
            lines = names[notice.names_at :][: notice.names_size].split(b"\n")[:-1]
            given = [msgspec.json.decode(b'"%b"' % line, type=str) for line in lines]
            source, *witnesses = given or [name_of(notice.source)]
            state = FAULT_STATES[notice.fault]
            if notice.ending == Ending.NOT_YET:
                detail = _describe(settings, notice, source, witnesses)
            else:
                ending = _ENDINGS.get(Ending(notice.ending), _RECOVERIES[state])
                detail = ending.format(state=state.replace("_", " "))
                state = "ok"
            entity = None if notice.entity == NONE else entities[notice.entity]
            about = {"frame": frame, "source": source, "detail": detail}
            events.append(
                HealthEvent(entity=entity, time=notice.time_us / 1e6, state=state, **about)
            )
            positions.append(notice.event)
    return events, positions


def _describe(settings: FrameSettings, notice: Notice, source: str, witnesses: list[str]) -> str:
    own = settings.policies[settings.policy_of(source)]
    is_across = notice.entity == NONE
    healthy = own.healthy_across if is_across else own.healthy
    deviation = healthy.deviation if healthy else None
    reading = _reading(settings, notice, source)
    has_read = f"has read {reading}" if reading else "has sent the same evidence"
    others = _listed(witnesses) if len(witnesses) > 1 else "the other sources"
    long, count = _duration(notice.seconds), f"{notice.amount:,.0f}"
    readings = f"{count} entities" if is_across else f"{count} readings"
    match notice.fault, is_across:
        case Symptom.UNCHANGED, _:
            return f"{has_read} for {long} (stuck_after is {_duration(own.stuck_after)})"
        case Symptom.UNMOVED, False:
            opposed = f"changed and opposed it {count} times or more"
            return f"{has_read} for {long}, while {others} {opposed}"
        case Symptom.UNMOVED, True:
            return (
                f"{has_read} for {notice.limit:,.0f} entities in a row, "
                f"and the other sources contradicted it on {count} of them"
            )
        case Symptom.REPEATING, _:
            span = "" if is_across else f" ({long})"
            return f"{has_read} for {readings} in a row{span}, far longer than when it was healthy"
        case Symptom.STEADY, _:
            return (
                f"has stayed within {BAND * (deviation or 0):.3g} of about {reading} for "
                f"{readings} in a row, far longer than when it was healthy"
            )
        case Symptom.ERRATIC, _ if deviation:
            return (
                f"jumps up and down by more than {notice.limit * deviation:.3g} from one reading "
                "to the next, on average, which it never did when it was healthy"
            )
        case Symptom.ERRATIC, _:
            return f"flickers between states in {notice.amount:.0%} of its readings"
        case Symptom.OUTSIDE, _:
            least, most = settings.range_of(own)
            return f"keeps reading outside its range of {least:g} to {most:g}, last {reading}"
        case Symptom.GAP, _:
            went_on = "new entities kept coming" if is_across else "the other sources went on"
            usual = (
                f"; its longest gap before was {_duration(notice.limit)}" if notice.limit else ""
            )
            return f"has sent nothing for {long}, while {went_on}{usual}"
        case Symptom.OFFLINE, _:
            return f"has been offline for {long}, while the other sources went on"
        case Symptom.OUTVOTED, False:
            verdict = ""
            if notice.verdict != NONE:
                verdict = f", which say {show(settings.hypotheses[notice.verdict])}"
            now = f", and reads {reading}" if reading else ""
            return f"has for many hours contradicted {others}{verdict}{now}"
        case Symptom.OUTVOTED, True:
            return (
                f"contradicts the other sources on many of its last {notice.limit:.0f} entities, "
                f"with a mean conflict of {notice.amount:.2f}"
            )
        case _:
            side = "higher" if notice.amount > 0 else "lower"
            return (
                f"reads about {abs(notice.amount):.3g} {side} than the other sources imply, "
                f"last {reading}"
            )


def _reading(settings: FrameSettings, notice: Notice, source: str) -> str:
    """The raw reading, if it is a number or a state."""
    model = settings.model_of(source)
    if model is None or not notice.value_flags & HAS_VALUE:
        return ""
    if notice.value_flags & IS_STATE:
        name = model.state_with(notice.value)
        return "" if name is None else show(name)
    return f"{notice.value:.10g}" if model.reads_numbers else ""


def _listed(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}"


def _duration(seconds: float) -> str:
    for unit, unit_seconds in _UNIT_SECONDS.items():
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.0f} {unit}"
    return f"{seconds:.3g} s"

"""What is known about an entity at one time, and why."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Annotated, Any, NamedTuple, get_type_hints

import msgspec

from fusion.limits import RULES_USED, STATUSES, Format, HealthState, LeftOut, Status


class Written(NamedTuple):
    """Marks a field of a result with how it gets from the kernels to users."""

    format: Format
    choices: Sequence[str] | None = None
    """The names that a CHOICE is one of, if not the hypotheses."""
    when: Callable[[Any], bool] = lambda settings: True
    """Whether results have the field under some `FrameSettings`."""


class Assessment(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """What is concluded from some inputs: the fields that `Result` and `Verdict` share."""

    decision: Annotated[str | None, Written(Format.CHOICE)]
    """A hypothesis, or None when none leads clearly."""
    status: Annotated[Status, Written(Format.CHOICE, STATUSES)]
    """How far the inputs conflict; `unknown` when there are none."""
    rule: Annotated[str, Written(Format.CHOICE, RULES_USED)]
    """The rule that was really used, or `abstain`."""
    conflict: Annotated[float, Written(Format.SHARE)]
    """K: the mass that the inputs' conjunction puts on the empty set."""
    disagreement: Annotated[float, Written(Format.SHARE)]
    """The share of the evidence that opposes the winner."""
    suspect: Annotated[str | None, Written(Format.SOURCE)]
    """Unless the status is `ok`: the source most opposed to the result. None on a tie."""
    sources: Annotated[int, Written(Format.COUNT)]
    """How many gave an input."""
    belief: Annotated[dict[str, float], Written(Format.PER_HYPOTHESIS)]
    """For each hypothesis, a lower bound on its probability."""
    plausibility: Annotated[dict[str, float], Written(Format.PER_HYPOTHESIS)]
    """For each hypothesis, an upper bound on its probability."""
    probability: Annotated[dict[str, float], Written(Format.PER_HYPOTHESIS)]
    """For each hypothesis, its probability: pignistic, unless `decision.probability` differs."""
    mass: Annotated[
        dict[str, float] | None,
        Written(Format.FUSED_MASSES, when=lambda settings: settings.publish_mass),
    ] = None
    """The fused mass function, under `publish_mass`."""
    candidates: Annotated[
        list[str] | None,
        Written(
            Format.HYPOTHESES,
            when=lambda settings: settings.decision.criterion == "interval_dominance",
        ),
    ] = None
    """The hypotheses not ruled out, under the criterion `interval_dominance`."""
    approximate: Annotated[bool, Written(Format.FLAG)] = False
    """Whether exact work would have passed its bound, so that small focal sets were merged."""


class Result(Assessment, frozen=True):
    """One fused result, field for field as it is published."""

    # msgspec puts these before the inherited fields, since those are keyword-only.
    frame: Annotated[str, Written(Format.FRAME)]
    """The question that it answers."""
    entity: Annotated[str, Written(Format.JSON)]
    """What it is about."""
    time: Annotated[float, Written(Format.TIME)]
    """Unix seconds: the arrival of the report that caused it, or when its timer fell due."""
    cause: Annotated[str | int | None, Written(Format.JSON)]
    """The evidence entry's id, or the line in a replay; None when time alone caused it."""


def written_fields(struct: type[Assessment], settings: Any) -> dict[str, Written]:
    """The fields that a result has under some `FrameSettings`, in order."""
    return {name: written for name, written in _marks(struct).items() if written.when(settings)}


@cache
def _marks(struct: type[Assessment]) -> dict[str, Written]:
    hints = get_type_hints(struct, include_extras=True)
    marks = {}
    for name in struct.__struct_fields__:
        match getattr(hints[name], "__metadata__", ()):
            case [Written() as written]:
                marks[name] = written
            case _:
                raise TypeError(f"{struct.__name__}.{name}: annotate it with how it is `Written`")
    return marks


class Part(msgspec.Struct, frozen=True, kw_only=True):
    """One stored report, and what it does to the result."""

    source: str
    time: float
    """The report's own, in Unix seconds."""
    age_seconds: float
    value: Any = None
    """The raw reading: a number, a state, or a label with its confidence. Else None."""
    mass: dict[str, float]
    """As reported; empty for a withdrawal."""
    reliability: float
    """The configured reliability, after decay."""
    left_out: LeftOut | None
    """Why it gives no input, or None if it gives one."""
    dissent: float | None = None
    """Its source's conflict with the fusion of the healthy others; None if either takes no side."""
    effect: dict[str, float]
    """Each hypothesis's probability with this source, less that without it."""
    decision_without: str | None
    """What the other sources would decide afresh, with no earlier decision to hold."""
    approximate: bool = False
    """Among thousands of sources: `effect` and `decision_without` are those of a similar one."""


class Explanation(msgspec.Struct, frozen=True, kw_only=True):
    """A result, with each stored report's part in it."""

    result: Result
    parts: list[Part]
    """The most dissenting first."""
    health: list["HealthEvent"] = []
    """What is wrong now with the entity's sources, even those that have no stored report."""


class HealthEvent(msgspec.Struct, frozen=True, kw_only=True):
    """The start of a source's trouble, or with the state `ok` its end."""

    frame: str
    entity: str | None
    """None when the verdict is on a source across many entities."""
    source: str
    time: float
    """Unix seconds."""
    state: HealthState
    detail: str
    """What was seen, as the rest of a sentence that starts with the source's name."""


class SourceHealth(msgspec.Struct, frozen=True, kw_only=True):
    """What a frame has seen of one source."""

    frame: str
    source: str
    reports: int
    last_report: float
    """Unix seconds."""
    dissent: float
    """Its recent mean conflict with the fusion of the healthy other sources, from 0 to 1."""
    trust: float
    """Under `learn`, how often it is believed to be right; else its configured reliability."""
    state: HealthState = "ok"
    """Its state across entities, or else the commonest in `unhealthy`."""
    unhealthy: dict[HealthState, int] = {}
    """For how many entities it is in each state but `ok`."""

"""From evidence to a decision, by the kernels and settings that the service uses."""

import threading
from collections.abc import Iterable, Mapping
from typing import Any, assert_never

from pydantic import ValidationError

from fusion.belief.calculator import PackedOutput
from fusion.belief.combination import gather
from fusion.belief.judging import configure_judge
from fusion.belief.mass import Mass
from fusion.errors import InputError, TooComplexError, show
from fusion.frame import Frame
from fusion.kernels.library import run_judge
from fusion.kernels.verdict.records import Findings, Judge
from fusion.limits import MAX_FUSED_SETS, NONE, Format
from fusion.result import Assessment, Written, written_fields
from fusion.settings import FrameSettings


class Verdict(Assessment, frozen=True, kw_only=True):
    """What the service would publish for some inputs, with no rounding."""

    suspect: str | int | None  # type: ignore[assignment]
    """A source's name or, if the inputs were a list, its index."""
    mass: Mass  # type: ignore[assignment]
    """The fused mass function."""


class _ThreadJudge(threading.local):
    """Each thread's own judge, which every call configures anew."""

    def __init__(self) -> None:
        self.judge = Judge()
        self.output = PackedOutput()


_thread = _ThreadJudge()


def judge(
    masses: Mapping[str, Mass] | Iterable[Mass],
    rule: str = "dempster",
    *,
    conflict: Mapping[str, Any] | None = None,
    decision: Mapping[str, Any] | None = None,
    previous: str | None = None,
) -> Verdict:
    """Fuse and decide as the service does. `conflict` and `decision` are a config's tables.

    `previous` is the decision in force, for hysteresis.
    """
    named: dict[Any, Mass] = dict(masses if isinstance(masses, Mapping) else enumerate(masses))
    frame, _ = gather(named.values())
    settings = _settings(frame, rule=rule, conflict=conflict or {}, decision=decision or {})
    sources = [source for source, mass in named.items() if set(mass.by_bits()) != {frame.whole}]
    packed = b"".join(named[source]._packed for source in sources)
    record, output = _thread.judge, _thread.output
    record.previous = NONE
    if previous is not None:
        (record.previous,) = frame.by_index({previous: True}, "previous")
    judge_inputs = configure_judge(record, settings)
    fused = output.take(run_judge(record.box, judge_inputs, packed, output.address))
    fields = {
        name: _read(record.findings, name, written, frame, sources)
        for name, written in written_fields(Assessment, settings).items()
    }
    return Verdict(**fields, mass=Mass._from_packed(frame, fused))


def _read(findings: Findings, name: str, written: Written, frame: Frame, sources: list[Any]) -> Any:
    """One of the findings as a verdict has it."""
    value = getattr(findings, name)
    match written.format:
        case Format.CHOICE:
            return None if value == NONE else (written.choices or frame.hypotheses)[value]
        case Format.SOURCE:
            return None if value == NONE else sources[value]
        case Format.PER_HYPOTHESIS:
            return dict(zip(frame, value.tolist(), strict=False))
        case Format.HYPOTHESES:
            return list(frame.members(value))
        case Format.SHARE | Format.COUNT | Format.FLAG:
            return value
        case Format.TIME:
            return value / 1e6
        case Format.FRAME | Format.JSON | Format.FUSED_MASSES:
            raise TypeError(f"{name}: the findings cannot hold {written.format.name}")
        case _:
            assert_never(written.format)


def decide(mass: Mass, *, previous: str | None = None, **settings: Any) -> str | None:
    """The hypothesis to act on, or None if it is too close to call or nothing is known.

    The settings are those of a config's `decision` table, such as `margin` or `prior`.
    """
    return _judge_one(mass, settings, previous).decision


def candidates(mass: Mass) -> list[str]:
    """Interval dominance: the hypotheses whose plausibility no other's belief exceeds."""
    return _judge_one(mass, {"criterion": "interval_dominance"}).candidates or []


def _judge_one(mass: Mass, decision: Mapping[str, Any], previous: str | None = None) -> Verdict:
    verdict = judge([mass.normalize()], decision=decision, previous=previous)
    if verdict.approximate:
        raise TooComplexError(
            f"a decision reads at most {MAX_FUSED_SETS:,} focal sets; use pignistic(), or coarsen"
        )
    return verdict


def _settings(frame: Frame, **tables: Any) -> FrameSettings:
    try:
        return FrameSettings.model_validate({"hypotheses": list(frame), "ttl": "never", **tables})
    except ValidationError as error:
        fault = error.errors()[0]
        cause = fault.get("ctx", {}).get("error") or f"{show(fault['input'])}: {fault['msg']}"
        raise InputError(f"{'.'.join(map(str, fault['loc']))}: {cause}".lstrip(": ")) from None

"""Combining mass functions. docs/reference/rules.md says how to choose a rule."""

from collections.abc import Iterable

from fusion.belief.calculator import calculator, rule_address
from fusion.belief.mass import Mass, check_same_frame
from fusion.errors import InputError
from fusion.frame import Frame
from fusion.kernels.rules import catalog

RULES = tuple(catalog.RULES)
"""The names of the rules that `combine` takes."""

_TAKE_THE_EMPTY_SET = frozenset(["dempster", "discounted", "conjunctive", "disjunctive", "yager"])


def combine(masses: Iterable[Mass], rule: str = "dempster") -> Mass:
    """Combine mass functions all at once, so that their order does not matter.

    Raises TotalConflictError where the rule is undefined, and TooComplexError rather than give an
    answer that is not exact.
    """
    frame, packed = gather(masses)
    needs_normal = rule not in _TAKE_THE_EMPTY_SET
    fused = calculator().run(rule_address(rule), len(frame), packed, needs_normal)
    return Mass._from_packed(frame, fused)


def gather(masses: Iterable[Mass]) -> tuple[Frame, bytes]:
    """The one frame of some mass functions, and all of them packed."""
    listed = list(masses) if isinstance(masses, Iterable) else []
    if not listed:
        raise InputError("masses: give a list of at least one mass function")
    for mass in listed:
        if not isinstance(mass, Mass):
            raise InputError(f"masses: one is a {type(mass).__name__}; make it with frame.mass()")
        if mass._frame is not listed[0]._frame:
            check_same_frame(listed[0]._frame, mass._frame)
    return listed[0]._frame, b"".join([mass._packed for mass in listed])

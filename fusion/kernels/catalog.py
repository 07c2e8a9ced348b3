"""The rules by name. Each is `rule(work) -> outcome`, compiled when it is first asked for."""

from collections.abc import Callable

from fusion.kernels.conjunction import conjoin
from fusion.kernels.conjunctive import conjunctive, discounted, yager
from fusion.kernels.jit import Record, address
from fusion.kernels.workspace import WORKSPACE

RULES: dict[str, Callable[[Record], int]] = {
    "dempster": conjoin,
    "discounted": discounted,
    "conjunctive": conjunctive,
    "yager": yager,
}

STAND_INS: dict[str, tuple[str, ...]] = {}
"""What the service tries, in order, when a rule is too complex. The last never is."""


def rule_address(name: str) -> int:
    return address(RULES[name], WORKSPACE)

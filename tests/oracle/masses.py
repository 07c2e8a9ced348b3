"""Masses as a report or a config writes them: docs/reference/reports.md, "A report"."""

from collections import Counter
from decimal import Decimal

from tests.oracle.verdict import TOLERANCE


class Rejected(Exception):
    """The entry belongs in the rejected stream."""


def require(condition):
    if not condition:
        raise Rejected


def read_set(text, names):
    known = {name.casefold(): [name] for name in names} | {"*": names}
    words = [word.strip().casefold() for word in text.split("|")]
    require(all(word in known for word in words))
    return frozenset(name for word in words for name in known[word])


def complete(pairs, names):
    """The mass function of (set, share) pairs, whose shares need not sum to exactly 1."""
    mass, whole = Counter(), frozenset(names)
    for focal, share in pairs:
        require(type(share) in (int, Decimal) and share >= 0)
        mass[focal] += Decimal(share)
    total = sum(mass.values(), Decimal(0))
    require(total <= Decimal("1.02") and (total >= Decimal("0.98") or not mass[whole]))
    if not mass[whole] and 1 - total >= TOLERANCE:
        mass[whole] = 1 - total
        total = 1
    return {focal: share / total for focal, share in mass.items() if share}

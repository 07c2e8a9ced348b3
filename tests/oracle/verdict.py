"""From an entity's inputs to its result, straight from the definitions, in 60-digit decimals.

A mass function is a dict from frozenset to Decimal. Nothing here comes from the product.
"""

from collections import Counter
from decimal import MIN_EMIN, Decimal, localcontext
from functools import cache
from math import prod
from typing import NamedTuple

ZERO, ONE = Decimal(0), Decimal(1)
TOLERANCE = Decimal("1e-9")
"""Ties and thresholds are judged to within this."""


class Input(NamedTuple):
    """One discounted mass function to fuse. Reports that say nothing give no input."""

    source: str
    mass: dict
    group: str | None = None


def precisely():
    return localcontext(prec=60, Emin=MIN_EMIN)


@cache
def halved(times):
    """What is left after some half-lives. Powers are most of the oracle's time, and they repeat."""
    with precisely():
        return 2**-times


@cache
def exp(power):
    with precisely():
        return power.exp()


def exact(number):
    """A number as a config or a report writes it: 0.1 is one tenth, not the nearest float."""
    return Decimal("inf" if number == "never" else str(number))


def discount(mass, factor, whole):
    weakened = Counter({focal: share * factor for focal, share in mass.items()})
    weakened[whole] += 1 - factor
    return dict(+weakened)


def from_likelihoods(likelihoods):
    """The whole frame gets the smallest likelihood, and each hypothesis its excess over that."""
    least = min(likelihoods.values())
    mass = {frozenset([name]): each - least for name, each in likelihoods.items()}
    mass[frozenset(likelihoods)] = least
    return {focal: share / sum(mass.values()) for focal, share in mass.items() if share}


def average_groups(inputs):
    """The mass functions to combine: each group's average, and the inputs that have no group."""
    masses = [each.mass for each in inputs if each.group is None]
    for group in sorted({each.group for each in inputs} - {None}):
        members = [each.mass for each in inputs if each.group == group]
        total = sum(map(Counter, members), Counter())
        masses.append({focal: share / len(members) for focal, share in total.items()})
    return masses


def conjoin(masses, whole):
    joint = {whole: ONE}
    for mass in masses:
        before = joint
        joint = Counter()
        for left, left_share in before.items():
            for right, right_share in mass.items():
                joint[left & right] += left_share * right_share
    return joint


def dempster(masses, whole):
    """None under total conflict."""
    surviving = {focal: share for focal, share in conjoin(masses, whole).items() if focal}
    total = sum(surviving.values())
    return {focal: share / total for focal, share in surviving.items()} or None


RULES = {
    "dempster": dempster,
    "discounted": lambda masses, whole: dempster(
        [discount(mass, Decimal("0.9"), whole) for mass in masses], whole
    ),
    "abstain": lambda masses, whole: None,
}


def belief(mass, name):
    return mass.get(frozenset([name]), ZERO)


def plausibility(mass, name):
    return sum((share for focal, share in mass.items() if name in focal), ZERO)


def pignistic(mass, name):
    return sum((share / len(focal) for focal, share in mass.items() if name in focal), ZERO)


def contour(mass, names):
    """Each hypothesis's plausibility over the largest: c(i, h) in docs/reference/theory.md."""
    largest = max(plausibility(mass, name) for name in names)
    return {name: plausibility(mass, name) / largest for name in names}


def winners(contours, names, floor=ZERO):
    """The hypotheses that tie for the largest product; none under total conflict."""
    products = {name: prod(max(each[name], floor) for each in contours) for name in names}
    best = max(products.values())
    return [name for name in names if best and products[name] >= best * (1 - TOLERANCE)]


def disagreement(contours, winner):
    favourites = {name for each in contours for name in each if each[name] >= 1 - TOLERANCE}
    sides = [1 - min(each[name] for name in favourites | {winner}) for each in contours]
    opposed = sum(side * (1 - each[winner]) for side, each in zip(sides, contours, strict=True))
    return opposed / sum(sides) if any(sides) else ZERO


def leader(scores):
    """The key with the highest score, or None on a tie."""
    first, *others = sorted(scores, key=scores.get, reverse=True)
    return first if all(scores[first] - scores[other] > TOLERANCE for other in others) else None


def assess(masses, names, limits):
    """The status, and the two measures of conflict."""
    contours = [contour(mass, names) for mass in masses]
    best = winners(contours, names)
    measures = {
        "conflict": conjoin(masses, frozenset(names)).get(frozenset(), ZERO),
        "disagreement": min((disagreement(contours, name) for name in best), default=ONE),
    }
    measure = measures[limits.get("measure", "disagreement")] - TOLERANCE
    veto = (
        limits.get("veto", True)
        and len(best) == 1
        and winners(contours, names, Decimal("0.01")) != best
    )
    if not masses:
        return "unknown", measures
    if measure > exact(limits.get("limit", 0.5)) or veto or not best:
        return "conflict", measures
    return "contested" if measure > exact(limits.get("warn", 0.25)) else "ok", measures


CRITERIA = {"pignistic": (pignistic, pignistic), "interval_dominance": (belief, plausibility)}
"""A hypothesis leads another by its own first score less the other's second score."""


def with_prior(fused, names, settings):
    """The fused masses with the prior, and weighted so that probability follows plausibility."""
    if "prior" in settings:
        prior = from_likelihoods({name: exact(settings["prior"][name]) for name in names})
        fused = dempster([fused, prior], frozenset(names))
    if not follows_plausibility(settings):
        return fused
    total = sum(plausibility(fused, name) for name in names)
    return {focal: share * len(focal) / total for focal, share in fused.items()}


def follows_plausibility(settings):
    default = "plausibility" if {"prior", "miss_cost"} <= settings.keys() else "pignistic"
    return settings.get("probability", default) == "plausibility"


def decide(fused, names, settings, previous):
    """The decision, given the one that is in force."""
    own_score, rival_score = CRITERIA[settings.get("criterion", "pignistic")]
    if "miss_cost" in settings:
        costs = {name: exact(settings["miss_cost"].get(name, 1)) for name in names}

        def own_score(mass, decided):
            missed = (costs[name] * pignistic(mass, name) for name in names if name != decided)
            return -sum(missed) / min(costs.values())

        rival_score = own_score

    def leads(name, rival, by):
        return own_score(fused, name) - rival_score(fused, rival) > exact(by) + TOLERANCE

    def is_believed(name):
        return belief(fused, name) >= exact(settings.get("min_belief", 0)) - TOLERANCE

    hysteresis = settings.get("hysteresis", 0)
    if hysteresis and previous is not None:
        is_beaten = any(leads(name, previous, hysteresis) for name in names)
        if is_believed(previous) and not is_beaten:
            return previous
    margin = settings.get("margin", 0.05)
    for name in names:
        rivals = [rival for rival in names if rival != name]
        if is_believed(name) and all(leads(name, rival, margin) for rival in rivals):
            return name
    return None


def suspect(inputs, fused, names):
    """The source whose inputs most oppose the most probable hypothesis."""
    likeliest = leader({name: pignistic(fused, name) for name in names})
    if likeliest is None:
        return None
    blame = Counter()
    for each in inputs:
        blame[each.source] += 1 - contour(each.mass, names)[likeliest]
    return leader(blame)


def spell_set(focal, names):
    return "*" if len(focal) == len(names) else "|".join(name for name in names if name in focal)


def judge(inputs, frame, previous=None):
    """(The result's fields, the fused masses), under a frame's table of settings.

    `previous` is the decision in force. The oracle is exact, so it never gives `approximate`, and
    a result that has that field does not match.
    """
    names = frame["hypotheses"]
    whole = frozenset(names)
    limits, deciding = frame.get("conflict", {}), frame.get("decision", {})
    masses = average_groups(inputs)
    status, measures = assess(masses, names, limits)

    rule = frame.get("rule", "dempster")
    fallback = limits.get("fallback", "discounted" if rule == "dempster" else "none")
    if status == "conflict" and fallback != "none":
        rule = fallback
    fused = RULES[rule](masses, whole)
    if fused is None:
        rule = "abstain"
        fused = {whole: ONE}

    says_nothing = status == "unknown" or rule == "abstain"
    if not says_nothing:
        fused = with_prior(fused, names, deciding)
    fields = {
        "decision": None if says_nothing else decide(fused, names, deciding, previous),
        "status": status,
        "rule": rule,
        "conflict": float(measures["conflict"]),
        "disagreement": float(measures["disagreement"]),
        "suspect": None if status == "ok" else suspect(inputs, fused, names),
        "sources": len({each.source for each in inputs}),
        "belief": {name: float(belief(fused, name)) for name in names},
        "plausibility": {name: float(plausibility(fused, name)) for name in names},
        "probability": {name: float(pignistic(fused, name)) for name in names},
    }
    if says_nothing and "prior" in deciding and follows_plausibility(deciding):
        fields["probability"] = deciding["prior"]
    if frame.get("publish_mass"):
        fields["mass"] = {spell_set(focal, names): float(share) for focal, share in fused.items()}
    if deciding.get("criterion") == "interval_dominance":
        best = max(belief(fused, name) for name in names) - TOLERANCE
        fields["candidates"] = [name for name in names if plausibility(fused, name) >= best]
    return fields, fused

"""From an entity's inputs to its result, straight from the definitions, in 60-digit decimals.

A mass function is a dict from frozenset to Decimal. Nothing here comes from the product.
"""

from collections import Counter
from decimal import MIN_EMIN, Decimal, localcontext
from math import prod

ZERO, ONE, TOLERANCE = Decimal(0), Decimal(1), Decimal("1e-9")


def precisely():
    return localcontext(prec=60, Emin=MIN_EMIN)


def exact(number):
    """The decimal that a config or report spells."""
    return Decimal("inf" if number == "never" else str(number))


def discount(mass, factor, whole):
    weakened = Counter({focal: share * factor for focal, share in mass.items()})
    weakened[whole] += 1 - factor
    return dict(+weakened)


def conjoin(masses, whole):
    joint = {whole: ONE}
    for mass in masses:
        before, joint = joint, Counter()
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


def plausibility(mass, name):
    return sum((share for focal, share in mass.items() if name in focal), ZERO)


def pignistic(mass, name):
    return sum((share / len(focal) for focal, share in mass.items() if name in focal), ZERO)


def contour(mass, names):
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


def leader(scores, margin=ZERO):
    """The key with the highest score, if it leads by more than the margin."""
    first, *others = sorted(scores, key=scores.get, reverse=True)
    clear = all(scores[first] - scores[other] > margin + TOLERANCE for other in others)
    return first if clear else None


def judge(inputs, frame):
    """The result's fields for inputs, each (source, mass), under a frame's table of settings."""
    names, limits = frame["hypotheses"], frame.get("conflict", {})
    whole, rule = frozenset(names), frame.get("rule", "dempster")
    inputs = [(source, mass) for source, mass in inputs if set(mass) != {whole}]
    masses = [mass for _, mass in inputs]
    contours = [contour(mass, names) for mass in masses]

    best = winners(contours, names)
    measures = {
        "conflict": conjoin(masses, whole).get(frozenset(), ZERO),
        "disagreement": min((disagreement(contours, name) for name in best), default=ONE),
    }
    measure = measures[limits.get("measure", "disagreement")] - TOLERANCE
    veto = len(best) == 1 and winners(contours, names, Decimal("0.01")) != best
    if not inputs:
        status = "unknown"
    elif measure > exact(limits.get("limit", 0.5)) or veto or not best:
        status = "conflict"
    else:
        status = "contested" if measure > exact(limits.get("warn", 0.25)) else "ok"

    fallback = limits.get("fallback", "discounted" if rule == "dempster" else "none")
    if status == "conflict" and fallback != "none":
        rule = fallback
    fused = RULES[rule](masses, whole)
    if fused is None:
        rule, fused = "abstain", {whole: ONE}

    probability = {name: pignistic(fused, name) for name in names}
    likeliest, blame = leader(probability), Counter()
    if likeliest and status in ("contested", "conflict"):
        for (source, _), each in zip(inputs, contours, strict=True):
            blame[source] += 1 - each[likeliest]
    return {
        "decision": leader(probability, exact(frame.get("decision", {}).get("margin", 0.05))),
        "status": status,
        "rule": rule,
        "conflict": float(measures["conflict"]),
        "disagreement": float(measures["disagreement"]),
        "suspect": leader(blame) if blame else None,
        "sources": len({source for source, _ in inputs}),
        "belief": {name: float(fused.get(frozenset([name]), 0)) for name in names},
        "plausibility": {name: float(plausibility(fused, name)) for name in names},
        "probability": {name: float(share) for name, share in probability.items()},
    }

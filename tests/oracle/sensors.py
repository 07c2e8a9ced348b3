"""From a raw `value` to a mass function, as docs/reference/sensors.md describes it.

Each kind of model is a function of (value, the model's table, the hypotheses). It returns the
*reading*, which is the value without its spelling and is what `stuck_after` compares, and the
masses. It returns None for a withdrawal.
"""

import math
import re
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise

from tests.oracle.masses import Rejected, complete, read_set, require
from tests.oracle.verdict import discount, exact, from_likelihoods

WITHDRAWALS = {"", "null", "unavailable", "unknown", "nan"}
SYNONYMS = [["on", "true", "1", "yes"], ["off", "false", "0", "no"]]
LEAST_EXPONENT = -700
"""Far out, `exp` is cut off here, so that a very small share stays above 0."""


def spell(value):
    """The one spelling of a state or a label."""
    require(not isinstance(value, list | dict))
    text = "null" if value is None else str(value).strip().casefold()
    return re.sub(r"^(-?\d+)\.0*$", r"\1", text)


def find(value, declared):
    """The declared state or label that a value means, or None for a withdrawal."""
    by_spelling = {spell(name): name for name in declared}
    text = spell(value)
    synonyms = [word for words in SYNONYMS if text in words for word in words]
    for word in [text, *synonyms]:
        if word in by_spelling:
            return by_spelling[word]
    require(text in WITHDRAWALS)
    return None


def as_number(value):
    require(type(value) in (int, Decimal, str))
    try:
        number = float(value)
    except (ValueError, OverflowError):
        raise Rejected from None
    require(math.isfinite(number))
    return exact(number)


def as_share(value):
    require(0 <= (share := as_number(value)) <= 1)
    return share


def configured_mass(given, names):
    """Masses in a config: a table, or just a set, which gets 0.8."""
    if given == "*":
        given = {}
    elif isinstance(given, str):
        given = {given: 0.8}
    return complete([(read_set(key, names), exact(given[key])) for key in given], names)


def by_hypothesis(table, names):
    """A key that is a set serves for each of its members."""
    return {name: entry for key, entry in table.items() for name in read_set(key, names)}


def exp(exponent):
    exponent = max(exponent, Fraction(LEAST_EXPONENT))
    return (Decimal(exponent.numerator) / exponent.denominator).exp()


def states(value, model, names):
    if (state := find(value, model["states"])) is None:
        return None
    return state, configured_mass(model["states"][state], names)


def confusion(value, model, names):
    rows = by_hypothesis(model["matrix"], names)
    if (state := find(value, {state for row in rows.values() for state in row})) is None:
        return None
    likelihoods = {
        name: exact(row.get(state, 0)) / sum(map(exact, row.values())) for name, row in rows.items()
    }
    return state, from_likelihoods(likelihoods)


def bins(value, model, names):
    if spell(value) in WITHDRAWALS:
        return None
    number = as_number(value)
    index = sum(number >= exact(edge) for edge in model["edges"])
    return number, configured_mass(model["masses"][index], names)


def sigmoid(value, model, names):
    if spell(value) in WITHDRAWALS:
        return None
    number, whole = as_number(value), frozenset(names)
    sides = {side: read_set(model[side], names) for side in ("above", "below") if side in model}
    above = sides.get("above") or whole - sides["below"]
    below = sides.get("below") or whole - sides["above"]
    distance = Fraction((number - exact(model["threshold"])) / exact(model["scale"]))
    # The odds of `above` to `below` are exp(distance) to 1.
    odds = {above: exp(min(distance, Fraction(0))), below: exp(min(-distance, Fraction(0)))}
    return number, {side: share / sum(odds.values()) for side, share in odds.items()}


def gaussian(value, model, names):
    if spell(value) in WITHDRAWALS:
        return None
    number, given = as_number(value), model["deviation"]
    means = by_hypothesis(model["mean"], names)
    deviations = by_hypothesis(given if isinstance(given, dict) else {"*": given}, names)
    logarithms = {}
    for name in names:
        deviation = exact(deviations[name])
        distance = (Fraction(number) - Fraction(exact(means[name]))) / Fraction(deviation)
        logarithms[name] = -(distance**2) / 2 - Fraction(deviation.ln())
    largest = max(logarithms.values())
    return number, from_likelihoods({name: exp(logarithms[name] - largest) for name in names})


def from_scores(scores):
    best = max(scores.values())
    return from_likelihoods(
        {name: max(score - best, exact(-50)).exp() for name, score in scores.items()}
    )


def score_at(knots, scores, number):
    points = list(zip(map(exact, knots), map(exact, scores), strict=True))
    for (low, below), (high, above) in pairwise(points):
        if low <= number < high:
            return below + (above - below) * (number - low) / (high - low)
    return points[0 if number < points[0][0] else -1][1]


def from_features(features, model, names):
    """The mass function of a `scores` model."""
    total = dict.fromkeys(names, Decimal(0))
    for feature in features.keys() & model.keys():
        for name, scores in by_hypothesis(model[feature]["scores"], names).items():
            total[name] += score_at(model[feature]["at"], scores, features[feature])
    return from_scores(total)


def scores(value, model, names):
    """With a window, the stream finds the mass again, from the source's earlier readings too."""
    if "states" in model:
        state = find(value, model["states"])
        number = None if state is None else Decimal(model["states"].index(state))
    else:
        number = None if spell(value) in WITHDRAWALS else as_number(value)
    return None if number is None else (number, from_features({"reading": number}, model, names))


def label(value, model, names):
    labels = {name: name for name in names} | model.get("labels", {})
    confidence = None
    if isinstance(value, dict):
        require("label" in value)
        confidence = value.get("confidence", value.get("score"))
        value = value["label"]
    elif isinstance(value, list):
        require(len(value) == 2)
        value, confidence = value
    elif parts := re.fullmatch(r"(.*?)[\s,;:]+([+-]?[\d.]+(?:e[+-]?\d+)?)\s*(%?)", spell(value)):
        value, digits, percent = parts.groups()
        confidence = as_number(digits) / (100 if percent else 1)
    if (name := find(value, labels)) is None:
        return None
    share = exact(model.get("confidence", 0.8)) if confidence is None else as_share(confidence)
    focal = read_set(labels[name], names)
    return Counter([(focal, share)]), discount({focal: Decimal(1)}, share, frozenset(names))


def probabilities(value, model, names):
    if not isinstance(value, list | dict):
        if spell(value) in WITHDRAWALS:
            return None
        value = re.findall(r"[^\s,;]+", spell(value).strip("[]"))
    if isinstance(value, list):
        require(len(value) == len(names))
        value = dict(zip(names, value, strict=True))
    if not value:
        return None
    pairs = [(read_set(key, names), as_share(share)) for key, share in value.items()]
    return Counter(pairs), complete(pairs, names)


KINDS = {
    kind.__name__: kind
    for kind in (states, bins, confusion, sigmoid, gaussian, scores, label, probabilities)
}


def plausible(model):
    """The range of a source that is given none, or None."""
    if not isinstance(model, dict) or model["kind"] != "gaussian":
        return None
    means, given = model["mean"], model["deviation"]
    margin = 3 * (max(means.values()) - min(means.values()))
    reach = {key: 10 * (given[key] if isinstance(given, dict) else given) + margin for key in means}
    return min(means[key] - reach[key] for key in means), max(
        means[key] + reach[key] for key in means
    )


def says_offline(value):
    """Of a value that withdraws."""
    return "unavailable" in str(value).casefold()


def sense(value, model, names):
    """(reading, mass function). A withdrawal is (None, {}). Raises `Rejected`."""
    if model is None:
        require(value is None or spell(value) == "unavailable")
        return None, {}
    if isinstance(model, str):
        model = {"kind": model}
    if (sensed := KINDS[model["kind"]](value, model, names)) is None:
        return None, {}
    (reading, mass), whole = sensed, frozenset(names)
    committed = sum(share for focal, share in mass.items() if focal != whole)
    certainty = exact(model.get("certainty", 1 if model["kind"] == "scores" else 0.99))
    if committed > certainty:
        mass = discount(mass, certainty / committed, whole)
    return reading, mass

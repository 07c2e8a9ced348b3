"""What one shard learns of a frame's sources: docs/fitting.md, "Without labels".

Each reading that is applied, a withdrawal too, goes to `Reputation.add_report`. Then `learn` runs
once, before the entity is evaluated. The masses that it gives are used until the entity's next
report, so timers see no later learning.
"""

from collections import Counter
from decimal import Decimal
from math import prod
from typing import NamedTuple

from tests.oracle.verdict import (
    ONE,
    TOLERANCE,
    ZERO,
    discount,
    exact,
    from_likelihoods,
    pignistic,
    plausibility,
)

HALF = Decimal("0.5")


class Reputation:
    """What one source says when each hypothesis is true, and how strongly it usually says it."""

    def __init__(self, names):
        self.names, self.whole = names, frozenset(names)
        self.counts = {truth: dict.fromkeys(names, ZERO) for truth in names}
        self.reports = self.claims = 0
        self.usual_strength = ZERO
        self.peer_skill = ONE

    def strength(self, mass):
        """The mass that a report commits."""
        return sum(share for focal, share in mass.items() if focal != self.whole)

    def claim(self, mass):
        """What a report says: the pignistic probabilities of the mass that it commits."""
        committed = {focal: share for focal, share in mass.items() if focal != self.whole}
        return {name: pignistic(committed, name) / self.strength(mass) for name in self.names}

    def add_report(self, mass):
        self.reports += 1
        if strength := self.strength(mass):
            self.claims += 1
            self.usual_strength += (strength - self.usual_strength) / min(self.claims, 100)

    def seen(self, *truths):
        return sum(sum(self.counts[truth].values()) for truth in truths or self.names)

    def accuracy(self, prior_counts=25):
        assumed = prior_counts * len(self.names)
        right = sum(self.counts[name][name] for name in self.names)
        return (right + Decimal("0.7") * assumed) / (self.seen() + assumed)

    def says_only(self, mass):
        said = {name: sum(row[name] for row in self.counts.values()) for name in self.names}
        claim, seen = self.claim(mass), self.seen()
        return sum(abs(said[name] - seen * claim[name]) for name in self.names) / 2 <= seen / 50

    def is_selective(self, mass, prior):
        def odds(counts):
            right = sum(counts[name] * share for name, share in self.claim(mass).items())
            return right / (sum(counts.values()) - right)

        return odds({name: self.seen(name) + HALF for name in self.names}) > 2 * odds(prior)

    def chance(self, said, truth, sources):
        """How likely the source is to say one hypothesis when another, or the same, is true."""
        usual = self.accuracy() if said == truth else (1 - self.accuracy()) / (len(self.names) - 1)
        assumed = 6 + Decimal("0.08") * self.seen() / sources
        return (self.counts[truth][said] + assumed * usual) / (self.seen(truth) + assumed)

    def interpret(self, mass, sources):
        claim = self.claim(mass)
        likelihoods = {
            truth: sum(claim[said] * self.chance(said, truth, sources) for said in self.names)
            for truth in self.names
        }
        best = max(likelihoods.values())
        # A report that is weaker than its source's usual ones counts for that much less.
        weight = min(ONE, self.strength(mass) / self.usual_strength)
        return {truth: 1 - weight * (1 - likelihoods[truth] / best) for truth in self.names}

    def count(self, mass, factor, truths, sources, repeats):
        weight = factor * min(repeats or sources - 1, sources) / sources
        early = Decimal(3) / (self.reports + 10) / sources
        kept = 1 - weight / (500 * len(self.names)) - early
        weight *= Decimal("0.15") if repeats else 1
        for truth, row in self.counts.items():
            for said, share in self.claim(mass).items():
                row[said] = row[said] * kept + weight * truths[truth] * share


class Witness(NamedTuple):
    """One input. A total under keep = "all" has no reputation."""

    source: str
    mass: dict
    factor: Decimal
    group: str | None
    reputation: Reputation | None


def learn(witnesses, frame, repeats):
    """Count the witnesses, and return the masses to fuse in place of each one's own.

    `repeats` is how many of the new readings are from sources that the entity already had.
    """
    names, given = frame["hypotheses"], frame.get("decision", {}).get("prior")
    known = [each for each in witnesses if each.reputation]
    if not known:
        return [each.mass for each in witnesses]
    sources = len({each.source for each in witnesses})
    varied = [each for each in known if not each.reputation.says_only(each.mass)]
    prior = {
        name: HALF + _mean([each.reputation.seen(name) for each in varied or known])
        for name in names
    }
    peer_skill = _mean([each.reputation.peer_skill for each in known])
    sent = [
        {name: max(plausibility(each.mass, name), Decimal("0.001")) for name in names}
        for each in witnesses
    ]
    learned = [
        each.reputation.interpret(each.mass, sources) if _is_read(each, varied, prior) else own
        for each, own in zip(witnesses, sent, strict=True)
    ]
    before = _product(witnesses, sent, names)
    if sources > 1:
        believed = _times(_product(witnesses, learned, names), prior)
        truths = _shares_of(before if peer_skill < Decimal("0.4") else believed)
        _count(known, truths, sources, repeats)

    given = given and {name: exact(share) for name, share in given.items()}
    favourites = _favourites(_times(before, given))
    if not given:
        learned = _with_prior(witnesses, learned, prior, favourites)
    after = _times(_product(witnesses, learned, names), given)
    is_trusted = peer_skill >= Decimal("0.45") and _is_clear(after, favourites, sources)
    return list(map(_mass, witnesses, learned if is_trusted else sent))


def _mean(numbers):
    return sum(numbers) / len(numbers)


def _shares_of(numbers):
    return {name: number / sum(numbers.values()) for name, number in numbers.items()}


def _times(numbers, factors):
    return {name: number * (factors[name] if factors else 1) for name, number in numbers.items()}


def _favourites(scores):
    return [name for name in scores if scores[name] > max(scores.values()) * (1 - TOLERANCE)]


def _is_read(witness, varied, prior):
    """A one-sided source is not, nor is a total."""
    if not (witness.reputation and varied):
        return False
    return witness in varied or not witness.reputation.is_selective(witness.mass, prior)


def _group_shares(witnesses):
    sizes = Counter(each.group for each in witnesses)
    return [ONE / sizes[each.group] if each.group else ONE for each in witnesses]


def _product(witnesses, likelihoods, names):
    """Of the discounted inputs' plausibilities. A group has the geometric mean of its own."""
    contours = []
    for each, own, share in zip(witnesses, likelihoods, _group_shares(witnesses), strict=True):
        mass = discount(from_likelihoods(own), each.factor, frozenset(names))
        contours.append({name: plausibility(mass, name) ** share for name in names})
    return {name: prod(contour[name] for contour in contours) for name in names}


def _count(known, truths, sources, repeats):
    chance = ONE / len(truths)
    skills = [(each.reputation.accuracy(4) - chance) / (1 - chance) for each in known]
    skill = _mean([min(max(4 * each, ZERO), ONE) for each in skills])
    for each in known:
        each.reputation.peer_skill += (skill - each.reputation.peer_skill) / 10
        each.reputation.count(each.mass, each.factor, truths, sources, repeats)


def _with_prior(witnesses, likelihoods, prior, favourites):
    ceiling = max(prior[name] for name in favourites)
    shares = zip(witnesses, _group_shares(witnesses), strict=True)
    parts = max(ONE, sum(share for each, share in shares if each.reputation))
    part = {name: min(count / ceiling, ONE) ** (1 / parts) for name, count in prior.items()}
    return [
        _times(own, each.reputation and part)
        for each, own in zip(witnesses, likelihoods, strict=True)
    ]


def _is_clear(scores, favourites, sources):
    rivals = [score for name, score in scores.items() if name not in favourites]
    if not rivals:
        return True
    lead = (max(rivals) / max(scores[name] for name in favourites)).ln()
    return lead < Decimal("-0.25") or lead > Decimal("2.3") * min(
        ONE * sources / 3, (ONE * 3 / sources).sqrt()
    )


def _mass(witness, likelihoods):
    is_flat = len(_favourites(likelihoods)) == len(likelihoods)
    return witness.mass if is_flat or not witness.reputation else from_likelihoods(likelihoods)

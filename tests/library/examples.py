"""Random mass functions, each as the library holds it and as the oracle does."""

from fractions import Fraction

import pytest

from fusion import Frame


def frame_of(size):
    return Frame([f"h{number}" for number in range(size)])


def random_mass(rng, frame, sets=4, dogmatic=0.3):
    """Up to `sets` focal sets. With the chance `dogmatic`, the whole frame is not added."""
    chosen = {rng.randrange(1, frame.whole) for _ in range(rng.randint(1, sets - 1))}
    if rng.random() >= dogmatic:
        chosen.add(frame.whole)
    weights = {bits: rng.randint(1, 1000) for bits in chosen}
    total = sum(weights.values())
    return frame.mass({frame.key(bits): weight / total for bits, weight in weights.items()})


def exact(mass):
    shares = {mass.frame.members(bits): Fraction(share) for bits, share in mass.by_bits().items()}
    return {frozenset(names): share / sum(shares.values()) for names, share in shares.items()}


def assert_close(mass, expected, within=1e-12):
    """`expected` is a Mass, or a dict by any spelling of sets. A set that is absent has 0."""
    frame, got = mass.frame, mass.by_bits()
    if isinstance(expected, dict):
        wanted = {frame.bits(key): float(share) for key, share in expected.items()}
    else:
        wanted = expected.by_bits()
    both = {*got, *wanted}
    assert {frame.key(bits): got.get(bits, 0) for bits in both} == pytest.approx(
        {frame.key(bits): wanted.get(bits, 0) for bits in both}, abs=within, rel=0
    )

import math
import random

import numpy as np
import pytest

from fusion import (
    Frame,
    conflict,
    conflict_matrix,
    conflict_weight,
    deng_entropy,
    jousselme,
    nonspecificity,
    pignistic_distance,
)
from tests.library.examples import exact, frame_of, random_mass
from tests.oracle import belief as oracle

FRAME = Frame(["A", "B", "C", "D"])


@pytest.mark.parametrize("size", [2, 5, 9, 64])
def test_conflict_and_distance_equal_their_definitions(size):
    rng, frame = random.Random(size), frame_of(size)
    for _ in range(30):
        masses = [random_mass(rng, frame, 5, dogmatic=0) for _ in range(4)]
        wanted = [exact(mass) for mass in masses]
        clash = oracle.conjunctive(wanted, frozenset(frame)).get(oracle.EMPTY, 0)
        assert conflict(masses) == pytest.approx(clash, abs=1e-12)
        assert conflict_weight(masses) == pytest.approx(-math.log(1 - clash), abs=1e-12)
        assert jousselme(*masses[:2]) == pytest.approx(oracle.jousselme(*wanted[:2]), abs=1e-12)


def test_pignistic_distance_is_the_largest_gap_over_all_sets():
    rng = random.Random(6)
    for _ in range(20):
        pair = random_mass(rng, FRAME), random_mass(rng, FRAME)
        one, other = (mass.pignistic() for mass in pair)
        events = oracle.subsets(frozenset(FRAME))
        largest = max(abs(sum(one[name] - other[name] for name in event)) for event in events)
        assert pignistic_distance(*pair) == pytest.approx(largest, abs=1e-12)


def test_near_masses_keep_their_distance():
    one, other = FRAME.mass({"A": 0.3, "B|C": 0.4}), FRAME.mass({"B|C": 0.4, "A": 0.3 + 1e-10})
    assert jousselme(one, one) == 0
    wanted = oracle.jousselme(exact(one), exact(other))
    assert jousselme(one, other) == pytest.approx(wanted, abs=1e-15)


def test_the_matrix_holds_each_pair():
    masses = [FRAME.mass({"A": 1}), FRAME.mass({"B": 1}), FRAME.mass({"A": 0.5, "B": 0.5})]
    assert conflict_matrix(masses).tolist() == [[0, 1, 0.5], [1, 0, 0.5], [0.5, 0.5, 0.5]]
    distances = np.array([[0, 1, 0.5], [1, 0, 0.5], [0.5, 0.5, 0]])
    assert conflict_matrix(masses, jousselme) == pytest.approx(distances)


def test_uncertainty_in_bits():
    even, vacuous = FRAME.mass(dict.fromkeys("ABCD", 0.25)), FRAME.mass({})
    assert (nonspecificity(even), deng_entropy(even)) == (0, 2)
    assert (nonspecificity(vacuous), deng_entropy(vacuous)) == (2, math.log2(15))
    assert nonspecificity(FRAME.mass({"A": 0.25, "B|C": 0.5})) == 1
    assert deng_entropy(frame_of(64).mass({})) == pytest.approx(64)

import numpy as np
import pytest

from fusion import RULES, InputError, TotalConflictError, combine, combine_batch, conflict
from tests.library.examples import frame_of

FRAME = frame_of(3)


def as_mass(frame, sets, masses):
    spelled = {}
    for bits, mass in zip(sets.tolist(), masses.tolist(), strict=True):
        if mass:
            spelled[frame.key(bits)] = spelled.get(frame.key(bits), 0) + mass
    return frame.mass(spelled)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("size", "width"), [(3, 4), (4, 20), (10, 4), (64, 3)])
def test_each_entity_is_what_combine_gives(rule, size, width):
    """With sets that repeat, padding, absent sources, and masses that fall short of 1."""
    rng, frame = np.random.default_rng(size), frame_of(size)
    sets = rng.integers(1, frame.whole, (6, 3, width), np.uint64)
    masses = rng.random(sets.shape) * (rng.random(sets.shape) < 0.8) / width
    masses[0, 1] = 0
    sets[masses == 0] = 0
    batch = combine_batch(frame, sets, masses, rule)
    for entity in range(len(sets)):
        sources = zip(sets[entity], masses[entity], strict=True)
        inputs = [as_mass(frame, *source) for source in sources if source[1].any()]
        fused = combine(inputs, rule)
        got = np.stack([batch.belief[entity], batch.plausibility[entity]], axis=1)
        assert got == pytest.approx(np.array([fused.interval(h) for h in frame]), abs=1e-12)
        probability = list(fused.pignistic().values())
        assert batch.probability[entity] == pytest.approx(probability, abs=1e-12)
        assert batch.conflict[entity] == pytest.approx(conflict(inputs), abs=1e-12)


@pytest.mark.parametrize("rule", RULES)
def test_an_entity_without_sources_is_vacuous(rule):
    batch = combine_batch(FRAME, 0, np.zeros((1, 2, 3)), rule)
    assert (batch.belief.tolist(), batch.plausibility.tolist()) == ([[0] * 3], [[1] * 3])
    assert combine_batch(FRAME, 0, np.zeros((0, 2, 3)), rule).probability.shape == (0, 3)


def test_classifier_outputs_share_one_row_of_sets():
    vectors = np.random.default_rng(7).dirichlet(np.ones(64), (5, 4)).astype(np.float32)
    sets = np.uint64(1) << np.arange(64, dtype=np.uint64)
    product = vectors.astype(float).prod(axis=1)
    batch = combine_batch(frame_of(64), sets, vectors[::-1])
    assert batch.probability[::-1] == pytest.approx(product / product.sum(1)[:, None], abs=1e-4)


def test_total_conflict_names_its_entity_or_leaves_nan():
    sets, masses = [[[1], [1]], [[1], [2]]], np.ones((2, 2, 1))
    with pytest.raises(TotalConflictError, match="entity 1"):
        combine_batch(FRAME, sets, masses)
    batch = combine_batch(FRAME, sets, masses, on_total_conflict="nan")
    np.testing.assert_equal(batch.probability, [[1, 0, 0], [np.nan] * 3])
    assert batch.conflict.tolist() == [0, 1]
    assert combine_batch(FRAME, sets, masses, "pcr6").probability[1].tolist() == [0.5, 0.5, 0]


@pytest.mark.parametrize(
    ("sets", "masses", "message"),
    [
        ([1, 2], [[0.5, 0.5]], r"shape is \(1, 2\)"),
        ([1, 2, 4], [[[0.5, 0.5]]], r"that of masses is \(1, 1, 2\)"),
        ([1.0, 2.0], [[[0.5, 0.5]]], "integer bitmasks"),
        ([1, 2], [[["a", "b"]]], "give numbers"),
        ([1, 2], [[[0.5, 0.5], [1]]], "pad them"),
        ([1, 8], [[[0.5, 0.5]]], r"sets\[0, 0, 1\]: 8"),
        ([1, -1], [[[0.5, 0.5]]], r"sets\[0, 0, 1\]"),
        ([0, 1], [[[0.5, 0.5]]], r"sets\[0, 0, 0\]: 0"),
        ([1, 2], [[[0.5, 0.5], [0.5, np.nan]]], r"masses\[0, 1, 1\]: nan"),
        ([1, 2], [[[0.5, 0.5]], [[-0.1, 0.5]]], r"masses\[1, 0, 0\]: -0.1"),
        ([1, 2], [[[np.inf, 0.5]]], r"masses\[0, 0, 0\]: inf"),
        ([1, 2], [[[0.7, 0.5]]], r"masses\[0, 0\]: the masses sum to 1.2"),
        ([1, 7], [[[0.2, 0.5]]], "sum to 0.7"),
    ],
)
def test_bad_arrays_are_refused_with_the_place(sets, masses, message):
    with pytest.raises(InputError, match=message):
        combine_batch(FRAME, sets, masses)

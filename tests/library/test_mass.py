"""Mass functions as values, and the operations on one."""

import pickle
import random
import subprocess
import sys

import numpy as np
import pytest

import fusion
from fusion import Frame, InputError, Mass, TooComplexError, TotalConflictError, combine
from tests.library.examples import assert_close, exact, frame_of, random_mass
from tests.oracle import belief as oracle

FRAME = Frame(["car", "truck", "bus"])
SEEN = FRAME.mass({"car": 0.5, "truck|bus": 0.3})


def samples(sizes=(2, 3, 5), dogmatic=0.3):
    rng = random.Random(5)
    return [random_mass(rng, frame_of(size), 6, dogmatic) for size in sizes for _ in range(10)]


def test_sets_are_read_however_they_are_spelled():
    assert FRAME.mass({" Bus | TRUCK": 0.15, ("truck", "bus"): 0.15, "Car": 0.5}) == SEEN
    assert SEEN.interval(iter(["bus", "truck"])) == pytest.approx((0.3, 0.5))
    assert list(SEEN.to_dict()) == ["car", "truck|bus", "*"]
    assert SEEN.focal_elements() == [{"car"}, {"truck", "bus"}, set(FRAME)]
    assert FRAME.mass({"car": 0.5, "bus": 0.5, "truck": 0}).core() == {"car", "bus"}


@pytest.mark.parametrize(
    ("masses", "message"),
    [
        ({"cra": 0.5}, 'did you mean "car"'),
        ({"": 0.5}, "empty set"),
        ({"car": -0.1}, "number from 0 to 1"),
        ({"car": float("nan")}, "number from 0 to 1"),
        ({"car": 10**400}, "number from 0 to 1"),
        ({"car": "0.5"}, "number from 0 to 1"),
        ({"car": True}, "number from 0 to 1"),
        ({"car": 0.7, "bus": 0.4}, "sum to 1.1"),
        ({"car": 0.5, "*": 0.1}, "sum to 0.6"),
        ([0.5, 0.5], "give a dict"),
    ],
)
def test_bad_masses_are_refused(masses, message):
    with pytest.raises(InputError, match=message):
        FRAME.mass(masses)


def test_a_mass_is_an_immutable_value():
    SEEN.to_dict().clear()
    with pytest.raises(AttributeError):
        SEEN.frame = None
    assert {SEEN, pickle.loads(pickle.dumps(SEEN))} == {FRAME.mass(SEEN.to_dict())}
    assert FRAME.mass({}) != SEEN


def test_set_functions_equal_their_definitions():
    for mass in samples():
        wanted, frame = exact(mass), mass.frame
        tables = mass.beliefs(), mass.implicabilities(), mass.commonalities()
        for event in oracle.subsets(frozenset(frame)):
            belief, commonality = oracle.belief(wanted, event), oracle.commonality(wanted, event)
            got = *mass.interval(event), mass.implicability(event), mass.commonality(event)
            plausibility = oracle.plausibility(wanted, event)
            assert got == pytest.approx((belief, plausibility, belief, commonality), abs=1e-12)
            listed = [table[frame.key(frame.bits(event))] for table in tables]
            assert listed == pytest.approx([belief, belief, commonality], abs=1e-12)
        probability = {name: float(oracle.pignistic(wanted, name)) for name in frame}
        assert mass.pignistic() == pytest.approx(probability, abs=1e-12)


@pytest.mark.parametrize("kind", ["beliefs", "implicabilities", "commonalities"])
def test_a_table_gives_its_masses_back(kind):
    clash = combine([SEEN, FRAME.mass({"bus": 0.5})], "conjunctive")
    for mass in [*samples((2, 5, 9)), clash]:
        back = getattr(Mass, f"from_{kind}")(mass.frame, getattr(mass, kind)())
        assert back.to_dict() == pytest.approx(mass.to_dict(), abs=1e-12)


def test_the_values_of_the_focal_sets_are_enough_on_a_large_frame():
    for mass in samples([64]):
        beliefs = {key: mass.belief(key) for key in mass.to_dict()}
        commonalities = {key: mass.commonality(key) for key in mass.to_dict()}
        assert_close(Mass.from_beliefs(mass.frame, beliefs), mass)
        assert_close(Mass.from_commonalities(mass.frame, commonalities), mass)
    with pytest.raises(TooComplexError, match="one set at a time"):
        mass.beliefs()


def test_weights_equal_their_definition_and_give_the_masses_back():
    for mass in samples(dogmatic=0):
        wanted = oracle.weights(exact(mass), frozenset(mass.frame))
        wanted = {mass.frame.key(mass.frame.bits(k)): float(w) for k, w in wanted.items() if w != 1}
        assert mass.weights() == pytest.approx(wanted, rel=1e-12)
    for mass in [*samples((3, 64), dogmatic=0), FRAME.mass({})]:
        assert_close(Mass.from_weights(mass.frame, mass.weights()), mass)


def test_likelihoods_and_a_prior_give_bayes_rule():
    likelihoods, prior = np.array([2.0, 8.0, 0.5]), np.array([0.7, 0.2, 0.1])
    evidence = Mass.from_likelihoods(FRAME, likelihoods)
    assert_close(evidence, {"truck": 0.75, "car|truck": 0.1875, "*": 0.0625})
    assert list(evidence.plausibility_transform().values()) == pytest.approx(likelihoods / 10.5)
    posterior = (evidence & Mass.from_probabilities(FRAME, prior)).pignistic()
    assert list(posterior.values()) == pytest.approx(prior * likelihoods / (prior @ likelihoods))


def test_the_top_of_a_probability_vector_leaves_the_rest_open():
    assert_close(Mass.from_probabilities(FRAME, {"BUS": 0.6}), {"bus": 0.6, "*": 0.4})


def test_a_rounded_probability_vector_is_scaled():
    thirds = Mass.from_probabilities(FRAME, [0.33] * 3)
    assert thirds.to_dict() == pytest.approx(dict.fromkeys(FRAME, 1 / 3))


def test_conditioning():
    assert_close(SEEN.condition("truck|bus"), {"truck|bus": 1})
    assert_close(SEEN.condition("car|bus"), {"car": 0.5, "bus": 0.3, "car|bus": 0.2})
    with pytest.raises(TotalConflictError):
        FRAME.mass({"car": 1}).condition("bus")


def test_discounting():
    assert SEEN.discount(reliability=1) == SEEN
    assert SEEN.discount(0).to_dict() == {"*": 1}
    assert_close(SEEN.contextual_discount({"*": 0.8}), SEEN.discount(0.8))
    blurred = FRAME.mass({"car": 1}).contextual_discount({"truck": 0.5, "bus": 0.9})
    assert_close(blurred, {"car": 0.45, "car|truck": 0.45, "car|bus": 0.05, "*": 0.05})


def test_coarsening_and_refining():
    groups = {"small": "car", "large": ["truck", "bus"]}
    coarse = SEEN.coarsen(groups)
    assert coarse.to_dict() == pytest.approx({"small": 0.5, "large": 0.3, "*": 0.2})
    assert coarse.refine(groups) == SEEN
    assert_close(FRAME.mass({"car|bus": 0.5, "bus": 0.2}).coarsen(groups), {"large": 0.2, "*": 0.8})
    assert list(SEEN.refine({"car": "taxi|van"}).frame) == ["taxi", "van", "truck", "bus"]
    reordered = Frame(["bus", "car", "truck"])
    assert SEEN.refine({}, reordered) == reordered.mass(SEEN.to_dict())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SEEN.discount(90), "reliability: 90"),
        (lambda: SEEN.contextual_discount({"car": -1}), 'reliability of "car"'),
        (lambda: SEEN.coarsen({"a": "car", "b": "truck"}), '"bus" is in 0'),
        (lambda: SEEN.coarsen({"a": "car|bus", "b": "truck|bus"}), '"bus" is in 2'),
        (lambda: SEEN.refine({"car": []}), "one is empty"),
        (lambda: SEEN & frame_of(3).mass({}), "different frames"),
        (lambda: FRAME.mass({"car": 1}).weights(), "discount"),
        (lambda: Mass.from_weights(FRAME, {"car": 3}), "negative"),
        (lambda: Mass.from_beliefs(FRAME, {"car": 0.5, "car|bus": 0.2}), '"car|bus" would need'),
        (lambda: Mass.from_probabilities(FRAME, [0.5, 0.5]), "2 for 3 hypotheses"),
        (lambda: Mass.from_likelihoods(FRAME, [0, 0, 0]), "above 0"),
    ],
)
def test_a_wrong_call_names_its_fault(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_text_and_table_are_short_and_show_names_as_text():
    assert repr(SEEN) == "Mass({'car': 0.5, 'truck|bus': 0.3, '*': 0.2})"
    large = Mass.from_probabilities(frame_of(64), [1 / 64] * 64)
    assert repr(large).endswith("... 52 more})")
    table = Frame(["<b>", "x"]).mass({"<b>": 0.25})._repr_html_()
    assert "<th>&lt;b&gt;</th><td>0.25</td><td>0.25</td><td>1</td>" in table


def test_the_plot_shows_each_interval():
    from matplotlib.figure import Figure

    axes = Frame(["$a^$", "b"]).mass({"b": 0.5, "$a^$": 0.1}).plot(Figure().subplots())
    axes.figure.draw_without_rendering()
    assert [label.get_text() for label in axes.get_yticklabels()] == ["b", "$a^$"]
    assert [bar.get_width() for bar in axes.patches] == pytest.approx([0.5, 0.1, 0.9, 0.5])


def test_every_export_exists_and_a_frame_loads_no_compiler():
    assert all(getattr(fusion, name) for name in fusion.__all__)
    code = (
        "import sys; from fusion import Frame, FrameSettings, Report, Result;"
        "sys.exit(bool({'numba', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

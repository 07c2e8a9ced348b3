"""Each rule against the rational oracle, and the laws that it obeys."""

import random
import re
from functools import reduce
from pathlib import Path

import pytest

from fusion import RULES, Frame, InputError, TotalConflictError, combine, conflict, judge
from tests.library.examples import assert_close, exact, frame_of, random_mass
from tests.oracle import belief as oracle

NORMAL_RULES = [rule for rule in RULES if rule != "conjunctive"]


def cases(seed, count, sizes=(2, 3, 4, 5, 7, 12, 64), least=1, dogmatic=0.3):
    rng = random.Random(seed)
    for _ in range(count):
        frame = frame_of(rng.choice(sizes))
        yield frame, [random_mass(rng, frame, 4, dogmatic) for _ in range(rng.randint(least, 4))]


def expected(rule, frame, masses):
    return oracle.RULES[rule]([exact(mass) for mass in masses], frozenset(frame))


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_equals_its_definition(rule):
    sizes = {"sizes": (2, 3, 4, 5)} if rule == "cautious" else {}  # its oracle lists all subsets
    for frame, masses in cases(rule, 120, **sizes):
        if wanted := expected(rule, frame, masses):
            assert_close(combine(masses, rule), wanted)
        else:
            with pytest.raises(TotalConflictError):
                combine(masses, rule)


@pytest.mark.parametrize("rule", ["pcr6", "pcr6_plus"])
@pytest.mark.parametrize("kind", ["labels", "sets", "lopsided"])
def test_pcr6_of_too_many_products_to_list_equals_its_definition(rule, kind):
    rng, frame = random.Random(kind), Frame(["A", "B", "C", "D"])
    keys = ["A", "B|C", "C|D"] if kind == "sets" else ["A", "B", "C"]
    shares = [2**-30, 2**-10, 1 - 2**-9] if kind == "lopsided" else [1 / 16, 1 / 8, 1 / 4, 1 / 2]
    masses = [
        frame.mass(dict(zip(rng.sample(keys, 2), rng.sample(shares, 2), strict=True)))
        for _ in range(8)
    ]
    assert_close(combine(masses, rule), expected(rule, frame, masses), within=1e-14)


def test_cautious_on_a_large_frame_equals_the_same_on_a_small_one():
    parts = {f"h{group}": [f"{group}.{part}" for part in range(16)] for group in range(4)}
    for _, masses in cases("refined", 20, sizes=[4]):
        large = combine([mass.refine(parts) for mass in masses], "cautious")
        assert_close(large, combine(masses, "cautious").refine(parts))


@pytest.mark.parametrize("rule", RULES)
def test_order_does_not_matter(rule):
    for _, masses in cases("order", 40, least=3, dogmatic=0):
        shuffled = random.Random(0).sample(masses, len(masses))
        assert_close(combine(shuffled, rule), combine(masses, rule))


@pytest.mark.parametrize("rule", ["dempster", "discounted", "conjunctive", "yager", "pcr6_plus"])
def test_a_vacuous_input_changes_nothing(rule):
    for frame, masses in cases("vacuous", 40, dogmatic=0):
        assert_close(combine([*masses, frame.mass({})], rule), combine(masses, rule))


def test_a_vacuous_input_absorbs_a_disjunction():
    for frame, masses in cases("absorbs", 20):
        assert_close(combine([*masses, frame.mass({})], "disjunctive"), {"*": 1})


@pytest.mark.parametrize("rule", ["dempster", "conjunctive", "disjunctive", "cautious"])
def test_associative_rules_can_be_folded(rule):
    for _, masses in cases("fold", 40, least=3, dogmatic=0):
        folded = reduce(lambda left, right: combine([left, right], rule), masses)
        assert_close(folded, combine(masses, rule))


def test_cautious_counts_copies_once():
    for _, (mass, *_) in cases("copies", 40):
        assert_close(combine([mass] * 5, "cautious"), mass, within=1e-12 if mass["*"] else 3e-12)


@pytest.mark.parametrize("rule", NORMAL_RULES)
def test_probability_lies_between_belief_and_plausibility(rule):
    for _, masses in cases("between", 20, dogmatic=0):
        fused = combine(masses, rule)
        assert sum(fused.to_dict().values()) == pytest.approx(1, abs=1e-12)
        for name, probability in fused.pignistic().items():
            belief, plausibility = fused.interval(name)
            assert belief - 1e-12 <= probability <= plausibility + 1e-12


@pytest.mark.parametrize("rule", NORMAL_RULES)
def test_the_service_fuses_as_the_library_does(rule):
    for frame, masses in cases("service", 15, least=2, dogmatic=0):
        fused = combine(masses, rule)
        verdict = judge(masses, rule, conflict={"fallback": "none"})
        assert (verdict.rule, verdict.approximate) == (rule, False)
        assert verdict.conflict == pytest.approx(conflict(masses), abs=1e-12)
        assert verdict.probability == pytest.approx(fused.pignistic(), abs=1e-12)
        assert_close(verdict.mass, fused)
        opposed = [frame.mass({"h0": 0.9}), frame.mass({"h1": 1}), *masses]
        verdict = judge(opposed, conflict={"limit": 0, "fallback": rule})
        assert (verdict.rule, verdict.status) == (rule, "conflict")
        assert_close(verdict.mass, combine(opposed, rule))


def test_operators_are_dempster_and_disjunctive():
    for _, (one, other, *_) in cases("operators", 10, least=2, dogmatic=0):
        assert one & other == combine([one, other])
        assert one | other == combine([one, other], "disjunctive")


def test_inputs_that_never_clash_leave_nothing_on_the_empty_set():
    for frame in (frame_of(3), frame_of(64)):
        masses = [frame.mass({"h0": 0.1, "h0|h1": 0.7})] * 7
        assert conflict(masses) == 0
        assert "" not in combine(masses, "conjunctive").to_dict()


def test_the_manuals_table_of_rules_is_true():
    page = (Path(__file__).parents[2] / "docs/reference/rules.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \|((?: [\d.]* ?\|){6})$", page, re.MULTILINE)
    frame = Frame(["car", "truck", "bus"])
    masses = [{"car": 0.8}, {"car": 0.6, "truck|bus": 0.2}, {"truck": 0.9}]
    assert [rule for rule, _ in rows] == list(RULES)
    for rule, cells in rows:
        shares = [float(cell.strip() or 0) for cell in cells.split("|")[:-1]]
        keys = ["car", "truck", "car|truck", "truck|bus", "*", ""]
        wanted = dict(zip(keys, shares, strict=True))
        assert_close(combine(map(frame.mass, masses), rule), wanted, within=5e-4)


FRAME = Frame(["A", "B"])
SURE_A, SURE_B = FRAME.mass({"A": 1}), FRAME.mass({"B": 1})


@pytest.mark.parametrize(
    ("masses", "rule", "message"),
    [
        ([], "dempster", "at least one"),
        (SURE_A, "dempster", "give a list"),
        ([SURE_A, {"A": 1}], "dempster", "one is a dict"),
        ([SURE_A, Frame(["B", "A"]).mass({})], "dempster", "different frames"),
        ([SURE_A], "dempstr", 'did you mean "dempster"'),
    ],
)
def test_a_wrong_call_names_its_fault(masses, rule, message):
    with pytest.raises(InputError, match=message):
        combine(masses, rule)


def test_a_rule_that_cannot_take_the_empty_set_says_so():
    with pytest.raises(InputError, match="normalize"):
        combine([combine([SURE_A, SURE_B], "conjunctive"), SURE_A], "pcr6")

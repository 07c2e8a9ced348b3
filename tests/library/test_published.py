"""Worked examples from the literature, with their answers in exact arithmetic.

Where a paper's printed figure differs, it is a misprint or a rounding. The examples are those of
Murphy (2000), Deng and others (2004), Han and others (2013), Liu and others (2011) and, at second
hand, of Zadeh, Dezert, Smarandache, Denoeux, Mercier, Jousselme and W. Liu.
"""

from functools import reduce

import pytest

from fusion import Frame, combine, conflict, jousselme, pignistic_distance
from tests.library.examples import assert_close

AB, ABC = Frame(["A", "B"]), Frame(["A", "B", "C"])

# fmt: off
ZADEH_99 = [{"A": .99, "C": .01}, {"B": .99, "C": .01}]
ZADEH_90 = [{"A": .9, "C": .1}, {"B": .9, "C": .1}]
MURPHY = [{"A": .4, "A|B": .2, "C": .4}, {"A": .7, "*": .3}, {"B": .5, "C": .5}]
VOORBRAAK = [{"A": .5, "B|C": .5}, {"A|B": .5, "C": .5}]
DENG = [{"A": .5, "B": .2, "C": .3}, {"B": .9, "C": .1}, *[{"A": .55, "B": .1, "A|C": .35}] * 2,
        {"A": .6, "B": .1, "A|C": .3}]
HAN = [{"A": .6, "B": .1, "B|C": .3}, {"A": .65, "B": .1, "C": .25}, {"B": .9, "B|C": .1},
       *[{"A": .55, "B": .1, "B|C": .35}] * 2]
DEZERT = [{"A": .6, "B": .1, "*": .3}, {"A": .5, "B": .3, "*": .2}, {"A": .4, "B": .1, "*": .5}]
DENOEUX = [{"A|B": .3, "B|C": .5, "*": .2}, {"B": .3, "B|C": .4, "*": .3}]

COMBINATIONS = [
    (ABC, ZADEH_99, "dempster", {"C": 1}),
    (ABC, ZADEH_99, "yager", {"C": .0001, "*": .9999}),
    (ABC, ZADEH_90, "pcr5", {"A": .486, "B": .486, "C": .028}),
    (ABC, ZADEH_90, "dubois_prade", {"A|B": .81, "A|C": .09, "B|C": .09, "C": .01}),
    (ABC, MURPHY[:2], "dempster", {"A": 3 / 4, "A|B": 1 / 12, "C": 1 / 6}),
    (ABC, MURPHY, "dempster", {"B": 1 / 3, "C": 2 / 3}),
    (ABC, MURPHY, "conjunctive", {"": .91, "B": .03, "C": .06}),
    (ABC, MURPHY, "disjunctive", {"A|B": .21, "A|C": .28, "*": .51}),
    (ABC, VOORBRAAK, "murphy", {"A": .3, "B": .2, "C": .3, "A|B": .1, "B|C": .1}),
    (ABC, DENG, "dempster", {"B": 8 / 57, "C": 49 / 57}),
    (ABC, DENG[:2], "murphy", {"A": 25 / 162, "B": 121 / 162, "C": 16 / 162}),
    (ABC, DENG, "murphy",
     {"A": .968848957199, "B": .015575521400, "C": .012679495674, "A|C": .002896025726}),
    (ABC, DENG[:3], "deng",
     {"A": .736947749470, "B": .161799290964, "C": .091461106952, "A|C": .009791852614}),
    (ABC, HAN, "dempster", {"B": 432 / 481, "C": 49 / 481}),
    (ABC, HAN[:3], "deng",
     {"A": .601325142363, "B": .330185389873, "C": .053156279687, "B|C": .015333188078}),
    (ABC, HAN, "deng",
     {"A": .729104145702, "B": .231416910155, "C": .023641876358, "B|C": .015837067785}),
    (AB, DEZERT, "pcr5", {"A": .723280768798, "B": .182460356743, "*": .094258874459}),
    (AB, DEZERT, "pcr6", {"A": .743495870796, "B": .162245254745, "*": .094258874459}),
    (AB, [*DEZERT, {}], "pcr6_plus", {"A": .788846520147, "B": .181153479853, "*": .03}),
    (ABC, DENOEUX, "cautious", {"B": .6, "A|B": .12, "B|C": .2, "*": .08}),
]
# fmt: on


def near(expected):
    return pytest.approx(expected, abs=1e-12, rel=0)


@pytest.mark.parametrize(("frame", "inputs", "rule", "expected"), COMBINATIONS)
def test_combination(frame, inputs, rule, expected):
    fused = combine(map(frame.mass, inputs), rule)
    assert fused.to_dict() == near(expected)


def test_pcr5_folded_one_source_at_a_time():
    inputs = [
        {"B": 0.9, "C": 0.1},
        {"A": 0.6, "B": 0.25, "C": 0.15},
        {"A": 0.75, "B": 0.15, "C": 0.1},
    ]
    folded = reduce(lambda left, right: combine([left, right], "pcr5"), map(ABC.mass, inputs))
    assert_close(folded, {"A": 0.548903720667, "B": 0.425876985378, "C": 0.025219293954})


def test_distances():
    one, other = ABC.mass({"A": 0.5, "B": 0.3, "C": 0.1}), ABC.mass({"A": 0.8, "C": 0.2})
    assert jousselme(one, other) == near(0.310912635103)
    assert pignistic_distance(one, other) == near(1 / 3)


def test_jousselme_on_twenty_hypotheses():
    frame = Frame([str(number) for number in range(1, 21)])
    spread = frame.mass({"2|3|4": 0.05, "7": 0.05, "1": 0.8})
    assert jousselme(spread, frame.mass({"1|2|3|4|5": 1})) == near(0.785811682275)


def test_lius_two_sided_conflict():
    frame = Frame(["A", "B", "C", "D"])
    pair = (
        frame.mass({"A|B": 0.8, "C": 0.1, "D": 0.1}),
        frame.mass({"A|B": 0.1, "C": 0.1, "D": 0.8}),
    )
    assert (conflict(pair), pignistic_distance(*pair)) == near((0.83, 0.7))


def test_conjunctive_weights():
    assert ABC.mass(DENOEUX[0]).weights() == near({"B": 7 / 4, "A|B": 2 / 5, "B|C": 2 / 7})


def test_discounting():
    assert AB.mass({"A": 0.8, "B": 0.2}).discount(0.2).to_dict() == near(
        {"A": 0.16, "B": 0.04, "*": 0.8}
    )
    discounted = ABC.mass({"A": 0.5, "C": 0.5}).contextual_discount({"A": 0.6, "B": 1, "C": 1})
    assert discounted.to_dict() == near({"A": 0.5, "A|C": 0.2, "C": 0.3})


def test_pignistic_probability():
    assert AB.mass({"A": 0.3, "B": 0.1}).pignistic() == near({"A": 0.6, "B": 0.4})

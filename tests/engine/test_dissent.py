"""Dissent names the source that is at odds with the others, whoever reports first or wins."""

import random
from itertools import permutations

import pytest

from fusion import FrameSettings, Report, Tracker

SETTINGS = FrameSettings(hypotheses=["a", "b", "c"], ttl="1h", health="off")
LIAR = {"liar": {"b": 0.9}, "x": {"a": 0.7}, "y": {"a": 0.7}, "z": {"a": 0.7}}
WINNER = {"winner": {"b": 0.9}, "x": {"a": 0.3}, "y": {"a": 0.5}}
"""It decides each result, against both the others."""


def tracked(reports):
    tracker = Tracker(SETTINGS)
    tracker.push([Report(entity=e, source=s, mass=mass, time=t) for t, e, s, mass in reports])
    return tracker


def ranking(tracker):
    return [(source.source, source.dissent) for source in tracker.sources()]


@pytest.mark.parametrize(
    ("masses", "expected"),
    [
        (LIAR, [("liar", 0.9), ("x", 0), ("y", 0), ("z", 0)]),
        (WINNER, [("winner", 0.65), ("y", 0.5), ("x", 0.3)]),
    ],
)
def test_every_order_of_arrival_gives_one_ranking(masses, expected):
    for order in permutations(masses):
        rounds = [(60 * n, e, s, masses[s]) for n in range(3) for e in "ef" for s in order]
        tracker = tracked(rounds)
        assert dict(ranking(tracker)) == pytest.approx(dict(expected), abs=0.003)
        assert [source for source, _ in ranking(tracker)] == [source for source, _ in expected]
        parts = tracker.explain("e").parts
        assert parts[0].source == expected[0][0]
        assert {part.source: part.dissent for part in parts} == pytest.approx(dict(expected))


def test_it_is_the_same_when_one_source_reports_on_all_entities_before_the_next():
    reports = [(0, e, source, mass) for source, mass in LIAR.items() for e in range(500)]
    assert dict(ranking(tracked(reports))) == pytest.approx({"liar": 0.9, "x": 0, "y": 0, "z": 0})


def test_whoever_reports_a_change_first_or_last_is_not_blamed_for_it():
    rng = random.Random(0)
    reports = [(n, "e", s, {"ab"[n % 2]: 0.8}) for n in range(50) for s in rng.sample("xyz", 3)]
    assert {dissent for _, dissent in ranking(tracked(reports))} == {0}


def test_a_device_that_sends_only_on_change_is_judged_while_it_says_nothing():
    reports = [(0, "e", source, {"b": 0.9}) for source in ("radar", "x", "y")]
    reports += [(60 * n, "e", source, {"a": 0.6}) for n in range(1, 30) for source in "xy"]
    (first, most), (_, second), _ = ranking(tracked(reports))
    assert (first, most > second + 0.1) == ("radar", True)


def test_it_fades_once_a_source_is_repaired():
    reports = [
        (600 * n, "e", source, mass if n < 100 else {"a": 0.7})
        for n in range(400)
        for source, mass in LIAR.items()
    ]
    assert 0 < dict(ranking(tracked(reports)))["liar"] < 0.01

"""An entity with thousands of sources expires, and is explained, with a bounded amount of work."""

import random

import pytest

from fusion import FrameSettings, Report, Tracker
from fusion.engine import explanation
from fusion.limits import MAX_EXACT_EXPIRIES

TTL = 2560


def crowd(masses, **settings):
    """A tracker to which source i has sent masses[i] at second i / 2."""
    tracker = Tracker(FrameSettings(hypotheses=["a", "b", "c"], ttl=TTL, **settings))
    reports = [
        Report(entity="e", source=index, time=index / 2, mass=mass)
        for index, mass in enumerate(masses)
    ]
    tracker.push(reports)
    return tracker


def test_very_many_reports_expire_together_and_the_last_ones_alone():
    tracker = crowd([{"a": 0.001}] * 3000)
    assert tracker.advance(TTL + 5) != []
    assert tracker.get("e").sources == 3000 - 11  # each is left out at its own time
    results = tracker.advance(3 * TTL)
    assert len(results) < 2 * MAX_EXACT_EXPIRIES
    for result in results:
        assert result.sources == 2999 - (result.time - TTL) * 2
    assert [result.sources for result in results[-200:]] == list(range(199, -1, -1))
    assert tracker.get("e") is None


@pytest.mark.parametrize("rule", ["dempster", "murphy"])
def test_similar_sources_stand_in_for_each_other_and_an_odd_one_is_exact(monkeypatch, rule):
    rng = random.Random(0)
    masses = [{"ab"[index % 2]: rng.uniform(0.05, 0.1)} for index in range(300)]
    tracker = crowd([*masses, {"b": 0.9}, {}], rule=rule)
    exact = tracker.explain("e").parts
    assert not any(part.approximate for part in exact)

    monkeypatch.setattr(explanation, "MAX_SETS_FUSED", 40 * 602)
    parts = tracker.explain("e").parts
    assert sum(not part.approximate for part in parts) == 40
    odd = [part for part in parts if part.source in ("300", "301")]
    assert len(odd) == 2
    assert all(part in exact for part in odd)
    for part, wanted in zip(parts, exact, strict=True):
        assert part.effect == pytest.approx(wanted.effect, rel=0.1, abs=2e-4)

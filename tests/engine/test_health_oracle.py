"""Health equals the oracle's, in batches of any size."""

from collections import defaultdict

import msgspec
import pytest

from fusion import FrameSettings, Tracker
from tests.oracle.compare import assert_same
from tests.oracle.failures import FRAMES, failing
from tests.oracle.stream import fold
from workers.wire import decode


def run(frame, entries, push_size, until_us):
    """The results, the health events, and the stored bytes before the entities expire."""
    tracker = Tracker(FrameSettings(**FRAMES[frame]), name=frame)
    reports = [decode(data) for _, _, data in entries]
    results = []
    for first in range(0, len(reports), push_size):
        results += tracker.push(reports[first : first + push_size])
    accounts = tracker._engine.source_stats.changes()
    results += tracker.advance(until_us / 1e6)
    return results, tracker.health_events(), accounts


def by_source(events):
    found = defaultdict(list)
    for event in events:
        found[event.entity, event.source].append((event.time, event.state))
    return found


@pytest.mark.parametrize(
    ("frame", "faults", "rounds", "states"),
    [
        ("rooms", "absurd stuck contrary silent", 60, "out_of_range stuck dissenting silent"),
        (
            "machines",
            "offset noise jitter silent absurd stuck",
            55,
            "dissenting noisy stuck silent",
        ),
        ("halls", "stuck offline silent offline", 170, "stuck silent"),
        ("tracks", "stuck silent contrary", 70, "stuck silent dissenting"),
        ("parts", "offset noise absurd stuck", 50, "dissenting noisy out_of_range stuck"),
    ],
)
def test_health_equals_the_oracle(frame, faults, rounds, states):
    entries = failing(frame, faults.split(), rounds)
    until_us = entries[-1][1] + 10**10
    expected = fold({frame: FRAMES[frame]}, entries, until_us)
    results, events, accounts = run(frame, entries, 1000, until_us)
    assert by_source(events) == expected.health[frame, 0].events
    assert_same(msgspec.to_builtins(results), expected.results, ignore={"cause"})
    assert {event.state for event in events} >= {"ok", *states.split()}
    assert run(frame, entries, 1, until_us)[1:] == (events, accounts)

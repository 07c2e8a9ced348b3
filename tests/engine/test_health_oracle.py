"""Health equals the oracle's, in batches of any size, and however late timers run."""

import json
import random
from collections import defaultdict

import msgspec
import pytest

from fusion import FrameSettings, Tracker
from tests.chaos.fold import ShardFold
from tests.oracle.compare import assert_same
from tests.oracle.failures import FRAMES, failing
from tests.oracle.mutes import random_mute
from tests.oracle.stream import fold
from workers.config import parse_config
from workers.wire import decode, encode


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


def with_mutes_and_pauses(frame, rng):
    """Each entry's time, field and value. Sources fail, and are muted around each expiry."""
    ttl = FRAMES[frame]["ttl"]
    paused_ms = 0
    for number, time_us, data in failing(frame, ["absurd", "absurd", "stuck", "offline"], 150):
        paused_ms += 1000 * ttl * (number % 15 == 0)
        time_ms = time_us // 1000 + paused_ms
        mutes = [random_mute(rng, "abcd", ["e"], ttl) for _ in range(4 * (number % 15 in (0, 14)))]
        yield from ((time_ms, b"mute", encode(mute | {"frame": frame})) for mute in mutes)
        yield time_ms, b"data", encode(json.loads(data) | {"time": time_ms / 1000})


@pytest.mark.parametrize("frame", ["rooms", "halls", "machines"])
def test_troubles_and_mutes_are_the_same_when_timers_run_late(frame):
    config = parse_config({"frames": {frame: FRAMES[frame]}})
    switch = {b"cursor": b"0-0", b"woken": 0, b"time": 0, b"digest": config.digest().encode()}

    def events(is_on_time):
        shard = ShardFold({config.digest(): config})
        shard.add_switches([switch])
        entries = with_mutes_and_pauses(frame, random.Random(frame))
        for number, (time_ms, *fields) in enumerate(entries):
            entry_id = b"%d-%d" % (time_ms, number)
            shard.wake(time_ms * is_on_time)
            shard.add_entries([(entry_id, fields)])
            shard.advance(entry_id, 0)
        shard.wake(time_ms + 10**8)
        return by_source(shard.take_health())

    assert events(is_on_time=False) == (on_time := events(is_on_time=True))
    assert {state for own in on_time.values() for _, state in own} > {"ok", "muted"}

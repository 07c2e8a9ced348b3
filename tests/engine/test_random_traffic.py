"""Without Redis, where each report arrives at its own time, the engine equals the oracle."""

import json
import random
from decimal import Decimal

import msgspec
import pytest

from fusion.settings import FrameSettings
from fusion.tracker import Tracker
from tests.oracle.compare import assert_same
from tests.oracle.dissent import mean_dissents
from tests.oracle.masses import Rejected
from tests.oracle.mutes import random_mute
from tests.oracle.reports import read_all, read_time_us
from tests.oracle.stream import fold
from tests.oracle.traffic import FRAMES, SOURCES, traffic
from tests.oracle.verdict import precisely
from workers.config import parse_config
from workers.pipeline.replay import replay
from workers.wire import decode


def timed_lines(seed, count, frames):
    """(line number, time in microseconds, bytes) of the random reports that have a time."""
    lines = []
    for entry in traffic(seed, count, frames):
        try:
            time_us = read_time_us(json.loads(entry.data, parse_float=Decimal)["time"])
        except (Rejected, KeyError, TypeError, ValueError):
            continue
        if time_us < entry.arrival_us + 60_000_000:
            lines.append((len(lines) + 1, time_us, entry.data))
    return lines


def by_time(lines):
    return sorted(lines, key=lambda line: line[1])


@pytest.mark.parametrize("seed", range(2))
def test_replay_equals_the_oracle(seed):
    lines = timed_lines(seed, 700, FRAMES)
    until_us = max(time_us for _, time_us, _ in lines) + 3_000_000
    expected = fold(FRAMES, by_time(lines), until_us)

    config = parse_config({"frames": FRAMES})
    parts = list(replay(config, [(number, data) for number, _, data in lines], until_us / 1e6))
    assert_same([json.loads(data) for part in parts for data in part.results], expected.results)
    assert_same([json.loads(data) for part in parts for data in part.changes], expected.changes)
    rejected = [int(reject.id) for part in parts for reject in part.rejects]
    assert sorted(rejected) == sorted(expected.rejected)


@pytest.mark.parametrize("frame", FRAMES)
def test_mutes_equal_the_oracle(frame):
    frames = {frame: FRAMES[frame]}
    rng = random.Random(frame)
    sources = [*map(str, SOURCES), *FRAMES[frame].get("sources", ())]
    entries, lines = [], []
    for _, time_us, data in by_time(timed_lines(5, 200, frames)):
        if rng.random() < 0.2:
            mute = random_mute(rng, sources, ["e0", "e1", "e2"], 20) | {"frame": frame}
            entries.append((len(lines), time_us, mute))
            lines.append(json.dumps({"time": time_us / 1e6, "mute": mute}).encode())
        entries.append((len(lines), time_us, data))
        lines.append(data)
    until_us = entries[-1][1] + 10_000_000
    expected = fold(frames, entries, until_us)

    parts = list(replay(parse_config({"frames": frames}), enumerate(lines), until_us / 1e6))
    assert_same([json.loads(data) for part in parts for data in part.results], expected.results)
    events = {}
    for event in (json.loads(data) for part in parts for data in part.health):
        own = events.setdefault((event["entity"], event["source"]), [])
        if event["state"] == "muted":
            own.append((event["time"], "muted"))
        elif own and own[-1][1] == "muted":  # its end, which shows any trouble that is left
            own.append((event["time"], "ok"))
    mutes = {key: own for key, own in events.items() if own}
    assert mutes == expected.mutes[frame, 0].events(until_us)


@pytest.mark.filterwarnings("ignore:values")
@pytest.mark.parametrize(
    ("frame", "count", "push_size"),
    [
        ("vehicle", 500, 1),
        ("vehicle", 500, 50),
        ("lane", 1500, 7),
        ("photo", 1500, 7),
        ("pump", 1500, 7),
    ],
)
def test_the_tracker_equals_the_oracle(frame, count, push_size):
    frames = {frame: FRAMES[frame]}
    lines = by_time(timed_lines(push_size, count, frames))
    until_us = lines[-1][1] + 60_000_000
    expected = fold(frames, lines, until_us)

    tracker = Tracker(FrameSettings(**frames[frame]), name=frame)
    with precisely():
        reports = [decode(data) for _, at_us, data in lines if read_all(data, at_us, frames)[0]]
    results = []
    for first in range(0, len(reports), push_size):
        results += tracker.push(reports[first : first + push_size])
    results += tracker.advance(until_us / 1e6)
    assert_same(msgspec.to_builtins(results), expected.results, ignore={"cause"})
    dissents = {source.source: source.dissent for source in tracker.sources()}
    exact = mean_dissents(expected.dissent_samples, frames[frame]["ttl"])
    assert dissents == pytest.approx(dict.fromkeys(dissents, 0) | exact, abs=0.0025)

"""One worker against the baseline on the same backlog, and what health and the journal cost it."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from benchmarks import baseline
from benchmarks.harness import Row, in_turns, timed
from benchmarks.traffic import KEYS, Shape, load, server
from workers.daemon.worker import Worker
from workers.shard.loop import warm
from workers.storage.connection import connect

UNIT = "reports/s"
DEFAULT = Shape(300_000)
HARDEST = {
    "64 hypotheses": Shape(45_000, hypotheses=64),
    "1,000 sources": Shape(3000, sources=1000),
    "Slowest rule, `pcr6_plus`": Shape(60_000, frame={"rule": "pcr6_plus"}),
    "90% bad input": Shape(bad=0.9),
}


def drain(url: str, shape: Shape) -> None:
    Worker(shape.config(url), drain=True).run()


def rate(
    url: str, shape: Shape, entries: list[bytes], work: Callable[[str, Shape], None] = drain
) -> float:
    """Reports a second for one whole run, from connecting to the end of the backlog."""
    warm(shape.config(url))
    load(url, entries)
    seconds = timed(work, url, shape).seconds
    with connect(url) as redis:
        streams = filter(redis.exists, (KEYS.results, KEYS.rejected))
        written = sum(redis.xinfo_stream(key)["entries-added"] for key in streams)
    assert written >= len(entries), written
    return len(entries) / seconds


def best_rates(url: str, shape: Shape, *works: Callable[[str, Shape], None]) -> list[float]:
    entries = shape.entries()
    jobs = (partial(rate, url, shape, entries, work) for work in works)
    return [max(rates) for rates in in_turns(*jobs, rounds=2)]


def against_baseline(url: str, what: str, shape: Shape, target: str) -> Row:
    ours, theirs = best_rates(url, shape, drain, baseline.drain)
    return Row(what, UNIT, ours, "baseline", theirs, target)


def costs(url: str, shape: Shape) -> Iterator[Row]:
    """The costs are small beside the noise, so each figure is the median of more rounds."""
    entries = shape.entries()
    shapes = shape, replace(shape, frame={"health": "off"}), replace(shape, history={"keep": "off"})
    rounds = in_turns(*(partial(rate, url, each, entries) for each in shapes), rounds=15)
    ours, *others = map(statistics.median, rounds)
    for what, theirs in zip(("With health", "With the journal"), others, strict=True):
        yield Row(what, UNIT, ours, "without", theirs, "≥0.9x")


def run(scale: float = 1) -> Iterator[Row]:
    with server() as url:
        yield against_baseline(url, "Default shape", DEFAULT.scaled(scale), "≥8x")
        for what, shape in HARDEST.items():
            yield against_baseline(url, what, shape.scaled(scale), "≥3x")
        yield from costs(url, DEFAULT.scaled(scale))

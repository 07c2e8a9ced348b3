"""This tree's worker against an earlier revision's: the same bytes out, and at what speed.

`python -m benchmarks.release [REVISION]` compares with the first release by default.
"""

import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import get_args

import msgspec

from benchmarks.harness import FIRST_VERSION, Row, first_release, in_turns, progress, show
from benchmarks.traffic import KEYS, Shape, load, server, write_config
from fusion.limits import NormalRule
from tests import releases
from tests.oracle.traffic import FRAMES, traffic
from tests.worker.helpers import load as load_with_ids
from workers.storage.connection import connect
from workers.storage.replies import id_order

SEEDS = 2
REPORTS = 40_000
ROUNDS = 7

UNCHANGED = {name: FRAMES[name] for name in ("vehicle", "room", "alert", "valve")}
"""The others use what the first release lacks, or does in another way."""
_FIRST = next(iter(FRAMES.values()))
_WIDE = _FIRST | {"hypotheses": [f"h{index}" for index in range(20)], "publish_mass": True}
EVERY_RULE = {
    f"{rule}-{len(frame['hypotheses'])}": frame | {"rule": rule}
    for rule in get_args(NormalRule)
    for frame in (_FIRST, _WIDE)
}


def _outputs(url: str, tree: Path, config: Path, entries: list) -> dict[object, list]:
    """What a worker publishes, by stream and entity: timers may interleave entities either way."""
    with connect(url) as redis:
        redis.flushall()
        load_with_ids(redis, KEYS, entries)
        releases.drain(tree, config)
        outputs = defaultdict(list)
        # `detail` is a sentence for people, which a release may reword.
        rejected = redis.xrange(KEYS.rejected)
        outputs[KEYS.rejected] = [fields | {b"detail": b""} for _, fields in rejected]
        for stream in (KEYS.results, KEYS.changes):
            for _, fields in redis.xrange(stream):
                result = msgspec.json.decode(fields[b"data"])
                outputs[stream, result["frame"], result["entity"]].append(fields[b"data"])
    return outputs


def same_bytes(url: str, earlier: Path, folder: Path, scale: float) -> Row:
    """How many entries the two workers do not publish alike, byte for byte."""
    equal = total = 0
    for seed in range(SEEDS):
        for frames in (UNCHANGED, EVERY_RULE):
            entries = traffic(seed, int(REPORTS * scale), frames, is_plain=True)
            theirs = _outputs(url, earlier, write_config(folder, url, frames), entries)
            unwatched = {name: frame | {"health": "off"} for name, frame in frames.items()}
            ours = _outputs(url, releases.ROOT, write_config(folder, url, unwatched), entries)
            for key in ours.keys() | theirs.keys():
                total += max(len(ours[key]), len(theirs[key]))
                equal += sum(
                    one == other for one, other in zip(ours[key], theirs[key], strict=False)
                )
        progress(f"seed {seed}: {equal:,} of {total:,} are equal")
    return Row(f"Of {total:,} output entries", "differ", total - equal, target="0")


def drain_rate(url: str, tree: Path, config: Path, entries: list[bytes]) -> float:
    """Reports a second, from the first result to the last."""
    load(url, entries)
    releases.drain(tree, config)
    with connect(url) as redis:
        first, last = (
            read(KEYS.results, count=1)[0][0] for read in (redis.xrange, redis.xrevrange)
        )
    return 1000 * len(entries) / (id_order(last)[0] - id_order(first)[0])


def speed(url: str, earlier: Path, name: str, folder: Path, scale: float) -> Row:
    """The median of several rounds, in turns."""
    shape = Shape(300_000).scaled(scale)
    entries, config = shape.entries(), write_config(folder, url, shape.frames())
    jobs = (partial(drain_rate, url, tree, config, entries) for tree in (releases.ROOT, earlier))
    ours, theirs = map(statistics.median, in_turns(*jobs, rounds=ROUNDS))
    return Row("Default shape", "reports/s", ours, name, theirs, "≥0.85x")


def run(scale: float = 1, revision: str = "") -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name, server() as url:
        folder = Path(name)
        earlier = releases.unpack(revision, folder) if revision else first_release()
        yield speed(url, earlier, revision or FIRST_VERSION, folder, scale)
        yield same_bytes(url, earlier, folder, scale)


if __name__ == "__main__":
    show(run(1, *sys.argv[1:]))

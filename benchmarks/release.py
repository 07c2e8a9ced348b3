"""This tree's worker against an earlier revision's: the same bytes out, and at what speed.

`python -m benchmarks.release [REVISION]` compares with the first release by default.
"""

import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import msgspec
import tomli_w

from benchmarks.harness import Row, show
from benchmarks.traffic import KEYS, Shape, load, server
from fusion.limits import NormalRule
from tests import releases
from tests.oracle.traffic import FRAMES, traffic
from tests.worker.helpers import load as load_with_ids
from workers.storage.connection import connect
from workers.storage.replies import id_order

SEEDS = 5
REPORTS = 40_000
ROUNDS = 15

UNCHANGED = {name: FRAMES[name] for name in ("vehicle", "room", "alert", "valve")}
"""The others use what the first release lacks, or does in another way."""
_FIRST = next(iter(FRAMES.values()))
_WIDE = _FIRST | {"hypotheses": [f"h{index}" for index in range(20)], "publish_mass": True}
EVERY_RULE = {
    f"{rule}-{len(frame['hypotheses'])}": frame | {"rule": rule}
    for rule in get_args(NormalRule)
    for frame in (_FIRST, _WIDE)
}


def write_config(folder: Path, url: str, frames: dict) -> Path:
    path = folder / "dsfusion.toml"
    path.write_text(tomli_w.dumps({"redis": {"url": url}, "frames": frames}), encoding="utf-8")
    return path


def _outputs(url: str, tree: Path, config: Path, entries: list) -> dict[object, list]:
    """What a worker publishes, by stream and entity: timers may interleave entities either way."""
    with connect(url) as redis:
        redis.flushall()
        load_with_ids(redis, KEYS, entries)
        releases.drain(tree, config)
        outputs = defaultdict(list)
        outputs[KEYS.rejected] = [fields for _, fields in redis.xrange(KEYS.rejected)]
        for stream in (KEYS.results, KEYS.changes):
            for _, fields in redis.xrange(stream):
                result = msgspec.json.decode(fields[b"data"])
                outputs[stream, result["frame"], result["entity"]].append(fields[b"data"])
    return outputs


def same_bytes(url: str, earlier: Path, revision: str, scale: float) -> Row:
    """How many of the earlier revision's entries this tree publishes too, byte for byte."""
    equal = total = 0
    for seed in range(SEEDS):
        for frames in (UNCHANGED, EVERY_RULE):
            entries = traffic(seed, int(REPORTS * scale), frames, plain_ids=True)
            theirs = _outputs(url, earlier, write_config(earlier, url, frames), entries)
            unwatched = {name: frame | {"health": "off"} for name, frame in frames.items()}
            ours = _outputs(url, releases.ROOT, write_config(earlier, url, unwatched), entries)
            for key in ours.keys() | theirs.keys():
                total += max(len(ours[key]), len(theirs[key]))
                equal += sum(
                    one == other for one, other in zip(ours[key], theirs[key], strict=False)
                )
    what = f"Equal output entries on random traffic ({total - equal:,} differ)"
    return Row(what, "entries", equal, revision, total, "at least 1x")


def drain_rate(url: str, tree: Path, config: Path, entries: list[bytes]) -> float:
    """Reports a second, from the first result to the last."""
    load(url, entries)
    releases.drain(tree, config)
    with connect(url) as redis:
        first, last = (
            read(KEYS.results, count=1)[0][0] for read in (redis.xrange, redis.xrevrange)
        )
    return 1000 * len(entries) / (id_order(last)[0] - id_order(first)[0])


def speed(url: str, earlier: Path, revision: str, scale: float) -> Row:
    """The median of many rounds, in turns."""
    shape = Shape(int(300_000 * scale))
    entries = shape.entries()
    frames = shape.config(url).model_dump(exclude_unset=True)["frames"]
    config = write_config(earlier, url, frames)
    rounds = [
        [drain_rate(url, tree, config, entries) for tree in (releases.ROOT, earlier)]
        for _ in range(ROUNDS)
    ]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    return Row("Worker, default shape", "reports/s", ours, revision, theirs, "at least 0.85x")


def run(scale: float = 1, revision: str = releases.FIRST_RELEASE) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, server() as url:
        earlier = releases.unpack(revision, Path(folder))
        yield same_bytes(url, earlier, revision, scale)
        yield speed(url, earlier, revision, scale)


if __name__ == "__main__":
    show(run(1, *sys.argv[1:]))

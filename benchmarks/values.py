"""Sixteen readings a report, beside the first release given the same readings one by one."""

import os
import random
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from benchmarks.harness import Row, best_seconds, show
from benchmarks.release import drain_rate, write_config
from benchmarks.traffic import server
from fusion.fitting.methods import fit
from fusion.fitting.toml import to_toml
from tests import releases
from workers.inputs.tables.labelled import read_labelled
from workers.inputs.tables.options import TableOptions

SOURCES = [f"sensor-{index}" for index in range(16)]
HYPOTHESES = ["idle", "running", "faulty"]
ENTITIES = 1000
ROUNDS = 3
UNIT = "readings/s"
_NUMBER = {"kind": "gaussian", "mean": {"idle": 10, "running": 12, "faulty": 14}, "deviation": 3}
_STATE = {"kind": "states", "states": {name: {name: 0.4} for name in HYPOTHESES}}

Rows = list[tuple[str, dict[str, object]]]


def frames(is_mixed: bool) -> dict:
    sources = {
        name: {"model": _STATE if is_mixed and index % 2 else _NUMBER}
        for index, name in enumerate(SOURCES)
    }
    return {"bench": {"hypotheses": HYPOTHESES, "ttl": "1h", "sources": sources}}


def random_rows(count: int, is_mixed: bool) -> Rows:
    """Each row's entity and readings."""
    rows = []
    for _ in range(count):
        entity = random.randrange(ENTITIES)
        readings = [round(random.gauss(10 + 2 * (entity % 3), 3), 3) for _ in SOURCES]
        if is_mixed:
            states = [*HYPOTHESES, HYPOTHESES[entity % 3]]
            readings[1::2] = random.choices(states, k=len(SOURCES) // 2)
        rows.append((f"machine-{entity}", dict(zip(SOURCES, readings, strict=True))))
    return rows


def worker(url: str, earlier: Path, is_mixed: bool, scale: float) -> Row:
    rows = random_rows(int(60_000 * scale), is_mixed)
    encode = msgspec.json.encode
    together = [encode({"entity": entity, "values": values}) for entity, values in rows]
    apart = [
        encode({"entity": entity, "source": source, "value": value})
        for entity, values in rows[: len(rows) // 4]
        for source, value in values.items()
    ]
    config = write_config(earlier, url, frames(is_mixed))
    rounds = [
        (
            len(SOURCES) * drain_rate(url, releases.ROOT, config, together),
            drain_rate(url, earlier, config, apart),
        )
        for _ in range(ROUNDS)
    ]
    ours, theirs = map(max, zip(*rounds, strict=True))
    what = f"Worker, 16 {'numbers and states' if is_mixed else 'numbers'} a report"
    return Row(what, UNIT, ours, releases.FIRST_RELEASE, theirs, "at least 4x")


def fitted(url: str, folder: Path, scale: float) -> Row:
    """The table has times, so the fitted models may have windows, and have health limits."""
    table = folder / "labelled.csv"
    lines = [
        ",".join(map(str, [index, entity, *values.values(), HYPOTHESES[_truth_of(entity)]]))
        for index, (entity, values) in enumerate(random_rows(20_000, is_mixed=False))
    ]
    header = ",".join(["time", "entity", *SOURCES, "bench"])
    table.write_text("\n".join([header, *lines]), encoding="utf-8")
    _, samples = read_labelled(str(table), "bench", TableOptions(), print)
    learned = tomllib.loads(to_toml(fit(samples), "bench"))["frames"]
    rows = random_rows(int(60_000 * scale), is_mixed=False)
    entries = [msgspec.json.encode({"entity": entity, "values": values}) for entity, values in rows]

    def rate(tables: dict) -> float:
        config = write_config(folder, url, tables)
        return len(SOURCES) * drain_rate(url, releases.ROOT, config, entries)

    rounds = [(rate(learned), rate(frames(is_mixed=False))) for _ in range(ROUNDS)]
    ours, theirs = map(max, zip(*rounds, strict=True))
    what = "Worker, 16 numbers, config from `fit`"
    return Row(what, UNIT, ours, "`gaussian`", theirs, "at least 0.6x")


def _truth_of(entity: str) -> int:
    return int(entity.removeprefix("machine-")) % len(HYPOTHESES)


def replay(url: str, earlier: Path, scale: float) -> Row:
    rows = random_rows(int(300_000 * scale), is_mixed=False)
    start = time.time()
    lines = [
        ",".join(map(str, [round(start + index / 100, 2), entity, *values.values()]))
        for index, (entity, values) in enumerate(rows)
    ]
    table = earlier / "wide.csv"
    table.write_text("\n".join([",".join(["time", "entity", *SOURCES]), *lines]), encoding="utf-8")
    config = write_config(earlier, url, frames(is_mixed=False))

    def command(tree: Path) -> None:
        subprocess.run(
            [sys.executable, "-m", "workers", "replay", table, "--config", config],
            cwd=tree,
            env=os.environ | {"PYTHONPATH": str(tree)},
            stdout=subprocess.DEVNULL,
            check=True,
        )

    seconds = best_seconds(lambda: command(releases.ROOT), lambda: command(earlier), rounds=ROUNDS)
    ours, theirs = (len(rows) * len(SOURCES) / each for each in seconds)
    return Row("Replay, 16 columns", UNIT, ours, releases.FIRST_RELEASE, theirs, "at least 4x")


def run(scale: float = 1) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, server() as url:
        earlier = releases.unpack(releases.FIRST_RELEASE, Path(folder))
        yield worker(url, earlier, False, scale)
        yield worker(url, earlier, True, scale)
        yield fitted(url, earlier, scale)
        yield replay(url, earlier, scale)


if __name__ == "__main__":
    show(run())

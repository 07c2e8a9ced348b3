"""Sixteen readings a report, beside the first release given the same readings one by one."""

import random
import tempfile
import time
import tomllib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec

from benchmarks.harness import FIRST_VERSION, Row, best_seconds, dsfusion, first_release, show
from benchmarks.release import drain_rate
from benchmarks.traffic import server, write_config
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


def worker(url: str, folder: Path, is_mixed: bool, scale: float) -> Row:
    rows = random_rows(int(60_000 * scale), is_mixed)
    encode = msgspec.json.encode
    together = [encode({"entity": entity, "values": values}) for entity, values in rows]
    apart = [
        encode({"entity": entity, "source": source, "value": value})
        for entity, values in rows[: len(rows) // 4]
        for source, value in values.items()
    ]
    config = write_config(folder, url, frames(is_mixed))
    rounds = [
        (
            len(SOURCES) * drain_rate(url, releases.ROOT, config, together),
            drain_rate(url, first_release(), config, apart),
        )
        for _ in range(ROUNDS)
    ]
    ours, theirs = map(max, zip(*rounds, strict=True))
    what = "Numbers and states" if is_mixed else "Numbers"
    return Row(what, UNIT, ours, FIRST_VERSION, theirs, "≥4x")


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
    what = "Numbers, config from `fit`"
    return Row(what, UNIT, ours, "`gaussian`", theirs, "≥0.6x")


def _truth_of(entity: str) -> int:
    return int(entity.removeprefix("machine-")) % len(HYPOTHESES)


def replay(url: str, folder: Path, scale: float) -> Row:
    rows = random_rows(int(300_000 * scale), is_mixed=False)
    start = time.time()
    lines = [
        ",".join(map(str, [round(start + index / 100, 2), entity, *values.values()]))
        for index, (entity, values) in enumerate(rows)
    ]
    table = folder / "wide.csv"
    table.write_text("\n".join([",".join(["time", "entity", *SOURCES]), *lines]), encoding="utf-8")
    config = write_config(folder, url, frames(is_mixed=False))

    trees = releases.ROOT, first_release()
    jobs = (partial(dsfusion, "replay", table, "--config", config, tree=tree) for tree in trees)
    seconds = best_seconds(*jobs, rounds=2)
    ours, theirs = (len(rows) * len(SOURCES) / each for each in seconds)
    return Row("`replay`, wide table", UNIT, ours, FIRST_VERSION, theirs, "≥4x")


def run(scale: float = 1) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name, server() as url:
        folder = Path(name)
        yield worker(url, folder, False, scale)
        yield worker(url, folder, True, scale)
        yield fitted(url, folder, scale)
        yield replay(url, folder, scale)


if __name__ == "__main__":
    show(run())

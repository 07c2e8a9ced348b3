"""`evaluate`, `replay` and `fit` of large files, as whole commands."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import FIRST_VERSION, Row, Usage, dsfusion, first_release, python
from tests import releases

SENSORS = 16
CONFIG = """
[frames.f]
hypotheses = ["a", "b"]
ttl = "1m"
sources."s*".model = { kind = "sigmoid", threshold = 0.5, scale = 1, above = "b" }
"""
LOGISTIC = f"""
import sys, numpy
from sklearn.linear_model import LogisticRegression

columns = [("time", "S20"), ("readings", float, {SENSORS}), ("state", "S1")]
table = numpy.loadtxt(sys.argv[1], columns, delimiter=",", skiprows=1)
LogisticRegression().fit(table["readings"], table["state"] == b"b")
"""


def write_table(path: Path, count: int) -> Path:
    """A row each second, and a truth that changes every 500 rows."""
    random = np.random.default_rng()
    with path.open("w") as file:
        print("time", *(f"s{index}" for index in range(SENSORS)), "state", sep=",", file=file)
        for start in range(0, count, 500):
            label = start // 500 % 2
            seconds = np.arange(start, min(start + 500, count))
            times = np.datetime_as_string(np.datetime64("2026-01-01T00:00:00") + seconds)
            readings = random.normal(label, 1, (len(times), SENSORS)).round(3)
            for when, row in zip(times.tolist(), readings.tolist(), strict=True):
                file.write(f"{when}Z,{','.join(map(str, row))},{'ab'[label]}\n")
    return path


def write_reports(path: Path, count: int) -> Path:
    with path.open("w") as file:
        for index in range(count):
            about = f'"entity":"e{index % 1000}","source":"s{index % 7}"'
            file.write(f'{{"time":{1.8e9 + index / 1000},{about},"value":{index % 3}}}\n')
    return path


def run(scale: float = 1) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder, million = Path(name), int(1_000_000 * scale)
        config, table = folder / "dsfusion.toml", folder / "table.csv"
        config.write_text(CONFIG)

        def both(*arguments: object) -> list[Usage]:
            trees = releases.ROOT, first_release()
            return [dsfusion(*arguments, "--config", config, tree=tree) for tree in trees]

        def evaluate(rows: int) -> list[float]:
            used = both("evaluate", write_table(table, rows), "--target", "state", "--no-faults")
            return [rows / one.cpu_seconds for one in used]

        def fit(rows: int) -> float:
            return dsfusion("fit", write_table(table, rows), "--target", "state").seconds

        evaluate(5000), fit(5000)  # they compile
        ours, theirs = evaluate(million // 4)
        what = f"`evaluate --no-faults`, {million // 4:,} rows"
        yield Row(what, "rows/s", ours, FIRST_VERSION, theirs, "≥4x")
        ours, theirs = fit(million), python("-c", LOGISTIC, table).seconds
        yield Row(f"`fit`, {million:,} rows", "s", ours, "logistic regression", theirs, "<60")
        ours, theirs = both("replay", write_reports(folder / "r.jsonl", 5 * million), "--changes")
        what = f"`replay`, {5 * million:,} ordered reports"
        yield Row(what, "MB", ours.peak_mb, FIRST_VERSION, theirs.peak_mb)

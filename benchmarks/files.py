"""Reading labelled files, `evaluate`, and the memory of `replay`, beside the first release.

`python -m benchmarks.files [SCALE]`. Times are CPU seconds.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, show
from tests import releases
from workers.inputs.tables.labelled import read_labelled
from workers.inputs.tables.options import TableOptions

SENSORS = 16
CONFIG = """
[frames.f]
hypotheses = ["a", "b"]
ttl = "1m"
sources."s*".model = { kind = "sigmoid", threshold = 0.5, scale = 1, above = "b" }
"""


def rows_of(count: int) -> Iterator[tuple[str, list[float], str]]:
    """A time, the readings and the truth."""
    random = np.random.default_rng(0)
    for start in range(0, count, 500):
        label = start // 500 % 2
        seconds = np.arange(start, min(start + 500, count))
        times = np.datetime_as_string(np.datetime64("2026-01-01T00:00:00") + seconds)
        readings = random.normal(label, 1, (len(times), SENSORS)).round(3)
        for when, row in zip(times.tolist(), readings.tolist(), strict=True):
            yield f"{when}Z", row, "ab"[label]


def write_wide(path: Path, count: int) -> Path:
    with path.open("w") as file:
        print("time", *(f"s{index}" for index in range(SENSORS)), "state", sep=",", file=file)
        for when, readings, truth in rows_of(count):
            file.write(f"{when},{','.join(map(str, readings))},{truth}\n")
    return path


def write_log(path: Path, count: int) -> Path:
    with path.open("w") as file:
        file.write("time,source,value\n")
        for index, (when, readings, truth) in enumerate(rows_of(count)):
            event = f"s{index % SENSORS},{readings[0]}" if index % 500 else f"state,{truth}"
            file.write(f"{when},{event}\n")
    return path


def write_reports(path: Path, count: int) -> Path:
    with path.open("w") as file:
        for index in range(count):
            about = f'"entity":"e{index % 1000}","source":"s{index % 7}"'
            file.write(f'{{"time":{1.8e9 + index / 1000},{about},"value":{index % 3}}}\n')
    return path


def command(tree: Path, *arguments: object) -> tuple[float, float]:
    """The CPU seconds and the peak megabytes of a command, run from a folder of packages."""
    call = [sys.executable, "-m", "workers", *map(str, arguments)]
    with subprocess.Popen(call, cwd=tree, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def reading(what: str, path: Path) -> Row:
    start = time.process_time()
    read_labelled(str(path), "state", TableOptions(), print)
    middle = time.process_time()
    with path.open() as file:
        for line in file:
            line.split(",")
    return Row(what, "s", middle - start, "splitting the lines", time.process_time() - middle)


def run(scale: float = 1) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder, million = Path(name), int(1_000_000 * scale)
        trees = releases.ROOT, releases.unpack(releases.FIRST_RELEASE, folder)
        config = folder / "dsfusion.toml"
        config.write_text(CONFIG)

        def both(*arguments: object) -> list[tuple[float, float]]:
            return [command(tree, *arguments, "--config", config) for tree in trees]

        both("evaluate", write_wide(folder / "few.csv", 10), "--target", "state")  # compiles
        # A child's peak memory starts from its parent's, so this comes before the large tables.
        ours, theirs = both("replay", write_reports(folder / "r.jsonl", 5 * million), "--changes")
        what = f"replay, {5 * million:,} reports in order"
        yield Row(f"{what}, memory", "MB", ours[1], "0.1.0", theirs[1])
        yield Row(what, "s", ours[0], "0.1.0", theirs[0])
        table = write_wide(folder / "test.csv", million // 4)
        ours, theirs = both("evaluate", table, "--target", "state", "--no-faults")
        what = f"evaluate --no-faults, {million // 4:,} rows of {SENSORS} sensors"
        yield Row(what, "s", ours[0], "0.1.0", theirs[0], "at most 0.25x")
        what = f"Reading {million:,} timed rows of {SENSORS} sensors"
        yield reading(what, write_wide(folder / "wide.csv", million))
        yield reading(
            f"Reading a log of {million:,} events", write_log(folder / "log.csv", million)
        )


if __name__ == "__main__":
    show(run(*map(float, sys.argv[1:])))

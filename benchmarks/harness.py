"""What every benchmark shares: its row of the table, and how it is timed."""

import importlib
import inspect
import logging
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL
from typing import Any, NamedTuple

import click

from tests import releases

HEAD = ("| What | dsfusion | Beside | Ratio | Target |", "|---|--:|--:|--:|---|")
FIRST_VERSION = "0.1.0"


@dataclass(frozen=True)
class Row:
    """Our figure, alone or beside a peer's or a floor's from the same run."""

    what: str
    unit: str
    ours: float
    peer: str = ""
    theirs: float = 0
    target: str = ""
    """A bound on ours / theirs, such as "≥4x", or on our figure, such as "<60"."""

    def __str__(self) -> str:
        beside = f"{self.peer}: {_figure(self.theirs)}" if self.peer else ""
        ratio = f"{self.ours / self.theirs:.2f}x" if self.peer else ""
        ours = f"{_figure(self.ours)} {self.unit}"
        return f"| {self.what} | {ours} | {beside} | {ratio} | {self.target} |"


def _figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def show(rows: Iterable[Row | str]) -> list[str]:
    """Print rows as they come, and return their lines."""
    lines = []
    for row in rows:
        print(row, flush=True)
        lines.append(str(row))
    return lines


def progress(text: str) -> None:
    print(f"  {text}", file=sys.stderr, flush=True)


def measure(name: str, options: dict[str, Any]) -> list[str]:
    """Call a module's `run` with the options that it takes."""
    logging.disable(logging.WARNING)
    run = importlib.import_module(f"benchmarks.{name}").run
    taken = {key: options[key] for key in options if key in inspect.signature(run).parameters}
    if None in taken.values():
        raise click.UsageError(f"{name} needs public data; give --data FOLDER")
    return show(run(**taken))


def in_turns(*jobs: Callable[[], float], rounds: int) -> list[tuple[float, ...]]:
    """The figures that each job gives. The jobs take turns, so that drift affects them alike."""
    return list(zip(*([job() for job in jobs] for _ in range(rounds)), strict=True))


class Timed(NamedTuple):
    """How long a call took, and what it gave."""

    seconds: float
    cpu_seconds: float
    answer: Any


def timed(job: Callable[..., Any], *arguments: Any, **options: Any) -> Timed:
    clock, cpu = time.perf_counter(), time.process_time()
    answer = job(*arguments, **options)
    return Timed(time.perf_counter() - clock, time.process_time() - cpu, answer)


def best_seconds(*jobs: Callable[[], object], rounds: int = 5) -> list[float]:
    timers = (lambda job=job: timed(job).seconds for job in jobs)
    return [min(seconds) for seconds in in_turns(*timers, rounds=rounds)]


def in_fresh_process(job: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def memory_mb(pid: int, field: str = "VmHWM") -> float:
    """Its peak, or with "VmRSS" its present size. `ru_maxrss` would include its parent's."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int((status.partition(f"{field}:")[2] or "0").split()[0]) / 1024


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


class Usage(NamedTuple):
    """What a process took from its start to its end."""

    seconds: float
    cpu_seconds: float
    peak_mb: float


def python(*arguments: object, tree: Path = releases.ROOT, **variables: str) -> Usage:
    """Run Python in a folder of packages, with some more environment variables."""
    call, environment = [sys.executable, *map(str, arguments)], os.environ | variables
    start, peak_mb = time.perf_counter(), 0.0
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(call, cwd=tree, env=environment, stdout=DEVNULL, stderr=log) as process,
    ):
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak_mb = max(peak_mb, memory_mb(process.pid))
            time.sleep(min(0.02, (time.perf_counter() - start) / 100))
        _, status, used = ended
        log.seek(0)
        assert status == 0, log.read()
    return Usage(time.perf_counter() - start, used.ru_utime + used.ru_stime, peak_mb)


def dsfusion(*arguments: object, **options: Any) -> Usage:
    return python("-m", "workers", *arguments, **options)


def first_release() -> Path:
    """The folder of its packages. It is kept between runs, so its kernels compile only once."""
    folder = releases.ROOT / "build" / releases.FIRST_RELEASE
    return folder if folder.exists() else releases.unpack(releases.FIRST_RELEASE, folder)

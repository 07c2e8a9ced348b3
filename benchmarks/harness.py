"""What every benchmark shares: its row of the table, and how it is timed."""

import importlib
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """Our figure beside a peer's or a floor's, both from the same run."""

    what: str
    unit: str
    ours: float
    peer: str
    theirs: float
    target: str = ""
    """Such as "at least 4x" or "at most 2x": a bound on ours / theirs."""

    def __str__(self) -> str:
        return (
            f"| {self.what} | {_figure(self.ours)} {self.unit} | {self.peer} "
            f"| {_figure(self.theirs)} | {self.ours / self.theirs:.2f}x | {self.target} |"
        )


def _figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def best_seconds(*jobs: Callable[[], object], rounds: int = 5) -> list[float]:
    """The best time of each job. The jobs take turns, so that drift affects them alike."""
    best = [float("inf")] * len(jobs)
    for _ in range(rounds):
        for index, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def show(rows: Iterable[Row | str]) -> None:
    for row in rows:
        print(row, flush=True)


def measure(name: str, *arguments: object) -> list[str]:
    """Run one benchmark module, printing its rows as they come."""
    rows = []
    for row in importlib.import_module(f"benchmarks.{name}").run(*arguments):
        show([row])
        rows.append(str(row))
    return rows

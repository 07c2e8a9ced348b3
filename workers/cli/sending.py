"""How `publish` gets a long file, or a slow pipe, to Redis."""

import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import msgspec
from rich import progress

from fusion.errors import InputError
from fusion.report import parse_time
from workers import wire
from workers.cli import output
from workers.cli.refusals import Refusals
from workers.client import Client, PublishError
from workers.errors import UnavailableError
from workers.inputs.tables.opening import BadRow

Line = tuple[int, bytes]
"""A report's line number (0 if it has none) and its JSON."""

_PACKED = (".gz", ".parquet", ".xlsx")
"""Files whose bytes do not show how many lines they hold."""
BATCH = 10_000
LINGER_SECONDS = 0.1
"""The longest that a report waits for others to share its batch."""


def send_lines(client: Client, lines: Iterable[Line], file: str | None) -> tuple[int, Refusals]:
    """Publish, and print the reason for each refusal. Also gives how many were accepted."""
    with _progress_bar() as bar, ThreadPoolExecutor(1) as pool:
        total = None
        if file and not bar.disable and Path(file).is_file() and not file.endswith(_PACKED):
            total = _count_lines(Path(file))
        bar.add_task("", total=total, sent=0)
        sender = _Sender(client, bar)
        pool.submit(sender.flush_while_waiting)
        try:
            for line in lines:
                sender.waiting.append(line)
                if len(sender.waiting) >= BATCH or sender.failure:
                    sender.flush()
        finally:
            sender.finished.set()
            sender.flush()  # what was read before a bad row, or before a Ctrl-C, still goes out
    sender.refusals.summarise()
    return sender.accepted, sender.refusals


class _Sender:
    """Collects lines and publishes them in batches, in order, from either of two threads."""

    def __init__(self, client: Client, bar: progress.Progress) -> None:
        self.waiting: deque[Line] = deque()
        self.finished = threading.Event()
        self.failure: Exception | None = None
        self.accepted = 0
        self.refusals = Refusals()
        self._client = client
        self._bar = bar
        self._lock = threading.Lock()

    def flush_while_waiting(self) -> None:
        """Runs on a second thread, because the first may be blocked on an idle pipe."""
        while not self.finished.wait(LINGER_SECONDS):
            self.flush()

    def flush(self) -> None:
        with self._lock:
            if self.failure:
                raise self.failure
            try:
                if batch := [self.waiting.popleft() for _ in range(len(self.waiting))]:
                    self._send(batch)
            except Exception as error:
                self.failure = error
                raise

    def _send(self, lines: list[Line]) -> None:
        batch = list(self.refusals.without_bad_rows(lines))
        if len(batch) < len(lines):
            bad_rows = (data for _, data in lines if isinstance(data, BadRow))
            self._client.count_refusals(("bad_row", row.decode(), b"") for row in bad_rows)
        try:
            receipt = self._client.publish_many(data for _, data in batch)
        except PublishError as error:
            stored = output.counted(self.accepted + error.receipt.accepted, "report")
            raise UnavailableError(f"{error} (it had confirmed {stored})") from error
        for refusal in receipt.refused:
            self.refusals.add(batch[refusal.index][0], refusal.reason, refusal.detail)
        self.accepted += receipt.accepted
        self._bar.update(self._bar.task_ids[0], completed=lines[-1][0], sent=self.accepted)


def _progress_bar() -> progress.Progress:
    return progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[sent]:,} reports"),
        progress.TimeRemainingColumn(),
        console=output.console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    )


def _count_lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(partial(file.read, 1 << 20), b""))


def as_of_now(lines: Iterable[Line]) -> Iterator[Line]:
    """For `--now`: the reports in order of time, with their times removed."""
    from workers.pipeline.ordering import time_order  # loads numpy

    untimed, times_us = [], []
    for number, data in lines:
        time_us, data = _take_time(data)
        untimed.append((number, data))
        times_us.append(time_us)
    order, _ = time_order(times_us)
    return (untimed[index] for index in order.tolist())


def _take_time(data: bytes) -> tuple[int | None, bytes]:
    """A report's time in microseconds, and its JSON without it."""
    try:
        report = wire.decode(data)
        time_us = None if report.time is None else parse_time(report.time)
    except InputError:  # it is refused, with its reason, when it is sent
        return None, data
    return time_us, wire.encode(msgspec.structs.replace(report, time=None))

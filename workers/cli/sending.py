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

Line = tuple[int, bytes]
"""A report's line number (0 if it has none) and its JSON."""

BATCH = 10_000
LINGER_SECONDS = 0.1
"""The longest that a report waits for others to share its batch."""


def send_lines(client: Client, lines: Iterable[Line], file: str | None) -> tuple[int, int]:
    """Publish, and say why each refused report was. Returns how many were accepted and refused."""
    with _progress_bar() as bar, ThreadPoolExecutor(1) as pool:
        is_measurable = file and not bar.disable and Path(file).is_file()
        bar.add_task("", total=_count_lines(Path(str(file))) if is_measurable else None, sent=0)
        sender = _Sender(client, bar)
        pool.submit(sender.flush_while_waiting)
        try:
            for line in sender.refusals.without_bad_rows(lines):
                sender.waiting.append(line)
                if len(sender.waiting) >= BATCH or sender.failure:
                    sender.flush()
        finally:
            sender.finished.set()
            sender.flush()  # what was read before a bad row, or before a Ctrl-C, still goes out
    sender.refusals.summarise()
    return sender.accepted, sender.refusals.count


class _Sender:
    def __init__(self, client: Client, bar: progress.Progress) -> None:
        self.waiting: deque[Line] = deque()
        self.finished = threading.Event()
        self.failure: Exception | None = None
        self.accepted, self.refusals = 0, Refusals()
        self._client, self._bar = client, bar
        self._in_order = threading.Lock()

    def flush_while_waiting(self) -> None:
        """For a thread: the reader may be blocked on a pipe that has nothing more for now."""
        while not self.finished.wait(LINGER_SECONDS):
            self.flush()

    def flush(self) -> None:
        with self._in_order:
            if self.failure:
                raise self.failure
            try:
                if batch := [self.waiting.popleft() for _ in range(len(self.waiting))]:
                    self._send(batch)
            except Exception as error:
                self.failure = error
                raise

    def _send(self, batch: list[Line]) -> None:
        try:
            receipt = self._client.publish_many(data for _, data in batch)
        except PublishError as error:
            stored = output.counted(self.accepted + error.receipt.accepted, "report")
            raise UnavailableError(f"{error} (it had confirmed {stored})") from error
        for refusal in receipt.refused:
            self.refusals.add(batch[refusal.index][0], refusal.reason, refusal.detail)
        self.accepted += receipt.accepted
        self._bar.update(self._bar.task_ids[0], completed=batch[-1][0], sent=self.accepted)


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
    """The reports sorted by time, as `replay` sorts them, and then without their times."""
    timed, time_us = [], 0
    for number, data in lines:
        try:
            report = wire.decode(data)
            time_us = time_us if report.time is None else parse_time(report.time)
            timed.append((time_us, number, wire.encode(msgspec.structs.replace(report, time=None))))
        except InputError:  # it is refused, with its reason, when it is sent
            timed.append((time_us, number, data))
    timed.sort(key=lambda item: item[0])
    return ((number, data) for _, number, data in timed)

"""One shard's loop: read, load, step, commit.

When in doubt, it forgets everything and starts again from what Redis holds.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from fusion.errors import InputError
from fusion.report import Report
from workers.config import Config
from workers.connection import AnyRedis
from workers.counting import count
from workers.courier import Courier
from workers.entries import Entries
from workers.framing import frame_results
from workers.migration import migrate
from workers.pipeline import Batch, Output, Pipeline
from workers.store import START, Store
from workers.tally import Tally
from workers.tenure import Tenure
from workers.wire import encode

CHORE_SECONDS = 1.0
MAX_WAIT_MS = 250
MAX_STRIKES = 3
"""An entry on which the process has died this often is poison."""
_PROBATION = threading.Lock()
"""One entry at a time in the whole process, or its death would strike another shard's too."""

log = logging.getLogger(__name__)


class _Crash(Exception):
    """The pipeline failed on some entry."""


def warm(config: Config) -> None:
    """Load or compile every kernel that a batch needs."""
    pipeline = Pipeline(config, None)
    reports = [Report(frame=frame, entity="e", source="s", mass={}) for frame in config.frames]
    entries = Entries.from_stream([[b"0-1", [b"data", encode(report)]] for report in reports])
    output = pipeline.apply(pipeline.read(entries), {name: {} for name in config.frames})
    frame_results(output.results)
    count(Tally(config), output, 0)


class Shard:
    def __init__(self, config: Config, shard: int, client: AnyRedis, tally: Tally) -> None:
        self._config, self._shard, self._client, self._tally = config, shard, client, tally
        self._pipeline = Pipeline(config, shard)
        self._batch_size = config.worker.batch_size
        self.beat = 0.0
        """`time.monotonic()` of the last turn that reached Redis."""
        self.caught_up = False
        """Whether the last read left no input."""

    def run(self, stop: threading.Event) -> None:
        """Process until `stop` is set.

        Raises one of `connection.FAILURES` or `Overtaken`, after which it can be run again, or
        `ConfigError`.
        """
        while not stop.is_set():
            self.caught_up, settings = False, self._config.redis
            try:
                with (
                    Store(self._client, settings, self._shard) as store,
                    closing(Courier(self._client, settings, store)) as courier,
                ):
                    self._serve(store, courier, stop)
            except _Crash:
                log.exception("an entry crashed the engine", extra={"shard": self._shard})

    def _serve(self, store: Store, courier: Courier, stop: threading.Event) -> None:
        for _ in migrate(store, self._config, self._pipeline.engines):
            self.beat = time.monotonic()
            if stop.is_set():
                return
        tenure = Tenure(store, self._config, self._pipeline.engines, self._tally)
        tenure.audit()
        if store.count("running", 1)() > 1:
            self._creep(store, tenure, stop)
        chores_at = 0.0
        while not stop.is_set():
            if time.monotonic() >= chores_at:
                tenure.audit()
                courier.collect()
                courier.deliver()
                chores_at = time.monotonic() + CHORE_SECONDS
            elif tenure.has_forwarded and not courier.blocked:
                courier.deliver()
            tenure.has_forwarded = False
            if tenure.timers_are_due:
                tenure.run_timers()
            else:
                self._stream(store, tenure, stop, chores_at)
            self.beat = time.monotonic()
        tenure.leave()

    def _stream(self, store: Store, tenure: Tenure, stop: threading.Event, until: float) -> None:
        """Process input until a time, or until a timer or the outbox needs a turn.

        Under load, Redis writes one batch while the next is computed. It serves a connection in
        order, so a commit is held back until the reads for the next batch are ahead of it.
        """
        after, held = START, None
        reading = store.read(after, self._batch_size, wait_ms=0)
        while True:
            now_ms, replies = reading()
            busy = len(replies) == self._batch_size
            batch = self._read(replies) if replies else None
            tenure.note_time(now_ms, batch, busy)
            self.beat, self.caught_up = time.monotonic(), not replies
            after = replies[-1][0] if replies else after
            interrupted = self.beat >= until or stop.is_set() or tenure.has_forwarded
            last = interrupted or tenure.timers_are_due
            fetched = tenure.fetch(batch) if batch else None
            if busy and not last:
                reading = store.read(after, self._batch_size, wait_ms=0)
            if held:
                tenure.commit(held)
            if batch and fetched:
                fetched()
                held = tenure.prepare(self._apply(batch, tenure), after)
            else:
                held = None
            if busy and not last:
                continue
            if held:
                tenure.commit(held)
                held = None
            if last or tenure.has_forwarded:
                tenure.settle()
                return
            reading = store.read(after, self._batch_size, int(min(MAX_WAIT_MS, tenure.idle_ms)))
            tenure.settle()

    def _creep(self, store: Store, tenure: Tenure, stop: threading.Event) -> None:
        """After an unclean end, take the entries that were in hand one by one, to find poison."""
        for _ in range(2 * self._batch_size):
            now_ms, replies = store.read(START, 1, wait_ms=0)()
            if not replies or stop.is_set():
                return
            try:
                with _on_probation(store):
                    batch = self._read(replies)
                tenure.fetch(batch)()
                with _on_probation(store):
                    output = self._apply(batch, tenure)
            except _Crash as crash:
                log.exception("rejected an entry as poison", extra={"shard": self._shard})
                batch, output = _poisoned(replies, crash)
                tenure.restore_ledgers()
            tenure.note_time(now_ms, batch, busy=True)
            tenure.commit(tenure.prepare(output, replies[0][0]))
            tenure.settle()
            self.beat = time.monotonic()

    def _read(self, replies: list[Any]) -> Batch:
        try:
            return self._pipeline.read(Entries.from_stream(replies))
        except Exception as error:
            raise _Crash(type(error).__name__) from error

    def _apply(self, batch: Batch, tenure: Tenure) -> Output:
        try:
            return self._pipeline.apply(batch, tenure.states)
        except Exception as error:
            raise _Crash(type(error).__name__) from error


@contextmanager
def _on_probation(store: Store) -> Iterator[None]:
    """Leave a strike in Redis if the process dies in here. Consuming an entry clears them."""
    with _PROBATION:
        if store.count("strikes", 1)() > MAX_STRIKES:
            raise _Crash(f"the worker died on it {MAX_STRIKES} times")
        yield
        store.count("strikes", -1)()


def _poisoned(replies: list[Any], crash: _Crash) -> tuple[Batch, Output]:
    entries = Entries.from_stream(replies)
    error = InputError(
        f"data: this entry crashed the engine ({crash}); see the worker's log, report the fault, "
        "and once it is mended run `dsfusion rejected --redrive`",
        "poison",
    )
    batch = Batch(entries, {}, {0: error}, [])
    return batch, Output(rejects=batch.rejects(batch.errors), batch=batch)

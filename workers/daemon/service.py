"""What one worker and a supervisor of several have in common."""

import os
import signal
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue

from workers.config import Config
from workers.daemon.health import Health
from workers.shard.tally import Tally


class Service(ABC):
    """A loop that can be watched, woken and stopped from any thread."""

    def __init__(self, config: Config, drain: bool, tallies: Sequence[Tally]) -> None:
        self.config, self.drain = config, drain
        self.tallies = tallies
        """One for each shard."""
        self.loading = True
        """While it is, nothing is held that would have to be given back."""
        self.stopping = self.drained = False
        self._alarm: SimpleQueue[None] = SimpleQueue()  # unlike an Event, safe in a signal handler

    @abstractmethod
    def run(self) -> None:
        """Block until stopped or drained. Raises a `FusionError` when it cannot go on."""

    @abstractmethod
    def health(self) -> Health: ...

    def stop(self) -> None:
        """Ask `run` to commit what is in hand, give up its shards and return."""
        self.stopping = True
        self.wake()

    def wake(self) -> None:
        self._alarm.put(None)

    def pause(self, seconds: float) -> None:
        with suppress(Empty):
            self._alarm.get(timeout=seconds)

    @contextmanager
    def stopped_by_signals(self, exit_code: int = 0) -> Iterator[None]:
        """Stop on SIGTERM and SIGINT. A compile cannot be interrupted, so that ends the process."""

        def stop(*_: object) -> None:
            if self.loading:
                os._exit(exit_code)
            self.stop()

        before = {number: signal.signal(number, stop) for number in (signal.SIGTERM, signal.SIGINT)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

"""The base class of `Worker` and `Supervisor`."""

import os
import signal
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from workers.config import Config
from workers.daemon.health import WorkerHealth
from workers.shard.tally import Tallies
from workers.signals import Wakeup, handlers_restored, on_hangup, on_stop


class Service(ABC):
    """A main loop that any thread can wake, stop, or ask for its health."""

    def __init__(self, config: Config, drain: bool, tallies: Tallies) -> None:
        self.config = config
        """The config in force, as far as it knows."""
        self.drain = drain
        self.tallies = tallies
        self.loading = True
        """True during start-up. Nothing is held yet, so the process may exit at once."""
        self.stopping = self.drained = self.wants_reload = False
        self.wakeup = Wakeup()

    @abstractmethod
    def run(self) -> None:
        """Block until stopped or drained. Raises a `FusionError` when it cannot go on."""

    @abstractmethod
    def health(self) -> WorkerHealth: ...

    def stop(self) -> None:
        """Ask `run` to commit its current batches, give up its shards and return."""
        self.stopping = True
        self.wakeup.wake()

    def reload(self) -> None:
        """Ask `run` to put its config file in force."""
        self.wants_reload = True
        self.wakeup.wake()

    @contextmanager
    def handling_signals(self, exit_code: int = 0) -> Iterator[None]:
        """Reload on SIGHUP, and stop on SIGTERM and SIGINT.

        While loading, a stop exits at once, since a compile cannot be interrupted.
        """

        def stop() -> None:
            if self.loading:
                os._exit(exit_code)
            self.stop()

        with handlers_restored(signal.SIGINT, signal.SIGTERM):
            on_stop(stop)
            on_hangup(self.reload)
            yield

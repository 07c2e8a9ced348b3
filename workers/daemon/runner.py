"""The thread that runs one shard for a worker."""

import logging
import threading
import time
from collections.abc import Callable

from workers.daemon.health import STUCK_SECONDS
from workers.shard.loop import Shard
from workers.shard.migration import MisfitError
from workers.storage.connection import FAILURES
from workers.storage.outage import Outage
from workers.storage.store import Overtaken

_MISFIT_SECONDS = 1.0

log = logging.getLogger(__name__)


class ShardRunner:
    """Runs a shard's loop in a thread until `stop` is set, and restarts it after Redis fails."""

    def __init__(
        self,
        shard: Shard,
        number: int,
        url: str,
        on_end: Callable[[], None],
        replaces: "ShardRunner | None" = None,
    ) -> None:
        self.shard = shard
        self.stop = threading.Event()
        self.outage: Outage = replaces.outage if replaces else Outage(url, shard=number)
        self.ended = False
        self.is_switching = False
        """Whether it was stopped only to be replaced by a runner with another config."""
        self._misfit: str | None = None
        self.error: Exception | None = None
        """The error that ended the thread, if a retry could not help."""
        self._number = number
        self._on_end = on_end
        self._started_at: float = replaces._started_at if replaces else time.monotonic()
        if replaces:  # so that the worker stays ready
            shard.progress_at = replaces.shard.progress_at
        self.thread = threading.Thread(target=self._run, name=f"shard-{number}", daemon=True)
        self.thread.start()

    @property
    def working(self) -> bool:
        """Whether the loop has made progress since it started or last failed."""
        restarted_at = max(self._started_at, self.outage.failed_at)
        return not self.ended and self.shard.progress_at > restarted_at

    @property
    def misfit(self) -> str | None:
        """Why the shard cannot follow the config in force, until it does."""
        return None if self.shard.has_settled else self._misfit

    @property
    def stuck(self) -> bool:
        active_at = max(self._started_at, self.outage.failed_at, self.shard.progress_at)
        return time.monotonic() - active_at > STUCK_SECONDS

    def give_up(self) -> None:
        """Stop, and do not be replaced."""
        self.is_switching = False
        self.stop.set()

    def _run(self) -> None:
        try:
            while not self.stop.is_set():
                self.stop.wait(self._attempt())
        except Exception as error:
            self.error = error
        self.ended = True
        self._on_end()

    def _attempt(self) -> float:
        """Run the loop until it stops or fails, and return the seconds to pause."""
        try:
            self.shard.run(self.stop)
        except Overtaken:
            log.info("the shard was changed elsewhere; reloading", extra={"shard": self._number})
            return 0.05
        except MisfitError as error:  # only if a failover or a 0.1.0 worker got past the check
            if not self._misfit:
                about = {"shard": self._number, "cause": str(error)}
                log.error("the shard waits: it does not fit the config in force", extra=about)
            self._misfit = str(error)
            self.shard.has_settled = False
            self.shard.progress_at = time.monotonic()
            return _MISFIT_SECONDS
        except FAILURES as error:
            return self.outage.failed(error)
        return 0

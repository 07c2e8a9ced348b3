"""The thread that keeps one held shard going."""

import logging
import threading
import time
from collections.abc import Callable

from workers.daemon.health import STUCK_SECONDS
from workers.shard.loop import Shard
from workers.storage.connection import FAILURES
from workers.storage.outage import Outage
from workers.storage.store import Overtaken

log = logging.getLogger(__name__)


class Runner:
    """Runs a shard's loop again after each failure of Redis, until `stop` is set."""

    def __init__(self, shard: Shard, number: int, url: str, on_end: Callable[[], None]) -> None:
        self.shard = shard
        self.stop = threading.Event()
        self.outage = Outage(url, shard=number)
        self.ended = False
        self.error: Exception | None = None
        """What ended it, when trying again could not help."""
        self._number, self._on_end = number, on_end
        self._started_at = time.monotonic()
        self.thread = threading.Thread(target=self._run, name=f"shard-{number}", daemon=True)
        self.thread.start()

    @property
    def working(self) -> bool:
        """Whether the loop has turned since it started, or last failed."""
        return not self.ended and self.shard.beat > max(self._started_at, self.outage.failed_at)

    @property
    def stuck(self) -> bool:
        last_sign = max(self._started_at, self.outage.failed_at, self.shard.beat)
        return time.monotonic() - last_sign > STUCK_SECONDS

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
        except FAILURES as error:
            return self.outage.failed(error)
        return 0

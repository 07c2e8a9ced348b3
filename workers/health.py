"""How a worker is doing, and how it waits out trouble."""

import logging
import random
import time

import msgspec

from workers.connection import explain_failure

STUCK_SECONDS = 30
"""A loop that has not turned for this long is taken to hang."""

log = logging.getLogger(__name__)


class Health(msgspec.Struct, frozen=True, kw_only=True):
    """A worker at one moment."""

    loaded: bool = False
    """Whether its kernels are."""
    active: list[int] = []
    """The shards that it is processing."""
    stuck: list[str] = []
    """Why it should be restarted."""
    unready: list[str] = []
    """Why it cannot do its work just now."""
    redis_errors: int = 0
    restarts: int = 0

    @property
    def problems(self) -> list[str]:
        return self.stuck + self.unready


class Outage:
    """One loop's trouble with Redis: told when it starts, changes and ends, and waited out."""

    def __init__(self, url: str, **fields: object) -> None:
        self.cause: str | None = None
        self.errors = 0
        self.failed_at = 0.0
        self._url, self._fields = url, fields
        self._pause_seconds = 0.0

    def failed(self, error: BaseException) -> float:
        """Note a failure, and return the seconds to wait before the next try."""
        cause = str(explain_failure(error, self._url))
        if cause != self.cause:
            log.warning("Redis failed; trying again", extra=self._fields | {"cause": cause})
        self.cause, self.failed_at = cause, time.monotonic()
        self.errors += 1
        self._pause_seconds = min(max(0.05, 2 * self._pause_seconds), 1)
        return self._pause_seconds * random.uniform(0.5, 1)

    def ended(self) -> None:
        if self.cause:
            log.info("Redis works again", extra=self._fields)
        self.cause, self._pause_seconds = None, 0

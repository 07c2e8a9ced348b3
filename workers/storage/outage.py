"""Waiting out a failure of Redis, and saying so once."""

import logging
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager

from workers.errors import UnavailableError
from workers.storage.connection import FAILURES, explain_failure

log = logging.getLogger(__name__)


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
        cause = str(
            error if isinstance(error, UnavailableError) else explain_failure(error, self._url)
        )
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

    @contextmanager
    def survived(self) -> Iterator[None]:
        """End the block, without an error, if Redis fails in it."""
        try:
            yield
        except (UnavailableError, *FAILURES) as error:
            self.failed(error)
        else:
            self.ended()

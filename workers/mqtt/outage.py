"""Waiting out a failure of Redis, and saying so once."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from workers.connection import FAILURES, explain_failure
from workers.errors import UnavailableError

log = logging.getLogger(__name__)


class Outage:
    def __init__(self, url: str) -> None:
        self._url = url
        self.is_on = False

    @contextmanager
    def survived(self) -> Iterator[None]:
        """End the block, without an error, if Redis fails in it."""
        try:
            yield
        except (UnavailableError, *FAILURES) as error:
            if not self.is_on:
                told = isinstance(error, UnavailableError)
                failure = error if told else explain_failure(error, self._url)
                log.warning("waiting for Redis", extra={"error": str(failure)})
            self.is_on = True
        else:
            if self.is_on:
                log.info("Redis is back")
            self.is_on = False

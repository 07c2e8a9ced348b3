"""Posts a webhook's events until each is accepted: in order for an entity, and several at once."""

import asyncio
import logging
import math
import random
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import aiohttp

from workers.notify.messages import WebhookEvent
from workers.notify.webhook import FailedPost, Webhook

CONNECTIONS = 8
FIRST_PAUSE_SECONDS = 0.25
MAX_PAUSE_SECONDS = 30.0
REFUSALS = (400, 413, 422)
"""The statuses that blame the event itself."""
OVERLOADS = (0, 429, 502, 503, 504)
"""The statuses that never do. 0 is no answer."""
MAX_REFUSALS = 5
MAX_ERRORS = 10
MAX_SET_ASIDE_IN_A_ROW = 10
"""A receiver that refuses more than this is taken to be broken, so its events wait for it."""

log = logging.getLogger(__name__)


@dataclass
class WebhookCounts:
    """What this process has done for one webhook."""

    sent: int = 0
    failures: int = 0
    set_aside: int = 0
    lost: int = 0


class Delivery:
    """Holds the events that are not yet accepted, and runs a task for each of their entities."""

    def __init__(
        self,
        webhook: Webhook,
        session: aiohttp.ClientSession,
        tasks: asyncio.TaskGroup,
        counts: WebhookCounts,
        may_send: Callable[[], bool],
    ) -> None:
        self.unsent: dict[tuple[str, int, str], None] = {}
        """The stream, the shard and the entry id of each, oldest first."""
        self.set_aside: list[WebhookEvent] = []
        """Those that were given up on, until the caller has stored them."""
        self.in_flight = 0
        self._webhook = webhook
        self._session = session
        self._tasks = tasks
        self._counts = counts
        self._may_send = may_send
        self._queues: dict[tuple[str, str | None], deque[WebhookEvent]] = {}
        self._connections = asyncio.Semaphore(CONNECTIONS)
        self._not_before = 0.0
        self._accepted_at = 0.0
        """When the last request that was accepted began."""
        self._failures_in_a_row = 0
        self._set_aside_in_a_row = 0
        self._cause = ""

    def add(self, event: WebhookEvent) -> None:
        self.unsent[event.location] = None
        entity = event.fields.frame, event.fields.entity
        if entity not in self._queues:
            self._queues[entity] = deque()
            self._tasks.create_task(self._send_all(entity))
        self._queues[entity].append(event)

    async def _send_all(self, entity: tuple[str, str | None]) -> None:
        queue = self._queues[entity]
        while queue:
            event = queue.popleft()
            await self._send(event)
            del self.unsent[event.location]
        del self._queues[entity]

    async def _send(self, event: WebhookEvent) -> None:
        """Return once it is accepted, or once it is clear that this event is the fault."""
        first_failed_at = math.inf
        refusals = errors = 0
        for tries in count(1):
            async with self._connections:
                if not (failure := await self._try(event)):
                    return
                first_failed_at = min(first_failed_at, time.monotonic())
                next_at = time.monotonic() + _pause_seconds(tries)
                # Pause with the connection held, or a dead receiver gets a try for every entity.
                await asyncio.sleep(_pause_seconds(self._failures_in_a_row // CONNECTIONS))
            refusals += failure.status in REFUSALS
            errors += failure.status not in OVERLOADS and self._accepted_at > first_failed_at
            is_at_fault = refusals >= MAX_REFUSALS or errors >= MAX_ERRORS
            if is_at_fault and self._set_aside_in_a_row < MAX_SET_ASIDE_IN_A_ROW:
                self._give_up(event, failure)
                return
            await asyncio.sleep(next_at - time.monotonic())

    async def _try(self, event: WebhookEvent) -> FailedPost | None:
        while time.monotonic() < self._not_before or not self._may_send():
            await asyncio.sleep(FIRST_PAUSE_SECONDS)
        started_at = time.monotonic()
        self.in_flight += 1
        try:
            failure = await self._webhook.post(self._session, event)
        finally:
            self.in_flight -= 1
        cause = failure.cause if failure else ""
        if cause != self._cause:
            self._log_change(cause)
        if failure:
            self._counts.failures += 1
            self._failures_in_a_row += 1
            self._not_before = max(self._not_before, time.monotonic() + failure.retry_after_seconds)
        else:
            self._counts.sent += 1
            self._accepted_at = max(self._accepted_at, started_at)
            self._failures_in_a_row = self._set_aside_in_a_row = 0
        return failure

    def _log_change(self, cause: str) -> None:
        self._cause = cause
        fields = {"webhook": self._webhook.label}
        if cause:
            log.warning("a webhook failed; trying again", extra=fields | {"cause": cause})
        else:
            log.info("the webhook works again", extra=fields)

    def _give_up(self, event: WebhookEvent, failure: FailedPost) -> None:
        self.set_aside.append(event)
        self._set_aside_in_a_row += 1
        self._counts.set_aside += 1
        log.error(
            "set an event aside; fix the receiver, then run `dsfusion notify --resend`",
            extra={
                "webhook": self._webhook.label,
                "id": event.id,
                "entity": event.fields.entity,
                "cause": failure.cause,
            },
        )


def _pause_seconds(failures: int) -> float:
    """It doubles with each failure after the first. Jitter keeps senders from falling into step."""
    if not failures:
        return 0
    longest = min(FIRST_PAUSE_SECONDS * 2.0 ** min(failures - 1, 20), MAX_PAUSE_SECONDS)
    return longest * random.uniform(0.75, 1)

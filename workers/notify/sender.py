"""Serves one webhook while it holds its lease, and saves its progress in Redis."""

import asyncio
import logging
import time
import uuid
from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

import aiohttp
import msgspec

from workers.client.core import ClientCore
from workers.client.operations import Command
from workers.client.publishing import WAIT_MS
from workers.client.sockets import AsyncSockets
from workers.errors import UnavailableError
from workers.notify.delivery import Delivery, WebhookCounts
from workers.notify.messages import WebhookEvent, read_fields
from workers.notify.reading import Progress, WebhookReader
from workers.notify.webhook import Webhook, open_session
from workers.storage.link import Script
from workers.storage.outage import Outage
from workers.storage.replies import id_order

LEASE_SECONDS = 3.0
RENEW_SECONDS = 0.5
SAVE_SECONDS = 0.05
GRACE_SECONDS = 5.0
"""At a stop, how long to wait for the requests that are under way."""
MAX_UNSENT = 1000
"""With so many events unsent, no more are read."""
MAX_SET_ASIDE = 10_000

_WEBHOOK = Script("webhook")

log = logging.getLogger(__name__)


class LeaseEnded(Exception):
    """The lease is given up or lost, so all requests are to be cancelled."""


class WebhookSender:
    """Any number can run for a webhook. One sends, and the others stand by."""

    def __init__(self, core: ClientCore, webhook: Webhook, counts: WebhookCounts) -> None:
        self.webhook = webhook
        self.outage = Outage(core.url, webhook=webhook.label)
        self.has_started = False
        """Whether the webhook has a position, so that no later event can be missed."""
        self.is_stopping = False
        self.delivery: Delivery | None = None
        """Set while it holds the lease."""
        self._core = core
        self._sockets = AsyncSockets(core.redis, core.wait_replicas)
        self._counts = counts
        self._keys = core.keys(0).webhook(webhook.label)
        self._name = uuid.uuid4().hex
        self._leased_until = 0.0
        self._saved = b""

    @property
    def lag_seconds(self) -> float:
        """The age of the oldest unsent event. Any thread may ask."""
        unsent = self.delivery and self.delivery.unsent.copy()
        if not unsent:
            return 0
        return max(0, time.time() - id_order(next(iter(unsent))[2])[0] / 1000)

    async def run(self) -> None:
        """Return soon after `is_stopping` is set. It outlasts any failure of Redis."""
        async with open_session() as session, aclosing(self._sockets):
            while not self.is_stopping:
                pause_seconds = RENEW_SECONDS
                try:
                    await self._send_under_lease(session)
                except* LeaseEnded:
                    pause_seconds = 0
                except* UnavailableError as failures:
                    pause_seconds = self.outage.failed(failures.exceptions[0])
                self.delivery = None
                await asyncio.sleep(pause_seconds)

    async def _send_under_lease(self, session: aiohttp.ClientSession) -> None:
        stored = await self._lease(b"take", LEASE_SECONDS)
        if stored is None:
            self.has_started = True
            self.outage.ended()
            return
        # If Redis has come back empty, all that it holds is new: do not start at the end.
        saved = msgspec.json.decode(stored or self._saved or b"{}", type=Progress)
        self._saved = stored or self._saved
        reader = WebhookReader(self._core, self.webhook.streams)
        unsent = await self._sockets.run(reader.start(saved))
        async with asyncio.TaskGroup() as tasks:
            delivery = Delivery(self.webhook, session, tasks, self._counts, self._may_send)
            self._deliver(unsent, reader, delivery)
            await self._save(reader, delivery, is_forced=True)
            self.delivery = delivery
            self.has_started = True
            log.info("sending to the webhook", extra={"webhook": self.webhook.label})
            tasks.create_task(self._read(reader, delivery))
            await self._keep_saving(reader, delivery)
            raise LeaseEnded

    def _may_send(self) -> bool:
        """After a pause of this process, another may have sent an entity's later events."""
        return not self.is_stopping and time.monotonic() < self._leased_until

    async def _read(self, reader: WebhookReader, delivery: Delivery) -> None:
        while True:
            while len(delivery.unsent) >= MAX_UNSENT:
                await asyncio.sleep(SAVE_SECONDS)
            self._deliver(await self._sockets.run(reader.read()), reader, delivery)
            self.outage.ended()

    def _deliver(
        self, events: list[WebhookEvent | None], reader: WebhookReader, delivery: Delivery
    ) -> None:
        for event in filter(self.webhook.wants, filter(None, events)):
            delivery.add(event)
        if reader.lost:
            log.error(
                "events were trimmed before they were sent; raise `retention` and `retention_mb`",
                extra={"webhook": self.webhook.label, "events": reader.lost},
            )
            self._counts.lost += reader.lost
            reader.lost = 0

    async def _keep_saving(self, reader: WebhookReader, delivery: Delivery) -> None:
        while not self.is_stopping:
            await asyncio.sleep(SAVE_SECONDS)
            await self._save(reader, delivery)
        deadline = time.monotonic() + GRACE_SECONDS
        while delivery.in_flight and time.monotonic() < deadline:
            await asyncio.sleep(SAVE_SECONDS)
            await self._save(reader, delivery)
        await self._save(reader, delivery, is_forced=True, is_last=True)

    async def _save(
        self,
        reader: WebhookReader,
        delivery: Delivery,
        is_forced: bool = False,
        is_last: bool = False,
    ) -> None:
        """Save the progress if it is new, and renew the lease if that is due."""
        progress = msgspec.json.encode(Progress(reader.positions, list(delivery.unsent)))
        is_new = is_forced or progress != self._saved
        if not is_new and time.monotonic() < self._leased_until - LEASE_SECONDS + RENEW_SECONDS:
            return
        set_aside = delivery.set_aside
        delivery.set_aside = []
        seconds = 0 if is_last else LEASE_SECONDS
        if await self._lease(progress if is_new else b"", seconds, set_aside) is None:
            raise LeaseEnded
        self._saved = progress

    async def _lease(
        self, progress: bytes, seconds: float, set_aside: Sequence[WebhookEvent] = ()
    ) -> Any:
        """Take, renew or give up the lease, as webhook.lua says. None if it is not ours."""
        asked_at = time.monotonic()
        events = (part for event in set_aside for part in (*event.location, event.data))
        arguments = self._name, int(seconds * 1000), progress, MAX_SET_ASIDE, *events
        # To lose a later position would only send events again. To lose the first would skip some.
        confirm_ms = 0 if self._saved else WAIT_MS
        reply = await self._ask(("EVAL", _WEBHOOK.source, 3, *self._keys, *arguments), confirm_ms)
        self._leased_until = 0 if reply is None else asked_at + seconds
        return reply

    async def _ask(self, command: Command, confirm_ms: int = 0) -> Any:
        [reply] = await self._sockets.run(self._core.ask(0, command, confirm_ms=confirm_ms))
        return reply

    async def resend(self) -> tuple[int, list[str]]:
        """Try once each event that was set aside: how many were accepted, and why not the rest."""
        accepted = 0
        causes = []
        async with open_session() as session, aclosing(self._sockets):
            for own_id, fields in await self._ask(("XRANGE", self._keys.set_aside, "-", "+")):
                stream, shard, entry_id = (value.decode() for value in fields[1:6:2])
                key, data = self._core.keys(int(shard)).named(stream), fields[7]
                event = WebhookEvent(stream, int(shard), key, entry_id, data, read_fields(data))
                if failure := await self.webhook.post(session, event):
                    causes.append(failure.cause)
                else:
                    await self._ask(("XDEL", self._keys.set_aside, own_id))
                    accepted += 1
        return accepted, causes

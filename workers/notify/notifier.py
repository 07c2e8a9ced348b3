"""The daemon: a sender for each webhook of the config file, and their metrics."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict

from prometheus_client.core import Metric

from workers.client.core import ClientCore
from workers.config import Config, ConfigFile
from workers.config_watch import follow_edits
from workers.daemon.health import WorkerHealth
from workers.notify.delivery import WebhookCounts
from workers.notify.sender import WebhookSender
from workers.notify.webhook import Webhook, resolve

WEBHOOK_FAMILIES = {
    "webhook_sent": ("counter", "Events that the receiver accepted."),
    "webhook_failures": ("counter", "Tries that failed."),
    "webhook_set_aside": ("counter", "Events that the receiver would not accept."),
    "webhook_lost": ("counter", "Events that were trimmed before they were sent."),
    "webhook_lag_seconds": ("gauge", "The age of the oldest event that is not yet accepted."),
    "webhook_active": ("gauge", "Whether this notifier sends to the webhook."),
}
_RETRY_SECONDS = 1.0
_POLL_SECONDS = 0.05

log = logging.getLogger(__name__)


class Notifier:
    """Raises `ConfigError` for a missing secret. Given a `file`, it follows the edits of that."""

    def __init__(self, config: Config, file: ConfigFile | None = None) -> None:
        self._wanted = resolve(config.webhooks)
        self._file = file
        self._core = ClientCore(config.redis.url, config, None, None, _RETRY_SECONDS)
        self._counts = defaultdict[str, WebhookCounts](WebhookCounts)
        self._senders: dict[str, WebhookSender] = {}
        self._is_stopping = False

    def stop(self) -> None:
        """Safe in any thread, and in a signal handler."""
        self._is_stopping = True

    async def run(self) -> None:
        """Send until `stop`."""
        with closing(self._core):
            await self._run_senders()

    async def _run_senders(self) -> None:
        running: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            edits = self._file and tasks.create_task(follow_edits(self._file, self._apply))
            while running or not self._is_stopping:
                wanted = {} if self._is_stopping else self._wanted
                for label, sender in list(self._senders.items()):
                    sender.is_stopping |= wanted.get(label) != sender.webhook
                    if running[label].done():
                        del running[label], self._senders[label]
                for label in wanted.keys() - running.keys():
                    self._senders[label] = self._new_sender(wanted[label])
                    running[label] = tasks.create_task(self._senders[label].run())
                await asyncio.sleep(_POLL_SECONDS)
            if edits:
                edits.cancel()

    async def resend(self) -> dict[str, tuple[int, list[str]]]:
        """`WebhookSender.resend` for each webhook."""
        with closing(self._core):
            return {
                label: await self._new_sender(one).resend() for label, one in self._wanted.items()
            }

    def _new_sender(self, webhook: Webhook) -> WebhookSender:
        return WebhookSender(self._core, webhook, self._counts[webhook.label])

    async def _apply(self, config: Config) -> None:
        if (wanted := resolve(config.webhooks)) != self._wanted:
            log.info("the webhooks were edited", extra={"webhooks": list(wanted)})
            self._wanted = wanted

    def health(self) -> WorkerHealth:
        """A receiver that fails does not count: a restart would not help."""
        senders = self._senders.copy()
        causes = [sender.outage.cause for sender in senders.values() if sender.outage.cause]
        if not all(label in senders and senders[label].has_started for label in self._wanted):
            causes.append("starting")
        return WorkerHealth(unready=causes)

    def collect(self) -> Iterator[Metric]:
        """For prometheus_client, which calls it from another thread."""
        values = {
            label: asdict(self._counts[label])
            | {"lag_seconds": sender.lag_seconds, "active": sender.delivery is not None}
            for label, sender in self._senders.copy().items()
        }
        for name, (kind, meaning) in WEBHOOK_FAMILIES.items():
            family = Metric(f"dsfusion_{name}", meaning, kind)
            series = f"{family.name}_total" if kind == "counter" else family.name
            for label, own in values.items():
                family.add_sample(series, {"webhook": label}, own[name.removeprefix("webhook_")])
            yield family

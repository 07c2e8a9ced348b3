"""Both directions together, each with its own thread and its own connection to the broker."""

import threading
import zlib
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass

from workers.client import Client
from workers.config import Config, RedisSettings
from workers.keys import Keys
from workers.mqtt.broker import Broker, Link
from workers.mqtt.inbound import Inbound
from workers.mqtt.outbound import Outbound
from workers.mqtt.topics import Destination, Subscription, refuse_overlaps
from workers.storage.connection import connect


@dataclass(frozen=True)
class Bridge:
    broker: Broker
    subscriptions: Sequence[Subscription] = ()
    destination: Destination | None = None
    retain: bool = False
    client_id: str | None = None

    def __post_init__(self) -> None:
        refuse_overlaps([*self.subscriptions, *filter(None, [self.destination])])

    def run(self, url: str | None, config: Config | None, stop: threading.Event) -> None:
        """Until `stop` is set, or either direction meets a fault that waiting cannot mend."""
        keys = Keys((config.redis if config else RedisSettings()).namespace, 0)
        with ExitStack() as held:
            client = held.enter_context(Client(url, config=config, retry_seconds=0))
            client.backlog()  # a wrong URL is an error now, where later it is an outage
            redis = held.enter_context(connect(client.url))
            sides: list[Inbound | Outbound] = []
            if self.subscriptions:
                name = self._name(keys, "in", [pattern.filter for pattern in self.subscriptions])
                link = held.enter_context(closing(Link(self.broker, name, keep_session=True)))
                sides.append(Inbound(link, self.subscriptions, client, redis, keys))
            if self.destination:
                name = self._name(keys, "out", [self.destination.text])
                link = held.enter_context(closing(Link(self.broker, name, keep_session=False)))
                sides.append(Outbound(link, self.destination, self.retain, client, redis, keys))

            with ThreadPoolExecutor(len(sides), "mqtt") as threads:
                runs = [threads.submit(side.run, stop) for side in sides]
                wait(runs, return_when=FIRST_COMPLETED)
                stop.set()
            for run in runs:
                run.result()

    def _name(self, keys: Keys, side: str, topics: list[str]) -> str:
        """The same after a restart, and another for a bridge with other topics."""
        if self.client_id:
            return self.client_id if side == "in" else f"{self.client_id}-{side}"
        digest = zlib.crc32("\n".join([keys.namespace, *sorted(topics)]).encode())
        return f"dsfusion-{side}-{digest:08x}"

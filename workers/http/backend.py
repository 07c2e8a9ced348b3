"""What the routes share: the clients, the indexes, and the threads that blocking work runs on."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from workers.client import AsyncClient, Client
from workers.config import Config, RedisSettings
from workers.http.ingest import Ingest
from workers.http.lookups import Lookups
from workers.storage.connection import connect

if TYPE_CHECKING:
    from workers.http.index import Index

T = TypeVar("T")
RETRY_SECONDS = 1.0
"""A caller is better served by a prompt 503 than by a long wait for Redis."""


class Backend:
    def __init__(self, url: str | None, config: Config | None, max_backlog: int) -> None:
        self.client = AsyncClient(url, config=config, retry_seconds=RETRY_SECONDS)
        self.blocking = Client(url, config=config, retry_seconds=RETRY_SECONDS)
        self.namespace = (config.redis if config else RedisSettings()).namespace
        self.ingest = Ingest(self.client, max_backlog)
        self.closing = threading.Event()
        self.streams = 0
        self._config, self._redis = config, connect(self.client.url)
        self._indexes: dict[str, Index] = {}
        self._lanes = defaultdict[str, ThreadPoolExecutor](lambda: ThreadPoolExecutor(1))

    async def on(self, lane: str, work: Callable[[], T]) -> T:
        """Run on the lane's own thread, so that a compile or a sweep delays nothing else."""
        return await asyncio.wrap_future(self._lanes[lane].submit(work))

    def index(self, frame: str) -> "Index":
        from workers.http.index import Index  # with numpy, which ingestion does without

        if frame not in self._indexes:
            self._indexes[frame] = Index(frame, self.blocking, self._new_lookups, self.closing)
        return self._indexes[frame]

    @cached_property
    def lookups(self) -> Lookups:
        """For the lane "lookups" alone."""
        return self._new_lookups()

    def _new_lookups(self) -> Lookups:
        return Lookups(self._redis, self.namespace, self._config)

    async def close(self) -> None:
        self.closing.set()
        for lane in self._lanes.values():
            lane.shutdown(wait=False, cancel_futures=True)
        await self.client.aclose()
        self.blocking.close()
        self._redis.close()

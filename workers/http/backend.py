"""The state behind the routes."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar, get_args

from fusion.settings import FrameSettings
from workers.client import AsyncClient, Client
from workers.client.subscribing import Stream
from workers.config import Config
from workers.errors import ConfigError, UnavailableError
from workers.http.access import Keyring
from workers.http.connections import connection_limit
from workers.http.feeds import SharedFeed
from workers.http.ingest import Ingest
from workers.http.lookups import Lookups
from workers.http.preload import load_lookup_kernels
from workers.http.problems import ProblemError
from workers.http.rejects import RejectIndex
from workers.storage.connection import connect
from workers.wire import frame_of

if TYPE_CHECKING:
    from workers.http.index import Index

T = TypeVar("T")
RETRY_SECONDS = 1.0
"""A caller is better served by a prompt 503 than by a long wait for Redis."""
FRAMES_SECONDS = 1.0
"""How often to look for frames whose kernels are not loaded yet."""


class Backend:
    """What one server's routes share: its clients, its indexes and its threads."""

    def __init__(
        self, url: str | None, config: Config | None, max_backlog: int, keyring: Keyring
    ) -> None:
        self.keyring = keyring
        self.client = AsyncClient(url, config=config, retry_seconds=RETRY_SECONDS)
        self.blocking = Client(url, config=config, retry_seconds=RETRY_SECONDS)
        self.namespace = self.client.namespace
        self.ingest = Ingest(self.client, max_backlog)
        self.feeds = {name: SharedFeed(self.client, name) for name in get_args(Stream)}
        self.closing = threading.Event()
        self.max_connections = connection_limit()
        self.open_streams = 0
        self.has_kernels = False
        self.is_loading = False
        self._config = config
        self._redis = connect(self.client.url)
        self._indexes: dict[str, Index] = {}
        self._threads = defaultdict[str, ThreadPoolExecutor](lambda: ThreadPoolExecutor(1))
        self._lookups = defaultdict[str, Lookups](self._new_lookups)

    async def run_on(self, thread: str, work: Callable[[], T]) -> T:
        """Run blocking work on the named thread, so that a compile or a sweep delays no other."""
        return await asyncio.wrap_future(self._threads[thread].submit(work))

    async def look_up(self, thread: str, query: Callable[[Lookups], T]) -> T:
        """`run_on`, with that thread's own `Lookups`."""
        return await self.run_on(thread, partial(query, self._lookups[thread]))

    async def find_frame(self, name: str | None) -> tuple[str, FrameSettings]:
        if not (frames := await self.client.frames()):
            cause = "no worker has run here yet, so there are no frames"
            raise ProblemError(404, "no_frames", f"{cause}; start one, or give --config")
        name = frame_of(name, frames)
        return name, frames[name]

    async def load_kernels(self) -> None:
        """Load the frames' kernels, at the start and whenever the frames change. Never returns."""
        loaded = None
        while True:
            with suppress(UnavailableError, ConfigError):  # each request reports those
                frames = await self.client.frames() or {}
                if frames != loaded:
                    self.is_loading = True
                    await self.run_on("kernels", partial(load_lookup_kernels, frames))
                    self.is_loading = False
                    self.has_kernels = True
                    loaded = frames
            await asyncio.sleep(FRAMES_SECONDS)

    def index(self, frame: str) -> "Index":
        from workers.http.index import Index  # loads numpy, which ingestion does not need

        if frame not in self._indexes:
            new = Index(frame, self.blocking, self._new_lookups, self.closing)
            self._indexes.setdefault(frame, new)  # another thread may have been quicker
        return self._indexes[frame]

    @cached_property
    def rejects(self) -> RejectIndex:
        """Only for the thread "rejects"."""
        return RejectIndex(self._redis, self._new_lookups())

    def _new_lookups(self) -> Lookups:
        return Lookups(self._redis, self.namespace, self._config)

    async def close(self) -> None:
        self.closing.set()
        for thread in self._threads.values():
            thread.shutdown(wait=False, cancel_futures=True)
        for index in list(self._indexes.values()):  # a sweep would open its connections again
            await asyncio.to_thread(index.join)
        await self.client.aclose()
        self.blocking.close()
        self._redis.close()

"""The client for threads and scripts."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, Self

from fusion.result import Explanation, Result, SourceHealth
from fusion.settings import FrameSettings
from workers.client.feed import Feed, Stream, Update
from workers.client.gate import ReportLike, one_of
from workers.client.publishing import Receipt, publish_many, publish_one
from workers.client.rejects import Rejected, read_rejected, redrive
from workers.client.session import Session
from workers.client.sockets import Sockets
from workers.client.status import ShardStatus, read_backlog, read_status
from workers.config import Config


class Client:
    """Publishes reports and reads results. Threads can share one.

    The URL is `url`, else DSFUSION_REDIS_URL, else the config's. With no `config`, the client uses
    the one that the workers stored in Redis. Once Redis has answered, an outage is retried for
    `retry_seconds`; every failure of Redis is raised as `UnavailableError`.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        config: Config | Path | str | None = None,
        namespace: str | None = None,
        wait_replicas: int | None = None,
        retry_seconds: float = 10.0,
    ) -> None:
        self._session = Session(url, config, namespace, wait_replicas, retry_seconds)
        self._sockets = Sockets(self._session.redis)
        self._run = self._sockets.run
        self.url = self._session.url

    def publish(self, report: ReportLike | None = None, /, **fields: Any) -> str:
        """Send one report, given whole or as fields, and return its id. Raises `InputError`."""
        return self._run(publish_one(self._session, one_of(report, fields)))

    def publish_many(self, reports: Iterable[ReportLike]) -> Receipt:
        """Send the good reports in order. The receipt lists the others."""
        return self._run(publish_many(self._session, reports))

    def get(self, entity: str | int, frame: str | None = None) -> Result | None:
        """An entity's result as of now, or None if nothing is stored for it."""
        return self._session.read(lambda reader: reader.get(str(entity), frame))

    def explain(self, entity: str | int, frame: str | None = None) -> Explanation | None:
        """The same result, with each stored report's part in it."""
        return self._session.read(lambda reader: reader.explain(str(entity), frame))

    def sources(self, frame: str | None = None) -> list[SourceHealth]:
        """What the workers have seen of each source."""
        return self._session.read(lambda reader: reader.sources(frame))

    def position(self, stream: Stream = "results") -> str:
        """The position just after the newest update."""
        return self._run(Feed(self._session, stream, None).start())

    def subscribe(self, stream: Stream = "results", after: str | None = None) -> Iterator[Update]:
        """Every update after a position: by default from this call on, or from "start".

        Raises `GapError` rather than skip one.
        """
        return chain.from_iterable(self.batches(stream, after))

    def batches(
        self, stream: Stream = "results", after: str | None = None
    ) -> Iterator[list[Update]]:
        """The same in lists, with an empty one after each second of silence."""
        feed = Feed(self._session, stream, after)
        self._run(feed.start())
        return iter(lambda: self._run(feed.read()), None)

    def frames(self) -> Mapping[str, FrameSettings] | None:
        """What reports are checked against: None with no config, if no worker has ever run."""
        self._run(self._session.read_layout())
        return self._session.gate.frames

    def status(self) -> list[ShardStatus]:
        """Each shard's worker, backlog and size."""
        return self._run(read_status(self._session))

    def backlog(self) -> int:
        """How many reports wait for a worker."""
        return self._run(read_backlog(self._session))

    def rejected(self, limit: int = 100, reason: str | None = None) -> list[Rejected]:
        """The entries that workers refused, newest first."""
        return self._run(read_rejected(self._session, limit, reason))

    def redrive(self, reason: str | None = None) -> int:
        """Move rejected entries back to the evidence stream, and return how many."""
        return self._run(redrive(self._session, reason))

    def close(self) -> None:
        self._sockets.close()
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

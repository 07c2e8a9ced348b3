"""The client for threads and scripts."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

from fusion.mute import Mute
from fusion.result import Explanation, HealthEvent, Result, SourceHealth
from fusion.settings import FrameSettings
from workers.client.base import BaseClient
from workers.client.muting import send_mute
from workers.client.operations import T
from workers.client.preparing import ReportLike, report_or_fields
from workers.client.publishing import Receipt, publish_many, publish_one
from workers.client.refusals import Refused, count_refusals
from workers.client.rejects import Rejected, read_rejected, redrive
from workers.client.sockets import Sockets
from workers.client.status import ShardStatus, read_backlog, read_status
from workers.client.subscribing import Stream, Subscriber, Update
from workers.client.truths import send_truth
from workers.history.answers import HistoryPage, Truth
from workers.history.moments import Moment

if TYPE_CHECKING:
    from workers.client.reader import Reader


class Client(BaseClient[Sockets]):
    """Publishes reports and reads results. Threads can share one.

    The URL is `url`, else DSFUSION_REDIS_URL, else the config's. The frames are those of the config
    in force, or of `config` until a worker has run. Once Redis has answered, an outage is retried
    for `retry_seconds`; every failure of Redis is raised as `UnavailableError`.
    """

    _pool_class = Sockets

    def publish(self, report: ReportLike | None = None, /, **fields: Any) -> str:
        """Send one report, given whole or as fields, and return its id. Raises `InputError`.

        If only some of its `values` are unusable, it is sent, and a warning is logged for each.
        """
        return self._sockets.run(publish_one(self._core, report_or_fields(report, fields)))

    def publish_many(self, reports: Iterable[ReportLike]) -> Receipt:
        """Send the good reports in order. The receipt lists the others, and unusable readings."""
        return self._sockets.run(publish_many(self._core, reports))

    def count_refusals(self, refused: Iterable[Refused]) -> None:
        """Count input that you refused yourself, each as its reason, a message and its bytes.

        `publish` and `publish_many` count their own. If Redis does not take it, nothing is raised.
        """
        self._sockets.run(count_refusals(self._core, refused))

    def get(self, entity: str | int, frame: str | None = None) -> Result | None:
        """An entity's result as of now, or None if nothing is stored for it."""
        return self._read(lambda reader: reader.get(str(entity), frame))

    def explain(
        self, entity: str | int, frame: str | None = None, at: Moment | None = None
    ) -> Explanation | None:
        """The same result as `get`, with what each stored report contributes to it.

        With `at`, a time or a result's `cause`, it is the `PastExplanation` as of then.
        """
        if at is None:
            return self._read(lambda reader: reader.explain(str(entity), frame))
        return self._read(lambda reader: reader.explain_at(str(entity), frame, at))

    def history(
        self,
        entity: str | int,
        frame: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        limit: int = 50,
        after: str | None = None,
    ) -> HistoryPage:
        """An entity's results, newest first. For more, give the page's `next` as `after`."""
        question = str(entity), frame, (since, until), limit, after
        return self._read(lambda reader: reader.history(*question))

    def truth(
        self,
        entity: str | int,
        hypothesis: str,
        frame: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> Truth:
        """Record what was really so: by default from now until the entity's next such truth."""
        return self._sockets.run(send_truth(self._core, entity, hypothesis, frame, since, until))

    def sources(self, frame: str | None = None) -> list[SourceHealth]:
        """Each source's statistics: its reports, trust, dissent and state."""
        return self._read(lambda reader: reader.sources(frame))

    def health(self, frame: str | None = None) -> list[HealthEvent]:
        """Each source that is unhealthy or muted now, as the event that said so."""
        return self._read(lambda reader: reader.health(frame))

    def mute(
        self,
        source: str | int,
        entity: str | int | None = None,
        frame: str | None = None,
        duration: float | str | None = None,
    ) -> bool:
        """Leave a source out, for one entity or all, for a time such as "1h" or until `unmute`.

        Returns True once workers have applied it, or False if it still waits for one.
        """
        mute = Mute.ending(source, entity, frame).lasting(duration)
        return self._sockets.run(send_mute(self._core, mute))

    def unmute(
        self, source: str | int, entity: str | int | None = None, frame: str | None = None
    ) -> bool:
        """End a source's mute for one entity, or all of its mutes. Returns as `mute` does."""
        return self._sockets.run(send_mute(self._core, Mute.ending(source, entity, frame)))

    def _read(self, query: Callable[["Reader"], T]) -> T:
        return self._sockets.run(self._core.read(query))

    def position(self, stream: Stream = "results") -> str:
        """The position just after the newest update."""
        return self._sockets.run(Subscriber(self._core, stream, None).start())

    def subscribe(self, stream: Stream = "results", after: str | None = None) -> Iterator[Update]:
        """Every update after a position: by default from this call on, or from "start".

        Raises `GapError` rather than skip one.
        """
        return chain.from_iterable(self.batches(stream, after))

    def batches(
        self, stream: Stream = "results", after: str | None = None
    ) -> Iterator[list[Update]]:
        """The same updates as `subscribe`, in lists. Each idle second gives an empty list."""
        subscriber = Subscriber(self._core, stream, after)
        self._sockets.run(subscriber.start())
        return iter(lambda: self._sockets.run(subscriber.read()), None)

    def frames(self) -> Mapping[str, FrameSettings] | None:
        """The frames that reports are checked against. None if neither we nor Redis have any."""
        self._sockets.run(self._core.refresh())
        return self._core.preparer.frames

    def status(self) -> list[ShardStatus]:
        """Each shard's worker, backlog and size."""
        return self._sockets.run(read_status(self._core))

    def backlog(self) -> int:
        """How many reports wait for a worker."""
        return self._sockets.run(read_backlog(self._core))

    def rejected(self, limit: int = 100, reason: str | None = None) -> list[Rejected]:
        """The entries that workers refused, newest first."""
        return self._sockets.run(read_rejected(self._core, limit, reason))

    def redrive(self, reason: str | None = None) -> int:
        """Move rejected entries back to the evidence stream, and return how many."""
        return self._sockets.run(redrive(self._core, reason))

    def close(self) -> None:
        """Close the connections to Redis. Leaving a `with` block does the same."""
        self._sockets.close()
        self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

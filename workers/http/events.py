"""Changes, results and health events as server-sent events. An id is a position to resume from."""

import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import ExitStack, aclosing, contextmanager
from typing import NamedTuple

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from workers.client import GapError, Update
from workers.client.short_positions import ShortSubscriber
from workers.client.subscribing import Stream
from workers.errors import UnavailableError
from workers.http.access import Grant, grant_of
from workers.http.backend import Backend
from workers.http.feeds import SharedFeed, UpdateBatch
from workers.http.problems import RETRY_SOON, Problem, ProblemError
from workers.http.schemas import StreamQuery
from workers.wire import decode_event, read_subject

MAX_STREAMS = 256
"""Each that is behind the others holds a connection to Redis."""
HEARTBEAT_SECONDS = 15.0
"""Proxies close a connection that stays silent."""
MAX_ID_BYTES = 2048
"""A longer position, such as the Python client's, is accepted but not sent back as an id."""
_HEADERS = {"X-Accel-Buffering": "no"}
_MEDIA_TYPE = "text/event-stream"


async def changes(backend: Backend, request: Request, query: StreamQuery) -> Response:
    """Each result whose decision or status changed, as server-sent events."""
    return await _open(backend, "changes", request, query)


async def results(backend: Backend, request: Request, query: StreamQuery) -> Response:
    """Every result, as server-sent events."""
    return await _open(backend, "results", request, query)


async def health_events(backend: Backend, request: Request, query: StreamQuery) -> Response:
    """The start and the end of each source's trouble, as server-sent events."""
    return await _open(backend, "health", request, query)


class StreamFilter(NamedTuple):
    """Which events one client gets."""

    frame: str | None
    entity: str | None
    grant: Grant
    by_source: bool

    def render(self, batch: UpdateBatch) -> bytes:
        """The text is kept with the batch, for the other clients that have this filter."""
        if not batch.updates:
            return b""
        if self.entity is not None or self.by_source:
            return self._text(batch)
        if self.frame not in batch.texts:
            batch.texts[self.frame] = self._text(batch)
        return batch.texts[self.frame]

    def _text(self, batch: UpdateBatch) -> bytes:
        chosen: list[Update] = batch.updates if self.entity is None else batch.about(self.entity)
        if self.frame is not None:
            chosen = [one for one in chosen if read_subject(one.data).frame == self.frame]
        if self.by_source:
            chosen = [one for one in chosen if self.grant.has_source(decode_event(one.data).source)]
        events = [b"id: %b\ndata: %b\n\n" % (one.position.encode(), one.data) for one in chosen]
        # Send the position even if its update is filtered out. Otherwise a reader with few matches
        # would resume from an old position, which may have been trimmed.
        if not chosen or chosen[-1] is not batch.updates[-1]:
            events.append(b"id: %b\n\n" % batch.updates[-1].position.encode())
        return b"".join(events)


class EventStream(StreamingResponse):
    """A response that runs `on_end` however it ends, even if its events never start."""

    def __init__(self, events: AsyncGenerator[bytes, None], on_end: ExitStack) -> None:
        super().__init__(events, 200, _HEADERS, _MEDIA_TYPE)
        self._events = events
        self._on_end = on_end

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._on_end:
            async with aclosing(self._events):
                await super().__call__(scope, receive, send)


async def _open(backend: Backend, stream: Stream, request: Request, query: StreamQuery) -> Response:
    """Start a stream of events.

    A browser stops reconnecting after any answer but 200. So a request that resumes is answered
    without asking Redis, which may be down.
    """
    grant = grant_of(request)
    authorization = request.headers.get("authorization", "")

    def may_go_on() -> bool:
        return not backend.closing.is_set() and backend.keyring.find(authorization) == grant

    with ExitStack() as held:
        held.enter_context(_counted(backend))
        after = request.headers.get("last-event-id")
        if not after and query.frame is not None:
            await backend.find_frame(query.frame)
        after = after or query.after
        subscriber = ShortSubscriber(backend.client, stream, after)
        if request.method == "HEAD":
            return StreamingResponse((), 200, _HEADERS, _MEDIA_TYPE)
        after = after or await subscriber.start_now()
        by_source = stream == "health" and bool(grant.sources)
        wanted = StreamFilter(query.frame, query.entity, grant, by_source)
        events = _events(backend.feeds[stream], after, wanted, may_go_on)
        return EventStream(events, held.pop_all())


@contextmanager
def _counted(backend: Backend) -> Iterator[None]:
    """Count a stream before anything is awaited, or many that open at once would all get in."""
    limit = min(MAX_STREAMS, backend.max_connections * 2 // 3)
    if backend.open_streams >= limit:
        detail = f"{limit} streams are open; close one, or run another server"
        raise ProblemError(503, "busy", detail, RETRY_SOON)
    backend.open_streams += 1
    try:
        yield
    finally:
        backend.open_streams -= 1


async def _events(
    feed: SharedFeed, after: str, wanted: StreamFilter, may_go_on: Callable[[], bool]
) -> AsyncGenerator[bytes, None]:
    first_id = b"id: %b\n" % after.encode() if len(after) <= MAX_ID_BYTES else b""
    yield b"retry: 1000\n%b\n" % first_id
    sent_at = time.monotonic()
    try:
        async with aclosing(feed.batches(after)) as batches:
            async for batch in batches:
                if not may_go_on():
                    return
                if isinstance(batch, GapError):
                    text = b"id: %b\n%b" % (batch.position.encode(), _notice("gap", str(batch)))
                else:
                    text = wanted.render(batch)
                if text or time.monotonic() > sent_at + HEARTBEAT_SECONDS:
                    yield text or b":\n\n"
                    sent_at = time.monotonic()
    except UnavailableError as error:
        yield _notice("unavailable", wanted.grant.safe_detail("unavailable", str(error)))


def _notice(kind: str, detail: str) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (
        kind.encode(),
        msgspec.json.encode(Problem(kind, detail)),
    )

"""Changes, results and health events as server-sent events. An id is a position to resume from."""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, contextmanager

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from workers.client import GapError, Update
from workers.client.ordered import OrderedSubscriber
from workers.client.subscribing import Stream
from workers.errors import UnavailableError
from workers.http.backend import Backend
from workers.http.problems import RETRY_SOON, Problem, ProblemError
from workers.http.queries import find_frame
from workers.http.schemas import StreamQuery
from workers.wire import read_subject

MAX_STREAMS = 256
"""Each holds a connection to Redis."""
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


class EventStream(StreamingResponse):
    """A response that runs `on_end` however it ends, even if its events never start."""

    def __init__(self, events: AsyncIterator[bytes], on_end: ExitStack) -> None:
        super().__init__(events, 200, _HEADERS, _MEDIA_TYPE)
        self._on_end = on_end

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._on_end:
            await super().__call__(scope, receive, send)


async def _open(backend: Backend, stream: Stream, request: Request, query: StreamQuery) -> Response:
    """Start a stream of events.

    A browser stops reconnecting after any answer but 200. So a request that resumes is answered
    without asking Redis, which may be down.
    """

    def is_wanted(update: Update) -> bool:
        if query.frame is None and query.entity is None:
            return True
        subject = read_subject(update.data)
        return subject.matches(query.frame, query.entity)

    with ExitStack() as held:
        held.enter_context(_counted(backend))
        after = request.headers.get("last-event-id")
        if not after and query.frame is not None:
            await find_frame(backend, query.frame)
        after = after or query.after
        subscriber = OrderedSubscriber(backend.client, stream, after)
        if request.method == "HEAD":
            return StreamingResponse((), 200, _HEADERS, _MEDIA_TYPE)
        after = after or await subscriber.start_now()
        return EventStream(_events(backend, subscriber, after, is_wanted), held.pop_all())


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
    backend: Backend, subscriber: OrderedSubscriber, after: str, is_wanted: Callable[[Update], bool]
) -> AsyncIterator[bytes]:
    first_id = b"id: %b\n" % after.encode() if len(after) <= MAX_ID_BYTES else b""
    yield b"retry: 1000\n%b\n" % first_id
    sent_at = time.monotonic()
    while not backend.closing.is_set():
        try:
            text = _render(await subscriber.next_batch(), is_wanted)
        except GapError as gap:
            text = b"id: %b\n%b" % (gap.position.encode(), _notice("gap", gap))
        except UnavailableError as error:
            yield _notice("unavailable", error)
            return
        if text or time.monotonic() > sent_at + HEARTBEAT_SECONDS:
            yield text or b":\n\n"
            sent_at = time.monotonic()


def _render(updates: list[Update], is_wanted: Callable[[Update], bool]) -> bytes:
    events = [
        b"id: %b\ndata: %b\n\n" % (update.position.encode(), update.data)
        for update in filter(is_wanted, updates)
    ]
    # Send the position even if its update is filtered out. Otherwise a reader with few matches
    # would resume from an old position, which may have been trimmed.
    if updates and not is_wanted(updates[-1]):
        events.append(b"id: %b\n\n" % updates[-1].position.encode())
    return b"".join(events)


def _notice(kind: str, error: Exception) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (
        kind.encode(),
        msgspec.json.encode(Problem(kind, str(error))),
    )

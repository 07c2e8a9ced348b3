"""Answers the usual post of a few reports without the app, whose layers cost more than the work.

It only ever answers 202. Any request that would get another answer is left to the app.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

from fusion.errors import InputError
from workers.client import Receipt
from workers.http import access
from workers.http.backend import Backend
from workers.http.connections import HttpConnection
from workers.http.grouping import FutureReceipt
from workers.http.guard import ON_API_ANSWERS, admit
from workers.http.ingest import WRITE_IN_SCOPE
from workers.http.problems import ProblemError, answer

MAX_QUICK_BYTES = 16 * 1024


class QuickPostConnection(HttpConnection):
    """Holds a small post back from the app until its body has come, or for a second at most."""

    def __init__(self, *arguments: Any, backend: Backend, **options: Any) -> None:
        super().__init__(*arguments, limit=backend.max_connections, **options)
        self._backend = backend
        self._held: dict[bytes, bytes] | None = None
        """The headers of the request that is held back."""

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        is_post = self.url == b"/v1/reports" and cycle.scope["method"] == "POST"
        is_arriving = cycle is self.cycle and cycle.more_body and not self.expect_100_continue
        if is_post and is_arriving and cycle.keep_alive and app is self.app:
            headers = dict(reversed(list(cycle.scope["headers"])))
            size = int(headers.get(b"content-length", 0))
            if 0 < size <= MAX_QUICK_BYTES and b"content-encoding" not in headers:
                self._held = headers
                return
        super()._start_asgi_task(cycle, app)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if self._held and (write := self._start_write(self._held)):
            self._held = None
            write.add_done_callback(partial(self._finish, self.cycle))
        self._release()

    def drop_if_stalled(self) -> None:
        self._release()
        super().drop_if_stalled()

    def _release(self) -> None:
        if self._held:
            self._held = None
            super()._start_asgi_task(self.cycle, self.app)

    def _start_write(self, headers: dict[bytes, bytes]) -> FutureReceipt | None:
        with suppress(ProblemError, InputError):
            grant = admit(self._backend.keyring, headers, is_api=True)
            grant.check(access.PUBLISH)
            return self._backend.ingest.start_write(grant, bytes(self.cycle.body))
        return None

    def _finish(self, cycle: RequestResponseCycle, write: FutureReceipt) -> None:
        is_stored = not write.exception() and not write.result().refused
        can_write = not (self.transport.is_closing() or self.flow.write_paused)
        if not (is_stored and can_write and cycle.keep_alive):
            scope: Any = cycle.scope
            scope[WRITE_IN_SCOPE] = write
            super()._start_asgi_task(cycle, self.app)
            return
        self.transport.write(_accepted(write.result().accepted, *cycle.default_headers))
        cycle.response_started = cycle.response_complete = True
        self.on_response_complete()


@lru_cache(maxsize=64)
def _accepted(count: int, *server_headers: tuple[bytes, bytes]) -> bytes:
    response = answer(Receipt(count), 202)
    headers: Iterable[tuple[bytes, bytes]] = *server_headers, *response.raw_headers, *ON_API_ANSWERS
    lines = b"".join(b"%b: %b\r\n" % header for header in headers)
    return b"HTTP/1.1 202 Accepted\r\n%b\r\n%b" % (lines, bytes(response.body))

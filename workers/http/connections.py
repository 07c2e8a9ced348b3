"""Keeps silent and slow clients from using up the server's connections."""

import asyncio
import sys
import time
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from workers.http.bodies import BODY_SECONDS
from workers.storage.open_files import SPARE, raise_file_limit, require_files

MAX_CONNECTIONS = 1000
MIN_CONNECTIONS = 32
MAX_HEADER_BYTES = 64 * 1024
HEADERS_SECONDS = 10.0
STALL_SECONDS = BODY_SECONDS + 15.0
"""For a client that stops sending its body, or reading the answer. A slow post gets 408 first."""

_BUSY = b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\n\r\n"


def connection_limit() -> int:
    """As many as the limit on open files allows, if each also has a connection to Redis."""
    require_files(2 * MIN_CONNECTIONS, "`serve`")
    return min(MAX_CONNECTIONS, (raise_file_limit() - SPARE) // 2)


class HttpConnection(HttpToolsProtocol):
    """A connection that is dropped if its client keeps it waiting: in time, or to make room."""

    def __init__(self, *arguments: Any, limit: int, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._limit = limit
        self._since = time.monotonic()
        """When the wait for the client began. Bytes that trickle in do not move it."""
        self._header_bytes = 0
        """How much has come since headers last ended, or a body went on. httptools has no limit."""
        self._data = b""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        if len(self.connections) >= self._limit:
            waiting = [
                other
                for other in self.connections
                if isinstance(other, HttpConnection) and other._is_waiting_for_client()
            ]
            if waiting:
                min(waiting, key=lambda other: other._since)._drop()
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        self._data = data
        super().data_received(data)
        self._data = b""
        if self._header_bytes > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers have over {MAX_HEADER_BYTES:,} bytes.")

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def _should_upgrade(self) -> bool:
        return True

    def handle_websocket_upgrade(self) -> None:
        """Ignore any offer to upgrade, such as Java's to HTTP/2, by parsing the request without it.

        httptools stops at the end of such a request's headers, and would drop its body.
        """
        stop = sys.exception()
        kept = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        if not stop or len(kept) == len(self.headers):  # CONNECT
            self.send_400_response("Invalid HTTP request received.")
            return
        line = b"%b %b HTTP/1.1\r\n" % (self.parser.get_method(), self.url)
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(b"".join([line, *kept, b"\r\n", self._data[stop.args[0] :]]))

    def on_response_complete(self) -> None:
        self._since = time.monotonic()
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._since = time.monotonic()
        super().pause_writing()

    def drop_if_stalled(self) -> None:
        is_under_way = self._has_request() or self.transport.get_write_buffer_size()
        allowed_seconds = STALL_SECONDS if is_under_way else HEADERS_SECONDS
        if self._is_waiting_for_client() and time.monotonic() > self._since + allowed_seconds:
            self._drop()

    def _has_request(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _is_waiting_for_client(self) -> bool:
        return not self._has_request() or self.cycle.more_body or self.flow.write_paused

    def _drop(self) -> None:
        if self.cycle is None or not self.cycle.response_started:
            self.transport.write(_BUSY)
        self.transport.abort()  # `close` would wait for the client to read
        self.connections.discard(self)

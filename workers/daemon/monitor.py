"""The HTTP server for /metrics, /healthz and /readyz."""

import errno
import logging
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from http import HTTPStatus
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler

from workers.daemon.health import WorkerHealth
from workers.daemon.metrics import Collector
from workers.daemon.service import Service
from workers.errors import ConfigError
from workers.listening import METRICS_PORT, inherited_listener

MAX_CONNECTIONS = 64
"""Each takes a thread and a descriptor from the worker."""

log = logging.getLogger(__name__)


def monitor(service: Service, host: str, port: int | None) -> AbstractContextManager[None]:
    """`serve_metrics` for a worker."""
    return serve_metrics(Collector(service), service.health, host, port, METRICS_PORT)


@contextmanager
def serve_metrics(
    collector: Any,
    health: Callable[[], WorkerHealth],
    host: str,
    port: int | None,
    default_port: int,
) -> Iterator[None]:
    """Serve in the background, unless `port` is 0.

    With no `port`, the default is taken once it is free. So a standby on the same machine takes
    over the metrics address of the worker that it replaces.
    """
    if port == 0:
        yield
        return
    with _Server(collector, health, host, port or default_port) as server:
        try:
            server.listen()
        except OSError as error:
            if port or error.errno != errno.EADDRINUSE:
                cause = str(error.strerror).partition(" (")[0]
                raise ConfigError(
                    f"cannot serve metrics on {server.address}: {cause}; "
                    "give another --metrics-host or --metrics-port, or port 0 for none"
                ) from None
            log.warning(
                "the metrics port is in use; no metrics until it is free, or give --metrics-port",
                extra={"address": server.address},
            )
        thread = threading.Thread(target=server.run, name="monitor", daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.closing.set()
            thread.join()


class _Server(socketserver.ThreadingTCPServer):
    """Answers requests until `closing` is set. If it has no port yet, it retries each second."""

    daemon_threads = True
    timeout = 0.25
    request_queue_size = 1024

    def __init__(
        self, collector: Any, health: Callable[[], WorkerHealth], host: str, port: int
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self._host_and_port = host, port
        self.health = health
        self.closing = threading.Event()
        self.listening = False
        self.has_asked: dict[socket.socket, bool] = {}
        """For each open connection, oldest first, whether its whole request has come."""
        self._room = threading.Semaphore(MAX_CONNECTIONS)
        registry = CollectorRegistry(auto_describe=False)
        registry.register(collector)
        super().__init__((host, port), _Handler.factory(registry), bind_and_activate=False)

    def listen(self) -> None:
        """Each try has a new socket: one that could bind but not listen cannot bind again."""
        listener = inherited_listener() or socket.create_server(
            self._host_and_port,
            family=self.address_family,
            dualstack_ipv6=self.address_family == socket.AF_INET6,
        )
        self.socket.close()
        self.socket = listener
        self.server_activate()
        self.listening = True
        log.info("serving metrics", extra={"url": f"http://{self.address}/metrics"})

    def run(self) -> None:
        while not self.listening and not self.closing.wait(1):
            with suppress(OSError):
                self.listen()
        while not self.closing.is_set():
            self.handle_request()

    def process_request(self, request: Any, client_address: Any) -> None:
        """Make room by dropping the oldest connection, and a silent one if there is any."""
        has_asked = self.has_asked.copy()
        if len(has_asked) >= MAX_CONNECTIONS:
            oldest = min(has_asked, key=has_asked.__getitem__)
            with suppress(OSError):
                oldest.shutdown(socket.SHUT_RDWR)  # its thread wakes, and closes it
        self._room.acquire()
        self.has_asked[request] = False
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        super().close_request(request)
        if self.has_asked.pop(request, None) is not None:
            self._room.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a scraper may hang up
            log.exception("a request for metrics failed")


class _Handler(MetricsHandler):
    """Adds the two health checks to prometheus_client's handler."""

    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        self.server.has_asked[self.request] = True
        match self.path.partition("?")[0]:
            case "/metrics":
                super().do_GET()
            case "/healthz":
                self._reply_health(self.server.health().stuck)
            case "/readyz":
                self._reply_health(self.server.health().problems)
            case _:
                self._reply(HTTPStatus.NOT_FOUND, "try /metrics, /healthz or /readyz")

    def _reply_health(self, problems: list[str]) -> None:
        status = HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK
        self._reply(status, "\n".join(dict.fromkeys(problems)) or "ok")

    def _reply(self, status: HTTPStatus, text: str) -> None:
        body = f"{text}\n".encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

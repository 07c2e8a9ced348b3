"""The HTTP server: it listens, and on a stop lets open requests finish."""

import asyncio
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import uvicorn
import uvloop

from workers.config import HOST, Config, ConfigFile
from workers.config_watch import follow_edits
from workers.errors import ConfigError
from workers.http.access import Keyring
from workers.http.app import create_app
from workers.http.backend import Backend
from workers.http.connections import HttpConnection
from workers.http.guard import is_loopback
from workers.http.quick_posts import QuickPostConnection
from workers.listening import inherited_listener

MAX_BACKLOG = 1_000_000
MIN_TOKEN_LENGTH = 16
GRACE_SECONDS = 10
_ACCEPTED_AT_ONCE = 16
"""Few, because each takes a descriptor before an idle connection can make room for it."""
_LISTEN_QUEUE = 2048


class HttpServer(uvicorn.Server):
    """Serves the API and the live page, and listens as soon as it is made.

    It follows the config in force, and `config` only until a worker has run. Tokens are those
    of `config`, and then of each edit of `file`.
    """

    def __init__(
        self,
        url: str | None,
        config: Config | None,
        *,
        file: ConfigFile | None = None,
        host: str = HOST,
        port: int = 0,
        token: str | None = None,
        max_backlog: int = MAX_BACKLOG,
    ) -> None:
        keyring = Keyring(token, config.http.tokens if config else ())
        _check_token(token, host, keyring)
        self.backend = Backend(url, config, max_backlog, keyring)
        self._file = file
        self._listener = _listen(host, port)
        port = self._listener.getsockname()[1]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        limit = self.backend.max_connections
        settings = uvicorn.Config(
            create_app(self.backend),
            http=cast(Any, partial(QuickPostConnection, backend=self.backend)),
            backlog=_ACCEPTED_AT_ONCE,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            # Reached only if no connection is idle. The margin is for those that were just dropped.
            limit_concurrency=limit + 2 * _ACCEPTED_AT_ONCE,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        super().__init__(settings)

    def serve_until_stopped(self) -> None:
        uvloop.run(self.serve([self._listener]))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._listener.listen(_LISTEN_QUEUE)  # asyncio takes one number for both
        self._tasks = [asyncio.create_task(self.backend.load_kernels())]
        if self._file:
            self._tasks.append(asyncio.create_task(follow_edits(self._file, self._take_tokens)))

    async def _take_tokens(self, config: Config) -> None:
        self.backend.keyring.replace(config.http.tokens)

    async def on_tick(self, counter: int) -> bool:
        for task in self._tasks:
            if task.done():
                task.result()  # a server that could never be ready, or revoke a token, must stop
        if counter % 10 == 0:
            for connection in list(self.server_state.connections):
                cast(HttpConnection, connection).drop_if_stalled()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for task in self._tasks:
            task.cancel()
        self.backend.closing.set()  # event streams never end by themselves
        await super().shutdown(sockets)
        await self.backend.close()

    @contextmanager
    def in_thread(self) -> Iterator[str]:
        """Serve in the background, and yield the URL."""
        thread = threading.Thread(target=self.serve_until_stopped, name="http", daemon=True)
        thread.start()
        try:
            yield self.url
        finally:
            self.should_exit = True
            thread.join()


def _check_token(token: str | None, host: str, keyring: Keyring) -> None:
    remedy = "set DSFUSION_TOKEN or give --token-file (`openssl rand -hex 32` makes a token)"
    if not keyring.needs_token and not is_loopback(host):
        raise ConfigError(
            f"--host {host} lets other machines in, so it needs a token; {remedy}, "
            "or add one to the config with `dsfusion token NAME`"
        )
    if token is not None and not re.fullmatch(f"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
        raise ConfigError(
            f"the token must be {MIN_TOKEN_LENGTH} or more ASCII characters, no spaces; {remedy}"
        )


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = inherited_listener() or socket.create_server((host, port), family=family)
    except OSError as error:
        message = str(error.strerror).partition(" (")[0]
        raise ConfigError(
            f"cannot listen on {host} port {port}: {message}; give another --host or --port"
        ) from None
    # Connections inherit this. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener

"""Our own commands as child processes, for `up` and `demo`. None outlives the block it is in."""

import http.client
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from workers.config import HOST
from workers.errors import UnavailableError
from workers.listening import LISTENER_VARIABLE
from workers.local.cleanup import child_process
from workers.local.server import EmbeddedServer
from workers.signals import handlers_restored, signal_blocked

GRACE_SECONDS = 20
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def interruptible(reload: Callable[[], object] | None = None) -> Iterator[None]:
    """Treat SIGTERM and a closed terminal as Ctrl-C. Later signals are ignored, for clean-up.

    A SIGHUP that is not from a closed terminal calls `reload`, if there is one.
    """
    is_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    terminals = [fd for fd in range(3) if os.isatty(fd)]

    def interrupt(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    def hang_up(*_: object) -> None:
        if reload and all(map(os.isatty, terminals)):
            reload()
        elif not is_nohup:
            interrupt()

    with handlers_restored(*_STOP_SIGNALS):
        for number in _STOP_SIGNALS:
            signal.signal(number, hang_up if number == signal.SIGHUP else interrupt)
        yield


class ChildProcesses:
    """Commands that share a config and a Redis. Their output goes to `log`, or else to ours."""

    def __init__(
        self,
        config_path: Path,
        url: str,
        log: Path | None = None,
        server: EmbeddedServer | None = None,
    ) -> None:
        self._environment = os.environ | {
            "DSFUSION_CONFIG": str(config_path),
            "DSFUSION_REDIS_URL": url,  # it may hold a password, so it stays off the command line
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        self._log = log
        self._server = server
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._running = ExitStack()

    def start(
        self, command: str, *arguments: object, listener: socket.socket | None = None
    ) -> None:
        """A child that is given a `listener` serves on that, and opens no port itself."""
        output = self._running.enter_context(self._log.open("ab")) if self._log else None
        child = child_process(
            [sys.executable, "-P", "-m", "workers", command, *map(str, arguments)],
            GRACE_SECONDS,
            [listener.fileno()] if listener else [],
            env=self._environment | {LISTENER_VARIABLE: str(listener.fileno()) if listener else ""},
            stdout=output,
            stderr=output,
        )
        with signal_blocked(signal.SIGHUP):
            self._children[command] = self._running.enter_context(child)

    def __contains__(self, command: str) -> bool:
        return command in self._children

    def reload(self) -> None:
        """Have the worker put the config file in force."""
        self._children["worker"].send_signal(signal.SIGHUP)

    def check(self) -> None:
        """Raise `UnavailableError` if a child or the embedded server has ended."""
        if self._server:
            self._server.check()
        for command, child in self._children.items():
            if child.poll() is not None:
                last_line = self.output().strip().rpartition("\n")[2] or "see its message above"
                raise UnavailableError(f"`dsfusion {command}` ended: {last_line}")

    def output(self) -> str:
        return self._log.read_text(errors="replace") if self._log else ""

    def waiting_for(self, port: int, path: str) -> Iterator[None]:
        """Yields now and then, until a child answers there with 200."""
        while not _answers(port, path):
            self.check()
            yield
            time.sleep(0.05)

    def close(self) -> None:
        self._running.close()


def _answers(port: int, path: str) -> bool:
    try:
        with closing(http.client.HTTPConnection(HOST, port, timeout=2)) as connection:
            connection.request("GET", path)
            with connection.getresponse() as response:
                return response.status == 200
    except (OSError, http.client.HTTPException):
        return False

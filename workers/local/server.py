"""The embedded server: Valkey or Redis, found on PATH or installed, and run on loopback."""

import os
import re
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from workers.config import HOST
from workers.errors import UnavailableError
from workers.local.cleanup import child_process
from workers.local.packages import install, installed
from workers.signals import signal_blocked

VALKEY = "valkey-server==9.1.0"
GRACE_SECONDS = 30


class Release(NamedTuple):
    """A kind of server, "valkey" or "redis", and its version."""

    kind: str
    version: tuple[int, ...]

    @classmethod
    def parse(cls, text: str) -> "Release | None":
        """From what `str` gives, or a server's `--version`."""
        if not (found := re.search(r"\d+\.\d+\.\d+", text)):
            return None
        kind = "redis" if text.lower().startswith("redis") else "valkey"
        return cls(kind, tuple(map(int, found[0].split("."))))

    def __str__(self) -> str:
        return f"{self.kind} {'.'.join(map(str, self.version))}"

    def can_open(self, writer: "Release | None") -> bool:
        """Neither kind reads the other's newer files, and no version reads a later one's."""
        return self.version >= (7,) and (
            writer is None or (self.kind == writer.kind and self.version >= writer.version)
        )


def release_of(program: Path) -> Release | None:
    """The file's name does not tell: Valkey also installs itself as `redis-server`."""
    banner = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    return Release.parse(banner)


def find_server(writer: Release | None = None) -> Path:
    """A server that can open what `writer` wrote: from PATH, or else one that we install."""
    if program := _search(os.get_exec_path(), writer):
        return program
    pinned = Release.parse(VALKEY)
    if writer is None or (pinned and pinned.can_open(writer)):
        return install(VALKEY) / "valkey-server"
    name = f"{writer.kind}-server"
    # Keep to the major version, so that the user's own server may soon be new enough again.
    spec = f"{name}>={'.'.join(map(str, writer.version))},<{writer.version[0] + 1}"
    return _search(list(map(str, installed())), writer) or install(spec) / name


def _search(folders: list[str], writer: Release | None) -> Path | None:
    for name in ("valkey-server", "redis-server"):
        for folder in folders:
            program = shutil.which(name, path=folder)
            if program and (release := release_of(Path(program))) and release.can_open(writer):
                return Path(program)
    return None


def is_free(port: int) -> bool:
    """Whether we could listen there, on loopback."""
    with suppress(OSError), socket.create_server((HOST, port)):
        return True
    return False


def free_port() -> int:
    """A port for a program that cannot take an open socket, or choose a port and say which.

    A closed connection is left on it. For about a minute the system then gives that port to nobody
    else, but a server that asks for it with SO_REUSEADDR, as they all do, can listen there.
    """
    with (
        socket.create_server((HOST, 0)) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        listener.accept()[0].close()  # the side that closes first stays in TIME_WAIT
        return int(listener.getsockname()[1])


@dataclass(frozen=True)
class EmbeddedServer:
    """A server process that we started."""

    process: subprocess.Popen[bytes]
    port: int
    log_file: Path

    @property
    def url(self) -> str:
        return f"redis://{HOST}:{self.port}"

    def check(self) -> None:
        """Raise `UnavailableError` if it has ended."""
        if (code := self.process.poll()) is None:
            return
        last_lines = " ".join(self._log().strip().splitlines()[-2:])
        cause = f"killed by signal {-code}" if code < 0 else last_lines
        raise UnavailableError(f"the embedded server stopped ({cause}); see {self.log_file}")

    def wait_until_ready(self) -> None:
        """Watch its log. A PING could be answered by another server that has the port."""
        while "Ready to accept connections" not in self._log():
            self.check()
            time.sleep(0.01)

    def _log(self) -> str:
        return self.log_file.read_text(errors="replace")


@contextmanager
def run_server(
    folder: Path,
    *arguments: str,
    port: int = 0,
    program: Path | None = None,
    aof: bool = True,
    lock: int | None = None,
) -> Iterator[EmbeddedServer]:
    """Run a server with its data and log in `folder`, on `port` or a free one.

    `arguments`, such as "--maxmemory", "8mb", come last and so override ours. The server
    inherits the descriptor `lock`, and so holds that lock until it ends.
    """
    program = program or find_server()
    port = port or free_port()
    folder.mkdir(parents=True, exist_ok=True)
    command = [
        *(str(program), "--bind", HOST, "--port", str(port), "--dir", str(folder.resolve())),
        *("--appendonly", "yes" if aof else "no", "--save", ""),
        *("--maxmemory-policy", "noeviction", *arguments),
    ]
    log_file = folder / "server.log"
    inherited = [] if lock is None else [lock]
    with ExitStack() as running:
        # After Ctrl-C the server stays up until the workers have finished.
        with log_file.open("wb") as output, signal_blocked(signal.SIGINT):
            process = running.enter_context(
                child_process(command, GRACE_SECONDS, inherited, stdout=output, stderr=output)
            )
        server = EmbeddedServer(process, port, log_file)
        server.wait_until_ready()
        yield server

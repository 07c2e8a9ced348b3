"""A child process of `dsfusion worker --processes N`, and its messages to and from the supervisor.

Its arguments come on standard input, so that `ps` cannot show the URL's password. The end of that
input means that the supervisor is gone. Its status goes to standard output. Its counts for the
metrics are in shared memory, so they outlive the process.
"""

import os
import pickle
import select
import signal
import sys
import threading
from contextlib import suppress
from typing import NamedTuple

import msgspec

from workers import logs
from workers.config import Config, ConfigFile
from workers.daemon.health import WorkerHealth
from workers.daemon.shared_tallies import SharedTallies
from workers.errors import ConfigError

STATUS_SECONDS = 0.25
_SENDING = threading.Lock()


class ChildArguments(NamedTuple):
    """What the supervisor sends to a child when it starts it."""

    config: Config
    file: ConfigFile
    drain: bool
    log_format: str
    tallies_fd: int
    joins: bool = False
    """Whether an earlier child has already put the supervisor's config in force."""


class ChildStatus(msgspec.Struct):
    """What a child sends to the supervisor every `STATUS_SECONDS`, and once as it ends."""

    health: WorkerHealth
    drained: bool = False
    fatal: str | None = None
    """An error in the config. A restart would not help."""
    config: bytes = b""
    """Its `Config.stored_json`, once it has joined the workers and each time that it changes."""


def _send(status: ChildStatus) -> None:
    with _SENDING, suppress(BrokenPipeError), open(1, "wb", closefd=False) as pipe:
        pipe.write(msgspec.json.encode(status) + b"\n")


def main() -> None:
    from workers.daemon.worker import Worker  # the supervisor must not load the compiler

    arguments: ChildArguments = pickle.load(sys.stdin.buffer)
    logs.configure(arguments.log_format)
    worker = Worker(
        arguments.config,
        file=arguments.file,
        drain=arguments.drain,
        tallies=SharedTallies(arguments.config, arguments.tallies_fd),
        joins=arguments.joins,
    )

    def send_statuses() -> None:
        sent = None
        while not select.select([sys.stdin], [], [], STATUS_SECONDS)[0]:
            status = ChildStatus(worker.health())
            if worker.joined and worker.config is not sent:
                sent = worker.config
                status.config = sent.stored_json()
            _send(status)
        os.kill(os.getpid(), signal.SIGTERM)  # the supervisor is gone

    with worker.handling_signals():
        threading.Thread(target=send_statuses, name="status", daemon=True).start()
        try:
            worker.serve()
        except ConfigError as error:
            _send(ChildStatus(worker.health(), fatal=str(error)))
        else:
            _send(ChildStatus(worker.health(), drained=worker.drained))

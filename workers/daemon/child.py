"""One process of `dsfusion worker --processes N`, and what it and its supervisor tell each other.

Orders come on standard input, where no `ps` shows the URL's password, and the end of that input
means that the supervisor is gone. Pulses go to standard output. Counts are in shared memory, so
they outlive the process.
"""

import mmap
import os
import pickle
import select
import signal
import sys
import threading
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np

from workers import logs
from workers.config import Config
from workers.daemon.health import Health
from workers.errors import ConfigError
from workers.shard.tally import Tally, tally_dtype

PULSE_SECONDS = 0.25


class Orders(NamedTuple):
    config: Config
    drain: bool
    log_format: str
    tallies_fd: int


class Pulse(msgspec.Struct):
    health: Health
    drained: bool = False
    fatal: str | None = None
    """A fault of the config, which a restart would meet again."""


def share_tallies(config: Config, fd: int) -> list[Tally]:
    """Each shard's tally, kept in a file that all the processes map."""
    dtype = tally_dtype(config)
    os.ftruncate(fd, dtype.itemsize * config.redis.shards)
    return [Tally(config, record) for record in np.frombuffer(mmap.mmap(fd, 0), dtype)]


def _tell(pulse: Pulse) -> None:
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), msgspec.json.encode(pulse) + b"\n")


def main() -> None:
    from workers.daemon.worker import Worker

    orders: Orders = pickle.load(sys.stdin.buffer)
    logs.configure(orders.log_format)
    tallies = share_tallies(orders.config, orders.tallies_fd)
    worker = Worker(orders.config, drain=orders.drain, tallies=tallies)

    def keep_in_touch() -> None:
        while not select.select([sys.stdin], [], [], PULSE_SECONDS)[0]:
            _tell(Pulse(worker.health()))
        os.kill(os.getpid(), signal.SIGTERM)

    with worker.stopped_by_signals():
        threading.Thread(target=keep_in_touch, name="pulse", daemon=True).start()
        try:
            worker.serve()
        except ConfigError as error:
            _tell(Pulse(worker.health(), fatal=str(error)))
        else:
            _tell(Pulse(worker.health(), drained=worker.drained))

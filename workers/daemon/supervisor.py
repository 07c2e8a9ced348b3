"""Several worker processes that look like one worker from outside."""

import logging
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress

import msgspec

from workers.config import Config
from workers.daemon.child import PULSE_SECONDS, Orders, Pulse, share_tallies
from workers.daemon.health import STUCK_SECONDS, Health
from workers.daemon.service import Service
from workers.daemon.startup import check_redis
from workers.errors import ConfigError

RESTART_SECONDS = 3
"""The least time between two starts in one place, so that a crash loop leaves CPU for the rest."""
GRACE_SECONDS = 15

log = logging.getLogger(__name__)


class Supervisor(Service):
    """Starts the children and replaces those that die. They share shards as any workers do."""

    def __init__(self, config: Config, processes: int, *, drain: bool, log_format: str) -> None:
        self._memory = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `run`)
        super().__init__(config, drain, share_tallies(config, self._memory.fileno()))
        self._orders = Orders(config, drain, log_format, self._memory.fileno())
        self._processes = processes
        self._children: list[_Child] = []
        self._restarts = self._dead_errors = 0

    def run(self) -> None:
        with self._memory:
            check_redis(self.config)
            self.loading = False
            if self._processes > self.config.redis.shards:
                log.warning("there are more processes than redis.shards; the rest will stand by")
            try:
                while not self.stopping:
                    self._turn()
                    self.pause(PULSE_SECONDS)
            finally:
                for child in self._children:
                    child.process.terminate()
                for child in self._children:
                    child.reap()

    def health(self) -> Health:
        parts = [child.health() for child in self._children.copy()]
        starting = ["processes are starting"] if len(parts) < self._processes else []
        return Health(
            active=sorted({shard for part in parts for shard in part.active}),
            stuck=[cause for part in parts for cause in part.stuck],
            unready=[cause for part in parts for cause in part.unready] + starting,
            redis_errors=self._dead_errors + sum(part.redis_errors for part in parts),
            restarts=self._restarts,
        )

    def _turn(self) -> None:
        for place, child in enumerate(self._children):
            if child.last_words.fatal:
                raise ConfigError(child.last_words.fatal)
            if child.last_words.drained:
                self.drained = True
                return self.stop()
            if child.gone and time.monotonic() - child.started_at > RESTART_SECONDS:
                fields = {"child": child.process.pid, "exit_code": child.reap()}
                log.error("a worker process died; starting another", extra=fields)
                self._children[place] = _Child(self._orders)
                self._dead_errors += child.pulse.health.redis_errors
                self._restarts += 1
        # The first child compiles the kernels, if need be, for all.
        while len(self._children) < self._processes and self._may_start():
            self._children.append(_Child(self._orders))
        return None

    def _may_start(self) -> bool:
        return not self._children or self._children[0].pulse.health.loaded


class _Child:
    """A worker process, and the last that was heard from it."""

    def __init__(self, orders: Orders) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", "from workers.daemon.child import main; main()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[orders.tallies_fd],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        self.pulse = self.last_words = Pulse(Health(unready=["processes are starting"]))
        self.started_at = self._heard_at = time.monotonic()
        self.gone = False
        self._listener = threading.Thread(target=self._converse, args=[orders], daemon=True)
        self._listener.start()

    def health(self) -> Health:
        health, name = self.pulse.health, f"process {self.process.pid}"
        if self.gone:
            return Health(unready=[f"{name} has ended"], redis_errors=health.redis_errors)
        if time.monotonic() - self._heard_at > STUCK_SECONDS:
            return Health(stuck=[f"{name} hangs"], redis_errors=health.redis_errors)
        return health

    def reap(self) -> int:
        """Wait for the process to end, and return its exit code."""
        self._listener.join(GRACE_SECONDS)
        if self._listener.is_alive():
            self.process.kill()
        return self.process.wait()

    def _converse(self, orders: Orders) -> None:
        with suppress(BrokenPipeError), self.process as process:
            assert process.stdin and process.stdout
            process.stdin.write(pickle.dumps(orders))
            process.stdin.flush()
            for line in process.stdout:
                with suppress(msgspec.DecodeError):  # a kill can cut a line short
                    self.pulse = msgspec.json.decode(line, type=Pulse)
                    self._heard_at = time.monotonic()
                if self.pulse.fatal or self.pulse.drained:
                    self.last_words = self.pulse
        self.gone = True

"""`--processes N`: several worker processes that look like one worker from outside."""

import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from workers.config import Config, ConfigFile
from workers.daemon.child import STATUS_SECONDS, ChildArguments, ChildStatus
from workers.daemon.health import STUCK_SECONDS, WorkerHealth
from workers.daemon.service import Service
from workers.daemon.shared_tallies import SharedTallies
from workers.daemon.startup import check_redis
from workers.errors import ConfigError
from workers.signals import signal_blocked

RESTART_SECONDS = 3
"""The least time from a child's start to its restart, so that a crash loop leaves CPU free."""
GRACE_SECONDS = 15
"""How long a child may take to stop before it is killed."""
_STARTING = "processes are starting"

log = logging.getLogger(__name__)


class Supervisor(Service):
    """Starts the children and replaces those that die. They share shards as any workers do."""

    def __init__(
        self, config: Config, file: ConfigFile, processes: int, *, drain: bool, log_format: str
    ) -> None:
        self._tallies_file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `run`)
        fd = self._tallies_file.fileno()
        super().__init__(config, drain, SharedTallies(config, fd))
        self._arguments = ChildArguments(config, file, drain, log_format, fd)
        self._processes = processes
        self._children: list[_Child] = []
        self._restarts = 0
        self._past_errors = 0
        """The Redis errors of the children that were replaced."""

    def run(self) -> None:
        with self._tallies_file:
            check_redis(self.config)
            self.loading = False
            if self._processes > self.config.redis.shards:
                log.warning("there are more processes than redis.shards; the rest will stand by")
            try:
                while not self.stopping:
                    self._manage_children()
                    self.wakeup.sleep(STATUS_SECONDS)
            finally:
                for child in self._children:
                    child.process.terminate()
                for child in self._children:
                    child.reap()

    def health(self) -> WorkerHealth:
        parts = [child.health() for child in self._children.copy()]
        starting = [_STARTING] if len(parts) < self._processes else []
        return WorkerHealth(
            active=sorted({shard for part in parts for shard in part.active}),
            stuck=[cause for part in parts for cause in part.stuck],
            unready=[cause for part in parts for cause in part.unready] + starting,
            redis_errors=self._past_errors + sum(part.redis_errors for part in parts),
            restarts=self._restarts,
        )

    def _manage_children(self) -> None:
        for index, child in enumerate(self._children):
            if child.final_status.fatal:
                raise ConfigError(child.final_status.fatal)
            if child.final_status.drained:
                self.drained = True
                self.stop()
                return
            if child.ended and time.monotonic() - child.started_at > RESTART_SECONDS:
                fields = {"child": child.process.pid, "exit_code": child.reap()}
                log.error("a worker process died; starting another", extra=fields)
                self._children[index] = _Child(self._arguments, self._follow)
                self._past_errors += child.status.health.redis_errors
                self._restarts += 1
        while len(self._children) < self._processes and self._may_start():
            self._children.append(_Child(self._arguments, self._follow))
        ready = [child for child in self._children if child.has_joined and not child.ended]
        if self.wants_reload and ready:
            self.wants_reload = False
            ready[0].process.send_signal(signal.SIGHUP)

    def _follow(self, stored: bytes) -> None:
        """Take the config that a child follows, for the metrics and for children to come."""
        self.config = self.config.with_stored(stored)
        self._arguments = self._arguments._replace(config=self.config, joins=True)

    def _may_start(self) -> bool:
        """The others wait until the first has compiled the kernels and put the config in force."""
        return not self._children or self._arguments.joins


class _Child:
    """A worker process, and the last status that it sent."""

    def __init__(self, arguments: ChildArguments, on_config: Callable[[bytes], None]) -> None:
        with signal_blocked(signal.SIGHUP):
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", "from workers.daemon.child import main; main()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[arguments.tallies_fd],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
        self._on_config = on_config
        self.status = self.final_status = ChildStatus(WorkerHealth(unready=[_STARTING]))
        self.started_at = self._heard_at = time.monotonic()
        self.ended = self.has_joined = False
        self._listener = threading.Thread(target=self._communicate, args=[arguments], daemon=True)
        self._listener.start()

    def health(self) -> WorkerHealth:
        health = self.status.health
        name = f"process {self.process.pid}"
        if self.ended:
            return WorkerHealth(unready=[f"{name} has ended"], redis_errors=health.redis_errors)
        if time.monotonic() - self._heard_at > STUCK_SECONDS:
            return WorkerHealth(stuck=[f"{name} hangs"], redis_errors=health.redis_errors)
        return health

    def reap(self) -> int:
        """Wait for the process to end, and return its exit code."""
        self._listener.join(GRACE_SECONDS)
        if self._listener.is_alive():
            self.process.kill()
        return self.process.wait()

    def _communicate(self, arguments: ChildArguments) -> None:
        with suppress(BrokenPipeError), self.process as process:
            assert process.stdin and process.stdout
            process.stdin.write(pickle.dumps(arguments))
            process.stdin.flush()
            for line in process.stdout:
                with suppress(msgspec.DecodeError):  # a kill can cut a line short
                    self.status = msgspec.json.decode(line, type=ChildStatus)
                    self._heard_at = time.monotonic()
                if self.status.config:
                    self._on_config(self.status.config)
                    self.has_joined = True
                if self.status.fatal or self.status.drained:
                    self.final_status = self.status
        self.ended = True

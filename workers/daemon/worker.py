"""A worker's main loop: it holds its fair share of the shards, and runs a thread for each."""

import gc
import logging
import time
from contextlib import ExitStack, suppress
from functools import partial

from workers.config import Config, ConfigFile
from workers.daemon.config_follower import ConfigFollower
from workers.daemon.drain import is_drained
from workers.daemon.health import STUCK_SECONDS, WorkerHealth
from workers.daemon.leases import LEASE_MS, RENEW_SECONDS, Leases
from workers.daemon.runner import ShardRunner
from workers.daemon.service import Service
from workers.daemon.startup import check_redis, load_kernels
from workers.shard.loop import Shard
from workers.shard.output_limit import FULL
from workers.shard.tally import Tallies
from workers.shard.watermark import GlobalWatermark
from workers.storage.connection import FAILURES, AnyRedis, connect
from workers.storage.outage import Outage

POLL_SECONDS = 0.2
DRAIN_POLL_SECONDS = 0.02

log = logging.getLogger(__name__)


class Worker(Service):
    """One worker process. `run` returns after `stop` or, with `drain`, when no input is left.

    It starts by putting `config` in force, unless it `joins` other children of a supervisor.
    """

    def __init__(
        self,
        config: Config,
        *,
        file: ConfigFile | None = None,
        drain: bool = False,
        tallies: Tallies | None = None,
        joins: bool = False,
    ) -> None:
        super().__init__(config, drain, tallies or Tallies())
        self._follower = ConfigFollower(config, file, not joins, self.wakeup.wake)
        self._runners: dict[int, ShardRunner] = {}
        self._outage = Outage(config.redis.url)
        self._watermark = GlobalWatermark(config.redis) if config.redis.shards > 1 else None
        self._share: int | None = None
        """How many shards it should hold. None before the first heartbeat."""
        self.joined = False
        self._past_errors = 0
        """The Redis errors of the runners that have ended."""
        self._has_garbage = False
        self._drain_until_ms = 0
        self._progress_at = self._renewed_at = 0.0

    def run(self) -> None:
        check_redis(self.config)
        self.serve()
        self._past_errors += sum(runner.outage.errors for runner in self._runners.values())
        self._runners = {}
        gc.collect()  # the program may go on, and engines reserve much address space

    def serve(self) -> None:
        """Like `run`, but with no first check of Redis: an outage at the start is retried too."""
        load_kernels(self.config)
        self._progress_at = time.monotonic()
        self.loading = False
        with ExitStack() as stack:
            client = None
            while not self.stopping:
                try:
                    if client is None:
                        client = stack.enter_context(connect(self.config.redis.url))
                        leases = Leases(client, self.config.redis)
                        stack.callback(self._leave, leases)
                    self._poll(client, leases)
                except FAILURES as error:
                    pause_seconds = self._outage.failed(error)
                else:
                    self._outage.ended()
                    pause_seconds = DRAIN_POLL_SECONDS if self.drain else POLL_SECONDS
                self._progress_at = time.monotonic()
                self.wakeup.sleep(pause_seconds)

    def health(self) -> WorkerHealth:
        if self.loading:
            return WorkerHealth(unready=["loading the kernels"])
        runners = self._runners.copy()
        stuck = [f"shard {shard} hangs" for shard, runner in runners.items() if runner.stuck]
        unready = [
            runner.outage.cause or f"shard {shard} is being opened"
            for shard, runner in runners.items()
            if not (runner.working or runner.stop.is_set())
        ]
        if any(runner.shard.output_limit.is_exhausted for runner in runners.values()):
            unready.append(FULL)
        unready += [runner.misfit for runner in runners.values() if runner.misfit]
        silent_seconds = time.monotonic() - self._progress_at
        if silent_seconds > STUCK_SECONDS:
            stuck.append("the main loop hangs")
        if self.stopping:
            unready.append("stopping")
        elif cause := self._outage.cause:
            unready.append(cause)
        elif not self.joined:
            unready.append("checking the stored state")
        elif silent_seconds > LEASE_MS / 1000:
            unready.append("waiting for Redis to answer")
        errors = sum(runner.outage.errors for runner in runners.values())
        return WorkerHealth(
            active=[shard for shard, runner in runners.items() if runner.working],
            stuck=stuck,
            unready=unready,
            redis_errors=self._outage.errors + self._past_errors + errors,
        )

    def _poll(self, client: AnyRedis, leases: Leases) -> None:
        """One pass of the main loop: send a heartbeat, then take or give up shards."""
        if self._share is None and not self._choose_config(client):
            return
        self._follow_config(client)
        leases.release(self._collect_ended(client))
        leases.announce(self._follower.config_id)
        share = leases.heartbeat()
        if share != self._share:
            fields = {"worker": leases.name, "share": share}
            log.info("taking a share of the shards" if share else "standing by", extra=fields)
        self._share = share
        self._renew(leases)
        for shard in sorted(self._runners)[share:]:
            self._runners[shard].give_up()
        if len(self._runners) < share:
            for shard in leases.claim(share - len(self._runners), self._runners):
                log.info("took the shard", extra={"shard": shard})
                self._start(client, shard)
        self.joined = True
        if self._watermark and self._watermark.is_wanted:
            self._watermark.refresh(client, leases.now_ms)
        if self.drain and self._has_drained(client, leases.now_ms):
            log.info("all input is processed")
            self.drained = True
            self.stop()

    def _choose_config(self, client: AnyRedis) -> bool:
        """Raise `ConfigError` if the config does not fit some shard. False if stopped meanwhile."""
        for _ in self._follower.start(client):
            self._progress_at = time.monotonic()
            if self.stopping:
                return False
        return True

    def _follow_config(self, client: AnyRedis) -> None:
        """Stop the runners whose config is out of date. Their leases are kept for the next."""
        if self.wants_reload and not self._follower.is_reloading:
            self.wants_reload = False
            self._follower.reload_file(client)
        self._follower.poll(client)
        self.config = self._follower.config
        for runner in self._runners.values():
            if runner.shard.config_id != self._follower.config_id and not runner.stop.is_set():
                runner.is_switching = True
                runner.stop.set()
        if self._has_garbage:  # old engines and caches are too few objects to start a collection
            self._has_garbage = False
            gc.collect()

    def _start(self, client: AnyRedis, shard: int) -> None:
        config_id = self._follower.config_id
        in_force = partial(self._follower.allows, client, config_id)
        loop = Shard(self.config, shard, client, self.tallies, self._watermark, config_id, in_force)
        url, replaced = self.config.redis.url, self._runners.get(shard)
        self._runners[shard] = ShardRunner(loop, shard, url, self.wakeup.wake, replaced)

    def _renew(self, leases: Leases) -> None:
        if time.monotonic() - self._renewed_at > RENEW_SECONDS:
            for shard in self._runners.keys() - leases.renew(self._runners):
                log.warning("another worker took the shard", extra={"shard": shard})
                self._runners[shard].give_up()
            self._renewed_at = time.monotonic()

    def _collect_ended(self, client: AnyRedis) -> list[int]:
        """Remove the runners that have ended, and return their shards."""
        ended = []
        for shard, runner in list(self._runners.items()):
            if runner.error:
                raise runner.error
            self._has_garbage |= runner.ended
            if runner.ended and runner.is_switching:
                self._start(client, shard)
            elif runner.ended:
                log.info("gave up the shard", extra={"shard": shard})
                self._past_errors += self._runners.pop(shard).outage.errors
                ended.append(shard)
            elif runner.working:
                runner.outage.ended()
        return ended

    def _has_drained(self, client: AnyRedis, now_ms: int) -> bool:
        # Decaying evidence keeps setting new timers, so wait only for those due at the start.
        self._drain_until_ms = min(self._drain_until_ms or now_ms, now_ms)
        idle = all(
            runner.shard.caught_up and not runner.is_switching for runner in self._runners.values()
        )
        return idle and is_drained(client, self.config, self._drain_until_ms)

    def _leave(self, leases: Leases) -> None:
        """Commit the current batches, then release the shards so that others take them at once."""
        for runner in self._runners.values():
            runner.stop.set()
        for runner in self._runners.values():
            runner.thread.join()
        with suppress(*FAILURES):  # then the leases expire by themselves
            leases.release(self._runners)
            leases.leave()
        log.info("stopped")

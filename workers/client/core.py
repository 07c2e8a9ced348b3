"""The state and the retry logic that both clients share."""

import math
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from redis import exceptions

from fusion.errors import InputError
from workers.client import forking
from workers.client.operations import Call, Command, Operation, Pause, Receive, Run, Send, T
from workers.client.preparing import Preparer
from workers.config import (
    Config,
    RedisSettings,
    WaitReplicas,
    check_wait_replicas,
    load_config,
    parse_stored_frames,
)
from workers.errors import ConfigError
from workers.keys import Keys
from workers.storage.address import parse_url
from workers.storage.connection import (
    FAILURES,
    AnyRedis,
    NotReplicated,
    connect,
    explain_failure,
    is_transient,
    reply_code,
)
from workers.storage.in_force import FRAME_FIELDS
from workers.storage.open_files import require_files
from workers.storage.sharding import routing_count

if TYPE_CHECKING:
    from workers.client.reader import Reader

REFRESH_SECONDS = 1.0
"""How long a client goes on with the shard count and frames that it last read."""

_inherited: list[object] = []
"""A forked child's copies of its parent's connections. Freeing them would take their locks."""


class Retries:
    """The growing pauses between one operation's tries, for some seconds after the first."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline = math.inf
        self._pause_seconds = 0.0

    @property
    def are_over(self) -> bool:
        return time.monotonic() > self._deadline

    def pause(self) -> Pause:
        self._deadline = min(self._deadline, time.monotonic() + self._seconds)
        pause = Pause(self._pause_seconds)
        self._pause_seconds = min(0.5, 2 * self._pause_seconds + 0.02)
        return pause


class ClientCore:
    """One client's settings, what it last read of the workers' config, and its retries."""

    def __init__(
        self,
        url: str | None,
        config: Config | Path | str | None,
        namespace: str | None,
        wait_replicas: WaitReplicas | None,
        retry_seconds: float,
        counts_refusals: bool = True,
    ) -> None:
        if isinstance(config, Config) and "url" in config.redis.model_fields_set:
            url = url or config.redis.url
        self.config = load_config(Path(config)) if isinstance(config, Path | str) else config
        settings = self.config.redis if self.config else RedisSettings()
        self.url = url or os.environ.get("DSFUSION_REDIS_URL") or settings.url
        self.namespace = namespace or settings.namespace
        self.wait_replicas = settings.wait_replicas if wait_replicas is None else wait_replicas
        try:
            check_wait_replicas(self.wait_replicas)
        except InputError as error:
            raise ConfigError(f"wait_replicas: {error}") from None
        self.shards = settings.shards
        self.widest = settings.shards
        """The most shards that there have been. Retired ones keep their output streams."""
        self.config_id: bytes | None = None
        """The id of the config in force, once there is one."""
        self.counts_refusals = counts_refusals
        self.preparer = Preparer(self.config.frames if self.config else None)

        self._is_cluster = parse_url(self.url).kind == "cluster"
        self._retry_seconds = retry_seconds
        self._has_answered = False
        self._refresh_at = -math.inf
        self._stored_frames: bytes | None = None
        self._connect_lock = threading.Lock()
        self._reader_lock = threading.RLock()
        self._redis: AnyRedis | None = None
        self._reader: Reader | None = None
        forking.register(self)

    def keys(self, shard: int) -> Keys:
        return Keys(self.namespace, shard)

    def route(self, shard: int) -> str:
        """A key by which to find a shard's server. Outside a Cluster, it is the same for all."""
        return self.keys(shard if self._is_cluster else 0).meta

    def refresh(self) -> Operation[None]:
        """Read the shard count and the frames that the workers stored, if it is time to.

        Both override our own config's, which counts only until a worker has run.
        """
        if time.monotonic() < self._refresh_at:
            return
        read = "HMGET", self.keys(0).meta, "shards", "widest", "config_id", *FRAME_FIELDS
        [(shards, widest, self.config_id, in_force, followed)] = yield from self.ask(0, read)
        frames = in_force or followed
        self.shards = routing_count(shards, self.shards)
        self.widest = max(self.shards, int(widest or 0))
        if frames and frames != self._stored_frames:
            self._stored_frames = frames
            try:
                self.preparer = Preparer(parse_stored_frames(frames))
            except ConfigError:  # the workers are newer than we are, so leave the checks to them
                self.preparer = Preparer(None)
        self._refresh_at = time.monotonic() + REFRESH_SECONDS

    def ask(self, shard: int, *commands: Command, confirm_ms: int = 0) -> Operation[list[Any]]:
        """The replies of one shard's server. With `confirm_ms`, replicas confirm the writes."""
        call = Call.of(self.route(shard), *commands)
        call.confirm_ms = confirm_ms
        yield from self.exchange([call])
        return call.replies

    def ask_each(self, commands: Sequence[tuple[int, Command]]) -> Operation[list[Any]]:
        """Each command's reply, from the server of the shard that is given with it."""
        if commands and not self._is_cluster:
            return (yield from self.ask(0, *(command for _, command in commands)))
        by_shard = defaultdict(list)
        for shard, command in commands:
            by_shard[shard].append(command)
        calls = {shard: Call.of(self.route(shard), *own) for shard, own in by_shard.items()}
        yield from self.exchange(list(calls.values()))
        replies = {shard: iter(call.replies) for shard, call in calls.items()}
        return [next(replies[shard]) for shard, _ in commands]

    def exchange(
        self, calls: Sequence[Call], meanwhile: Callable[[], object] | None = None
    ) -> Operation[None]:
        """Get every call's replies, and run `meanwhile` once while Redis works on them."""
        if len(calls) > 1:
            require_files(len(calls), f"reaching {len(calls):,} shards of a Cluster")
        retries = Retries(self._retry_seconds)
        while True:
            for call in calls:
                call.error = None
                yield Send(call)
            if meanwhile:
                meanwhile()
                meanwhile = None
            yield from (Receive(call) for call in calls if not call.error)
            errors = [call.error for call in calls if call.error]
            if not errors:
                self._has_answered = True
                return
            calls = [call for call in calls if call.error]
            yield self._pause_or_raise(errors, retries)

    def _pause_or_raise(self, errors: list[Exception], retries: Retries) -> Pause:
        for error in errors:
            if retries.are_over or not self._is_worth_retrying(error):
                raise explain_failure(error, self.url) from error
        return retries.pause()

    def _is_worth_retrying(self, error: Exception) -> bool:
        """Silence from a Redis that has never answered is not retried: it means a wrong URL."""
        if isinstance(error, exceptions.AskError):  # MOVED too
            return self._is_cluster
        if isinstance(error, NotReplicated):
            return self.wait_replicas == "auto"
        return is_transient(error) and (self._has_answered or bool(reply_code(error)))

    def redis(self) -> AnyRedis:
        """Made on first use, since making a Cluster client already waits on the network."""
        with self._connect_lock:
            if self._redis is None:
                self._redis = connect(self.url)
            return self._redis

    def read(self, query: Callable[["Reader"], T]) -> Operation[T]:
        """Query the reader, which is loaded on first use and serves one thread at a time."""
        answers: list[T] = []

        def attempt() -> None:
            with self._reader_lock:
                from workers.client.reader import Reader

                try:
                    self._reader = self._reader or Reader(self.redis(), self.namespace, self.config)
                    answers.append(query(self._reader))
                except FAILURES as error:
                    errors.append(error)

        retries = Retries(self._retry_seconds)
        while True:
            errors: list[Exception] = []
            yield Run(attempt)
            if answers:
                self._has_answered = True
                return answers[0]
            yield self._pause_or_raise(errors, retries)

    def before_fork(self) -> AbstractContextManager[object]:
        """A lookup imports and compiles, so a fork waits for it."""
        return self._reader_lock

    def after_fork(self) -> None:
        _inherited.append((self._redis, self._reader))
        self._redis = self._reader = None
        self._connect_lock = threading.Lock()

    def close(self) -> None:
        redis = self._redis
        self._redis = self._reader = None
        if redis is not None:
            redis.close()

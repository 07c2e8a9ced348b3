"""Keeps one worker on the config in force."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread

from workers.config import Config, ConfigFile
from workers.daemon.reloading import check_shards, reload, start_with
from workers.errors import ConfigError
from workers.shard.loop import warm
from workers.storage.connection import FAILURES, AnyRedis, explain_failure
from workers.storage.in_force import (
    ConfigLock,
    LockLost,
    StoredConfig,
    is_locked,
    read_id,
    read_stored,
)

log = logging.getLogger(__name__)


class ConfigFollower:
    """Notices another config in force, and makes it the worker's once its kernels are loaded.

    Slow work is done in other threads, so that the worker goes on sending heartbeats.
    """

    def __init__(
        self, config: Config, file: ConfigFile | None, is_starting: bool, wake: Callable[[], None]
    ) -> None:
        self.config = config
        self.config_id = b""
        """The id under which `config` is stored. Empty until the worker has read it from there."""
        self._namespace = config.redis.namespace
        self._file = file
        self._is_starting = is_starting
        self._wake = wake
        self._seen = StoredConfig(b"", b"", b"")
        self._unusable_id: bytes | None = None
        self._loading: Future[Config] | None = None
        self._reloading = Thread()

    def start(self, client: AnyRedis) -> Iterator[None]:
        """Decide which config the worker starts on. Raises `ConfigError` if it does not fit."""
        if self._is_starting or not read_id(client, self._namespace):
            config = self.config
            if self._file and self._is_starting:
                with suppress(ConfigError):  # it may have been reloaded during a long compile
                    config = self._file.load_again(config)
            yield from start_with(client, config)
            self._is_starting = False
        while not (self.config_id or self._unusable_id):
            self.poll(client)
            yield
        # Every shard is checked, so that a standby fails when it starts and not when it takes over.
        yield from check_shards(client, self.config)

    def poll(self, client: AnyRedis) -> None:
        """Start loading the config in force if it is new. Once it is loaded, it is `config`."""
        config_id = read_id(client, self._namespace)
        if not config_id:
            self._restore(client)
        elif config_id != self._seen.config_id and not self._loading:
            self._seen = read_stored(client, self._namespace)
            self._loading = Future()
            Thread(target=self._load, args=[self._loading], name="kernels", daemon=True).start()
        if self._loading:
            with suppress(TimeoutError):
                self._adopt(self._loading, self._loading.exception(timeout=0.05))

    def allows(self, client: AnyRedis, config_id: bytes) -> bool:
        """Whether a shard that has just been opened may be served by a config."""
        if is_locked(client, self._namespace):
            return False
        return read_id(client, self._namespace) in (config_id, self._unusable_id)

    @property
    def is_reloading(self) -> bool:
        return self._reloading.is_alive()

    def reload_file(self, client: AnyRedis) -> None:
        """Begin to put the worker's file in force. The log says how that ends."""
        self._reloading = Thread(target=self._reload, args=[client], name="reload", daemon=True)
        self._reloading.start()

    def _load(self, loading: Future[Config]) -> None:
        try:
            config = self.config.with_stored(self._seen.config)
            if config.digest() != self.config.digest():
                warm(config)
            loading.set_result(config)
        except Exception as error:
            loading.set_exception(error)
        self._wake()

    def _adopt(self, loading: Future[Config], error: BaseException | None) -> None:
        self._loading = None
        if error:
            self._unusable_id = self._seen.config_id
            log.error(
                "cannot use the config in force, so going on with the last; upgrade this worker",
                extra={"cause": str(error)},
            )
            return
        self.config = loading.result()
        self.config_id = self._seen.config_id
        self._unusable_id = None
        log.info("following the config in force", extra={"config_digest": self.config.digest()})

    def _restore(self, client: AnyRedis) -> None:
        """Redis has lost its data, so store the config again."""
        if not self._seen.config_id:
            list(start_with(client, self.config))
            return
        with suppress(LockLost), ConfigLock(client, self.config.redis) as lock:
            if not read_id(client, self._namespace):
                lock.write(self._seen)

    def _reload(self, client: AnyRedis) -> None:
        try:
            if not self._file:
                raise ConfigError("this worker has no config file; use `dsfusion reload`")
            config = self._file.load_again(self.config)
            done = reload(client, config)
        except ConfigError as error:
            log.error("the config was not reloaded", extra={"cause": str(error)})
        except FAILURES as error:
            cause = str(explain_failure(error, self.config.redis.url))
            log.error("Redis failed during the reload; try it again", extra={"cause": cause})
        else:
            about = {"config_digest": config.digest(), "changes": done.changes}
            log.info("reloaded the config file", extra=about)
            for warning in done.warnings:
                log.warning(warning)
            self._wake()

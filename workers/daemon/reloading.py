"""Puts a config in force: when a worker starts with it, or at a reload.

The generators here yield often, so that their caller can show progress or stop.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from workers.config import Config, RedisSettings, parse_stored_frames, stored_id
from workers.daemon.config_changes import (
    describe_changes,
    displaced_by_reload,
    first_few,
    without_displaced,
)
from workers.daemon.leases import LEASE_MS, live_workers
from workers.daemon.live_traffic import find_losses
from workers.errors import ConfigError
from workers.keys import Keys
from workers.shard.migration import can_refuse, check_config
from workers.storage.connection import AnyRedis, NotReplicated
from workers.storage.in_force import ConfigLock, LockLost, StoredConfig, read_stored
from workers.storage.link import Link
from workers.storage.store import Store

_RETRY_SECONDS = 0.02

log = logging.getLogger(__name__)


class Reloaded(NamedTuple):
    """What a reload did."""

    is_new: bool
    """False if the config was in force already."""
    changes: list[str]
    warnings: list[str]
    """About reports that were accepted before it, and are rejected under it."""


def start_with(client: AnyRedis, own: Config) -> Iterator[None]:
    """Put a starting worker's config in force, but for the parts that a reload has displaced."""
    while True:
        before = read_stored(client, own.redis.namespace)
        old = _in_force(client, own, before)
        if old is None and before.config_displaced:
            return  # a later release has reloaded, and its config cannot be compared with ours
        old = old or own
        config = without_displaced(before.config_displaced, old, own)
        losses = first_few(list(find_losses(client, old, config)))
        with suppress(LockLost):
            yield from _replace(client, config, before, before.config_displaced)
            break
        time.sleep(_RETRY_SECONDS)
        yield
    if ignored := describe_changes(config, own):
        log.warning(
            "a reload has replaced some settings of this file, so those in force are used; "
            "update the file, or run `dsfusion reload` with it to put them back",
            extra={"ignored": ignored},
        )
    if changes := describe_changes(old, config):
        log.warning("this file replaces the config that was in force", extra={"changes": changes})
    for loss in losses:
        log.error(
            "this file rejects live traffic; if by mistake, fix it and run `dsfusion reload`",
            extra={"cause": loss},
        )


def reload(client: AnyRedis, config: Config, force: bool = False) -> Reloaded:
    """Put a config in force. Raises `ConfigError`, and changes nothing, if it cannot be.

    Without `force`, it cannot be if it would reject live traffic.
    """
    _require_workers_that_reload(client, config.redis.namespace)
    _require_replicas(client, config.redis)
    while True:
        before = read_stored(client, config.redis.namespace)
        old = _in_force(client, config, before) or config
        warnings = first_few(list(find_losses(client, old, config)))
        if warnings and not force:
            remedy = "nothing was changed; to reject that traffic, run `dsfusion reload --force`"
            raise ConfigError("\n".join([*warnings, remedy]))
        displaced = displaced_by_reload(before.config_displaced, old, config)
        with suppress(LockLost):
            list(_replace(client, config, before, displaced))
            break
        time.sleep(_RETRY_SECONDS)
    if len(old.frames) == 1 < len(config.frames):
        warnings.append("there are several frames, so a report that names no `frame` is rejected")
    return Reloaded(before.config != config.stored_json(), describe_changes(old, config), warnings)


def check_shards(client: AnyRedis, config: Config) -> Iterator[None]:
    """Raise `ConfigError` unless the state of every shard fits."""
    for shard in range(config.redis.shards):
        with Store(client, config.redis, shard) as store:
            yield from check_config(store, config)
        yield


def _in_force(client: AnyRedis, own: Config, stored: StoredConfig) -> Config | None:
    """The config in force. None if there is none, or if a later release wrote it."""
    with suppress(ConfigError):
        if stored.config:
            return own.with_stored(stored.config)
        frames: Any = client.hget(Keys(own.redis.namespace, 0).meta, "frames")
        if frames:  # 0.1.0 stores nothing else
            return own.model_copy(update={"frames": parse_stored_frames(frames)})
    return None


def _replace(
    client: AnyRedis, config: Config, before: StoredConfig, displaced: bytes
) -> Iterator[None]:
    """Raises `LockLost` unless `before` is what is stored."""
    text = config.stored_json()
    after = StoredConfig(text, stored_id(text), displaced)
    if after == before:
        return
    is_new = after.config != before.config
    if is_new:
        yield from check_shards(client, config)
    with ConfigLock(client, config.redis) as lock:
        if read_stored(client, config.redis.namespace) != before:
            raise LockLost
        if is_new and _drops_a_hypothesis(client, config, before, lock):
            # Evidence that names it may have come since the check. So check again, with the shards
            # paused: any commit makes a shard's worker open it again, which waits for the lock.
            for shard in range(config.redis.shards):
                with Store(client, config.redis, shard) as store:
                    store.commit(store.writes(), force=True)()
                lock.renew()
            for _ in check_shards(client, config):
                lock.renew()
                yield
        lock.write(after)


def _drops_a_hypothesis(
    client: AnyRedis, config: Config, before: StoredConfig, lock: ConfigLock
) -> bool:
    """Whether a shard has, or is about to have, a hypothesis that the config lacks."""
    try:
        frames = parse_stored_frames(before.config) if before.config else {}
    except ConfigError:  # a later release wrote it
        return True
    for name in frames.keys() & config.frames.keys():
        if set(frames[name].frame.hypotheses) - set(config.frames[name].frame.hypotheses):
            return True
    for shard in range(config.redis.shards):
        with Store(client, config.redis, shard) as store:
            if can_refuse(store, config):
                return True
        lock.renew()
    return False


def _require_replicas(client: AnyRedis, settings: RedisSettings) -> None:
    with Link(client, Keys(settings.namespace, 0).meta, settings.wait_replicas) as link:
        try:
            link.replicate(link.ask("TIME"))()
        except NotReplicated:
            raise ConfigError(
                f"redis.wait_replicas: {settings.wait_replicas} would stop the workers, since too "
                "few replicas answer; check the replicas, or lower it"
            ) from None


def _require_workers_that_reload(client: AnyRedis, namespace: str) -> None:
    deadline = time.monotonic() + LEASE_MS / 1000  # until then, one may have just been killed
    while old := [one.name for one in live_workers(client, namespace) if not one.reloads]:
        if time.monotonic() > deadline:
            raise ConfigError(
                f"the worker {old[0]} is of release 0.1.0, which cannot reload; "
                "upgrade it, or restart every worker with the new file"
            )
        time.sleep(0.1)

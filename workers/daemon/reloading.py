"""Puts a config in force: when a worker starts with it, or at a reload.

Each function here yields often, so that its caller can show progress or stop.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from workers.config import Config, RedisSettings, parse_stored_frames, stored_id
from workers.daemon.leases import LEASE_MS, live_workers
from workers.errors import ConfigError
from workers.keys import Keys
from workers.shard.migration import can_refuse, check_config
from workers.storage.connection import AnyRedis, NotReplicated
from workers.storage.in_force import ConfigLock, LockLost, StoredConfig, read_stored
from workers.storage.link import Link
from workers.storage.store import Store

START, RELOAD = b"start", b"reload"
ANY_FILE = ""
"""In place of a file's key: the file that a worker last started with, wherever that was."""
_MAX_FILES = 256
_RETRY_SECONDS = 0.02

log = logging.getLogger(__name__)


def start_with(client: AnyRedis, config: Config, file_key: str) -> Iterator[None]:
    """Put a starting worker's config in force, unless a reload has replaced that very config."""
    while True:
        before = read_stored(client, config.redis.namespace)
        after = _to_store(before, config, START, file_key, ANY_FILE)
        files = _files(before)
        last_id = files.get(file_key, files.get(ANY_FILE, ""))
        differs_from_reload = before.config_origin == RELOAD and before.config != after.config
        is_outdated = differs_from_reload and last_id == after.config_id.decode()
        if is_outdated or before.config == after.config:
            after = before._replace(config_files=after.config_files)
        with suppress(LockLost):
            yield from _replace(client, config, before, after)
            break
        time.sleep(_RETRY_SECONDS)
        yield
    if is_outdated:
        log.warning(
            "a reload has replaced this config file, so the config in force is used; "
            "update the file, or run `dsfusion reload` to go back to it"
        )
    elif differs_from_reload:
        log.warning("this config file has changed, and replaces the config of the last reload")


def reload(client: AnyRedis, config: Config, file_key: str) -> Iterator[None]:
    """Put a config in force. Raises `ConfigError`, and changes nothing, if it cannot be."""
    _require_workers_that_reload(client, config.redis.namespace)
    _require_replicas(client, config.redis)
    while True:
        before = read_stored(client, config.redis.namespace)
        with suppress(LockLost):
            yield from _replace(client, config, before, _to_store(before, config, RELOAD, file_key))
            return
        time.sleep(_RETRY_SECONDS)
        yield


def check_shards(client: AnyRedis, config: Config) -> Iterator[None]:
    """Raise `ConfigError` unless the state of every shard fits."""
    for shard in range(config.redis.shards):
        with Store(client, config.redis, shard) as store:
            yield from check_config(store, config)
        yield


def _files(stored: StoredConfig) -> dict[str, str]:
    return msgspec.json.decode(stored.config_files or b"{}", type=dict[str, str])


def _to_store(before: StoredConfig, config: Config, origin: bytes, *file_keys: str) -> StoredConfig:
    """What to store to put a config in force, and to record that these files hold it."""
    text = config.stored_json()
    files = {key: known for key, known in _files(before).items() if key not in file_keys}
    files |= dict.fromkeys(file_keys, stored_id(text).decode())
    newest = dict(list(files.items())[-_MAX_FILES:])
    return StoredConfig(text, stored_id(text), origin, msgspec.json.encode(newest))


def _replace(
    client: AnyRedis, config: Config, before: StoredConfig, after: StoredConfig
) -> Iterator[None]:
    """Raises `LockLost` unless `before` is what is stored."""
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

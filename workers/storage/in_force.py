"""The config in force for a namespace, which is kept in shard 0's meta hash, and its lock."""

import uuid
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple, Self

from workers.config import RedisSettings
from workers.keys import Keys
from workers.storage.connection import FAILURES, AnyRedis
from workers.storage.link import Link, Script

LOCK_MS = 3000
"""How long the lock outlasts a holder that has died."""

FRAME_FIELDS = ("config", "frames")
"""Readers take the frames from the first of these that is set. 0.1.0 stores only the second."""

_LOCK = Script("config_lock")


class StoredConfig(NamedTuple):
    """The meta fields about the config in force. All are empty until a worker has started."""

    config: bytes
    """What `Config.stored_json` wrote."""
    config_id: bytes
    """A hash of that, so that a change is cheap to notice."""
    config_displaced: bytes
    """Hashes, between spaces, of the settings that reloads replaced: `daemon/config_changes.py`."""


def read_stored(client: AnyRedis, namespace: str) -> StoredConfig:
    values: Any = client.hmget(Keys(namespace, 0).meta, StoredConfig._fields)
    return StoredConfig(*(value or b"" for value in values))


def read_id(client: AnyRedis, namespace: str) -> bytes:
    found: Any = client.hget(Keys(namespace, 0).meta, "config_id")
    return found or b""


def is_locked(client: AnyRedis, namespace: str) -> bool:
    return bool(client.exists(Keys(namespace, 0).config_lock))


class LockLost(Exception):
    """Someone else has the lock, or ours has expired. Nothing was written; start again."""


class ConfigLock:
    """Held in a `with` block while the config in force is changed. No shard is opened meanwhile."""

    def __init__(self, client: AnyRedis, settings: RedisSettings) -> None:
        self._keys = Keys(settings.namespace, 0)
        self._link = Link(client, self._keys.meta, settings.wait_replicas)
        self._name = uuid.uuid4().hex

    def __enter__(self) -> Self:
        try:
            # A config that waits for more replicas than there are would stop every shard.
            self._link.replicate(self._link.ask("TIME"))()
            self._run("", LOCK_MS)
        except BaseException:
            self._link.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._link, suppress(LockLost, *FAILURES):  # then it expires by itself
            self._run(self._name, 0)

    def renew(self) -> None:
        self._run(self._name, LOCK_MS)

    def write(self, stored: StoredConfig) -> None:
        """Store a config, if the lock has been ours without a break."""
        self._run(self._name, 0, *chain.from_iterable(stored._asdict().items()))
        self._link.replicate(self._link.ask("TIME"))()

    def _run(self, holder: str, hold_ms: int, *fields: str | bytes) -> None:
        keys = [self._keys.config_lock, self._keys.meta]
        if not self._link.run(_LOCK, keys, [holder, self._name, hold_ms, *fields])():
            raise LockLost

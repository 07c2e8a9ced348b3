"""Loads a backup file into an empty namespace.

The keys are built under other names, and then renamed. Until the last is, shard 0's meta hash says
so, and no worker starts. It has these fields:

restoring   the prefix of the staged keys' names, which differs for each run
staged      once all of them are built: the id of the file
"""

import uuid
from itertools import groupby
from typing import Any

from workers.backup.file import BackupReader
from workers.backup.shard import full_key, never_expires
from workers.backup.snapshot import scan_names
from workers.config import RedisSettings
from workers.errors import ConfigError, UnavailableError
from workers.keys import Keys
from workers.storage.connection import AnyRedis
from workers.storage.link import Link, Script
from workers.storage.sharding import during_restore
from workers.storage.store import Overtaken, Store

_STAGED = b"restoring:"
_RESTORE = Script("restore")


def restore(client: AnyRedis, settings: RedisSettings, backup: BackupReader) -> None:
    """Raises `ConfigError` unless the namespace is empty, `UnavailableError` or `FAILURES`."""
    try:
        with Store(client, settings, 0) as store:
            prefix = store.meta.get("restoring")
            if not prefix:
                _require_empty(client, settings.namespace)
            if not (prefix and store.meta.get("staged")):
                prefix = b"%b%b:" % (_STAGED, uuid.uuid4().hex.encode())
                mark = during_restore(backup.summary.shards)
                store.set_meta({"shards": mark, "restoring": prefix})
                _stage(client, settings, backup, prefix)
                store.set_meta({"staged": backup.id})
            elif store.meta["staged"] != backup.id:
                raise ConfigError(
                    "FILE: a restore of another backup was cut short at its last step; "
                    "run it again with that file, or restore to another namespace"
                )
    except Overtaken:
        raise UnavailableError(
            "something else wrote to the namespace meanwhile; stop every worker and any other "
            "restore, then run this again"
        ) from None
    _rename(client, settings, prefix)


def _require_empty(client: AnyRedis, namespace: str) -> None:
    for shard, names in sorted(scan_names(client, namespace).items()):
        for key in (full_key(Keys(namespace, shard), name) for name in sorted(names)):
            expires_ms: Any = client.pttl(key)
            if never_expires(expires_ms):
                raise ConfigError(
                    f'redis.namespace: "{namespace}" already holds data, and a restore never '
                    "overwrites; set another `namespace` or URL, or stop all that uses this one "
                    f"and delete its keys, {namespace}:{{*}}:* (under `dsfusion up`, move "
                    ".dsfusion/appendonlydir away)"
                )


def _stage(client: AnyRedis, settings: RedisSettings, backup: BackupReader, prefix: bytes) -> None:
    for shard, names in scan_names(client, settings.namespace).items():
        for name in names:
            if name.startswith(_STAGED):
                client.unlink(full_key(Keys(settings.namespace, shard), name))
    for shard, changes in groupby(backup.changes(), lambda change: change.shard):
        keys = Keys(settings.namespace, shard)
        with Link(client, keys.meta, settings.wait_replicas) as link:
            for change in changes:
                key = full_key(keys, prefix + change.name)
                replies = [link.ask(*change.command.split(), key, *call) for call in change.calls]
                replies[-1]()
            link.replicate(link.ask("TIME"))()


def _rename(client: AnyRedis, settings: RedisSettings, prefix: bytes) -> None:
    """Shard 0 is last, since its meta hash has the mark."""
    staged = scan_names(client, settings.namespace)
    for shard in sorted(staged, reverse=True):
        keys = Keys(settings.namespace, shard)
        names = [name.removeprefix(prefix) for name in staged[shard] if name.startswith(prefix)]
        names.sort(key=lambda name: name == b"meta")
        pairs: list[Any] = [full_key(keys, one) for name in names for one in (prefix + name, name)]
        if pairs:
            with Link(client, keys.meta, settings.wait_replicas) as link:
                link.replicate(link.run(_RESTORE, pairs, []))()

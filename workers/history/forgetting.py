"""Removes an entity or a frame from history."""

from contextlib import suppress
from pathlib import Path

import msgspec

from fusion.errors import FusionError
from workers.config import Config, RedisSettings
from workers.history.folder import HistoryFolder
from workers.history.past import find_folder, open_past
from workers.history.recorder import Recorder
from workers.history.streams import Tombstone
from workers.history.tables import rows_about
from workers.keys import Keys
from workers.storage.connection import AnyRedis
from workers.storage.journal import position_of
from workers.storage.link import WHEN_FULL, Link
from workers.storage.replies import time_us
from workers.storage.store import Store


def position_now(store: Store) -> int:
    """A position after all that a shard has committed. Ids can be ahead of the clock."""
    clock = store.link.ask("TIME")
    newest = store.link.ask("XREVRANGE", store.keys.journal, "+", "-", "COUNT", 1)()
    ids = [f"{time_us(clock()) // 1000}-0", *(entry_id for entry_id, _ in newest)]
    return max(map(position_of, ids))


def add_tombstone(client: AnyRedis, settings: RedisSettings, tombstone: Tombstone) -> None:
    """From then on no query gives those rows, and every recorder removes them from its files."""
    keys = Keys(settings.namespace, 0)
    with Link(client, keys.meta, settings.wait_replicas) as link:
        if link.ask("HGET", keys.meta, "journal_number")():
            entry = ["XADD", "*", "data", msgspec.json.encode(tombstone)]
            link.replicate(link.run(WHEN_FULL, [keys.forgotten], entry))()


def is_in_history(client: AnyRedis, config: Config, frame: str, entity: str | None) -> bool:
    """False, too, if history cannot be read: that must not keep anyone from forgetting."""
    where = rows_about(frame, entity)
    with (
        suppress(FusionError, OSError),
        open_past(client, config.redis.namespace, config.history.path, entity) as past,
    ):
        tables = map(past.rows, ("reports", "changes", "truths", "mutes"))
        return any(past.fetch(f"SELECT 1 FROM {rows} WHERE {where} LIMIT 1") for rows in tables)
    return False


def folders_aside(client: AnyRedis, config: Config) -> list[Path]:
    """Where the files of a lost manifest are. No tombstone is applied to them."""
    namespace, path = config.redis.namespace, config.history.path
    folder = find_folder(client, namespace, path) or HistoryFolder.under(path, namespace)
    return sorted({file.parent.parent for file in folder.files_aside()})


def purge_files(client: AnyRedis, config: Config) -> None:
    """Apply the tombstones to the folder now, if it can be found. Raises `FolderError`."""
    if folder := find_folder(client, config.redis.namespace, config.history.path):
        Recorder(client, config, folder).drain()

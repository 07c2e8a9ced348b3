"""Writes a namespace to a backup file."""

from pathlib import Path

from workers.backup.file import BackupSummary, writing
from workers.backup.shard import ShardSnapshot
from workers.backup.snapshot import Snapshot, scan_names, snapshot
from workers.config import RedisSettings
from workers.daemon.leases import live_workers
from workers.errors import UnavailableError
from workers.storage.connection import AnyRedis
from workers.storage.open_files import require_files
from workers.storage.replies import time_us
from workers.storage.sharding import read_count


def back_up(client: AnyRedis, settings: RedisSettings, path: Path) -> BackupSummary | None:
    """None, and no file, if the namespace is empty.

    Raises `InputError`, `UnavailableError` or one of `FAILURES`, and then leaves `path` as it was.
    """
    namespace = settings.namespace
    if not (used := scan_names(client, namespace)):
        return None
    summary = BackupSummary(shards=read_count(client, namespace, settings.shards))
    require_files(max(len(used), summary.shards) + 1, f"a backup of {summary.shards} shards")
    had_old_workers = _has_old_workers(client, namespace)
    with writing(path) as file:
        # Workers take reports from retired shards and record how far they are. So those shards
        # come first: a report that leaves one meanwhile is in the later snapshot, and counts once.
        retired = sorted(shard for shard in used if shard >= summary.shards)
        for shards in filter(None, (retired, range(summary.shards))):
            with snapshot(client, namespace, shards) as taken:
                summary.time_us = time_us(taken.shards[0].link.ask("TIME")())
                for change in taken.changes():
                    file.add(change)
                _count(taken, summary)
                if had_old_workers or _has_old_workers(client, namespace):
                    _require_no_commits(taken.shards)
        if read_count(client, namespace, settings.shards) != summary.shards:
            raise UnavailableError("the shard count changed meanwhile; run this again")
        file.add(summary)
    return summary


def _count(taken: Snapshot, summary: BackupSummary) -> None:
    for shard in taken.shards:
        for name, key in shard.found.items():
            if name.startswith(b"states:") and key.kind == b"hash":
                summary.entities += key.value
            elif name in (b"evidence", b"outbox") and key.kind == b"stream":
                summary.unread += key.value[0]


def _has_old_workers(client: AnyRedis, namespace: str) -> bool:
    return not all(worker.reloads for worker in live_workers(client, namespace))


def _require_no_commits(shards: list[ShardSnapshot]) -> None:
    for shard in shards:
        if shard.link.ask("HGET", shard.keys.meta, "commit")() != shard.meta.get(b"commit"):
            raise UnavailableError(
                "workers of release 0.1.0 are running, and cannot keep a snapshot; "
                "stop them while the backup runs (producers can go on)"
            )

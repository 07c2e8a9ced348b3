"""The stored shard count. During a reshard, the meta field `shards` holds the old and the new."""

import re
from typing import Any

from workers.errors import ConfigError, UnavailableError
from workers.keys import Keys


def during_reshard(old: int, new: int) -> bytes:
    """What the field holds during a reshard. It equals no count, so no worker starts."""
    return b"moving from %d to %d" % (old, new)


def during_restore(shards: int) -> bytes:
    """What shard 0's field holds until a restore has finished, so that no worker starts."""
    return b"restoring %d" % shards


def refuse_during_restore(stored: bytes | None) -> None:
    if stored and stored.startswith(b"restoring"):
        raise UnavailableError(
            "a restore is under way; wait for it, or if it was cut short run "
            "`dsfusion restore` again"
        )


def parse_counts(stored: bytes) -> tuple[int, int]:
    """The old and the new count. They are equal unless a reshard is under way."""
    numbers = re.findall(rb"\d+", stored)
    return int(numbers[0]), int(numbers[-1])


def routing_count(stored: bytes | None, default: int) -> int:
    """The count for producers and subscribers. They use the new one once a reshard begins."""
    return parse_counts(stored)[1] if stored else default


def settled_count(stored: bytes | None, default: int) -> int:
    """The count by which to find a state. Raises `UnavailableError` until it is settled."""
    refuse_during_restore(stored)
    old, new = parse_counts(stored) if stored else (default, default)
    if old != new:
        raise UnavailableError(
            f"a reshard from {old} to {new} shards is under way; wait for it, or if it was cut "
            f"short run `dsfusion reshard --shards {new}` again"
        )
    return new


def read_count(redis: Any, namespace: str, default: int) -> int:
    """The `settled_count` of what Redis holds now."""
    return settled_count(redis.hget(Keys(namespace, 0).meta, "shards"), default)


def check_count(shards: int, stored: bytes | None) -> None:
    """Raise `ConfigError` unless a worker with this many shards may run."""
    try:
        held = settled_count(stored, shards)
    except UnavailableError as error:
        raise ConfigError(f"redis.shards: {error}") from None
    if held != shards:
        raise ConfigError(
            f"redis.shards: the config says {shards}, but Redis holds {held}; "
            f"set it to {held}, or run `dsfusion reshard --shards {shards}`"
        )

"""The field `shards` of a meta hash: a count, or the two counts of a reshard that is under way."""

import re

from workers.errors import ConfigError, UnavailableError


def moving(old: int, new: int) -> bytes:
    """What the field holds during a reshard. It equals no count, so no worker starts."""
    return b"moving from %d to %d" % (old, new)


def counts(stored: bytes) -> tuple[int, int]:
    """The count before a reshard and after it, which are equal when there is none."""
    numbers = re.findall(rb"\d+", stored)
    return int(numbers[0]), int(numbers[-1])


def routing_count(stored: bytes | None, default: int) -> int:
    """The count for producers and subscribers. They change over as a reshard begins."""
    return counts(stored)[1] if stored else default


def settled_count(stored: bytes | None, default: int) -> int:
    """The count by which to find a state. During a reshard there is none."""
    old, new = counts(stored) if stored else (default, default)
    if old != new:
        raise UnavailableError(
            f"a reshard from {old} to {new} shards is under way; wait for it, or if it was cut "
            f"short run `dsfusion reshard --shards {new}` again"
        )
    return new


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

"""The bounds on one command to Redis, and splitting work to fit them."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

MAX_ARGUMENTS = 3700
"""Besides its keys. ElastiCache Serverless takes 3,999 in all, and Lua's `unpack` 8,000."""
MAX_BYTES = 4 << 20
"""Once a command has this many, no more items are put in it."""

Item = TypeVar("Item")


def split_by_bytes(items: list[Item], sizes: Iterable[int]) -> Iterator[list[Item]]:
    """The items in order, in parts that each end with the item that fills it."""
    start = total = 0
    for end, size in enumerate(sizes, 1):
        total += size
        if total >= MAX_BYTES or end == len(items):
            yield items[start:end]
            start = end
            total = 0


def split_entries(entries: list[Any]) -> Iterator[list[Any]]:
    """`split_by_bytes` for a stream's entries, as Redis gives them."""
    return split_by_bytes(entries, (sum(map(len, fields)) for _, fields in entries))

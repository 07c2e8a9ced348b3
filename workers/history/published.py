"""Searches a shard's output streams for an entity's newest results."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from fusion.result import Result
from workers.storage.connection import AnyRedis
from workers.storage.replies import id_order
from workers.wire import decode_result

SEARCHED_ENTRIES = 20_000
"""Streams have no index by entity, so only this many of their newest entries are searched."""
_PAGE = 1000


class Found(NamedTuple):
    """An entity's results in one stream, newest first."""

    results: list[Result]
    is_all: bool
    """Whether they are as many as were wanted, or else all that were published in that time."""


def search(redis: AnyRedis, key: str, frame: str, entity: str, since_us: int, count: int) -> Found:
    """A result is never published before its time, so the search can end at `since_us`."""
    quoted = msgspec.json.encode(entity)
    results = []
    searched = 0
    for searched, data in enumerate(_newest(redis, key, since_us // 1000), 1):  # noqa: B007
        result = decode_result(data) if quoted in data else None
        if result and (result.frame, result.entity) == (frame, entity):
            results.append(result)
            if len(results) == count:
                return Found(results, True)
    oldest: Any = redis.xrange(key, count=1)
    holds_all = bool(oldest) and id_order(oldest[0][0])[0] < since_us // 1000
    return Found(results, holds_all and searched < SEARCHED_ENTRIES)


def _newest(redis: Any, key: str, since_ms: int) -> Iterator[bytes]:
    before = "+"
    for _ in range(SEARCHED_ENTRIES // _PAGE):
        page = redis.xrevrange(key, before, since_ms, _PAGE)
        yield from (fields[b"data"] for _, fields in page)
        if len(page) < _PAGE:
            return
        before = f"({page[-1][0].decode()}"

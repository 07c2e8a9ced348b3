"""Reading the rejected streams, and sending their entries again."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from workers.client.core import ClientCore
from workers.client.operations import Operation
from workers.client.publishing import WAIT_MS
from workers.storage.link import Script
from workers.storage.paging import split_by_bytes
from workers.storage.replies import as_dict, id_order, time_us

PAGE = 200


@dataclass(frozen=True)
class Rejected:
    """One entry that a worker refused."""

    shard: int
    entry: str
    """Its id in the rejected stream."""
    reason: str
    detail: str
    id: str
    """The id that it had in the evidence stream, or "" if it is about an entity's timer."""
    data: bytes


def read_rejected(core: ClientCore, limit: int, reason: str | None) -> Operation[list[Rejected]]:
    """Up to `limit` rejected entries from all shards, the newest first."""
    yield from core.refresh()
    found: list[Rejected] = []
    for shard in range(core.shards):
        own: list[Rejected] = []
        before = "+"
        while len(own) < limit:
            page = yield from _page(core, shard, "XREVRANGE", before, "-")
            if not page:
                break
            own += _with_reason(page, reason)
            before = f"({page[-1].entry}"
        found = sorted(found + own, key=lambda item: id_order(item.entry), reverse=True)[:limit]
    return found


def redrive(core: ClientCore, reason: str | None) -> Operation[int]:
    """Move rejected entries back to the evidence stream, oldest first, and return how many.

    Only those that were there at the start are moved, because an entry may be rejected again.
    """
    yield from core.refresh()
    script = Script("redrive").source
    newest: list[Rejected] = []
    for shard in range(core.shards):
        page = yield from _page(core, shard, "XREVRANGE", "+", "-")
        newest += page[:1]
    moved = 0
    for last in newest:
        keys = core.keys(last.shard)
        [now] = yield from core.ask(last.shard, ("TIME",))
        now_ms = time_us(now) // 1000
        after = "-"
        while page := (yield from _page(core, last.shard, "XRANGE", after, last.entry)):
            reports = [item for item in _with_reason(page, reason) if item.id]
            for part in split_by_bytes(reports, (len(item.data) for item in reports)):
                entries: list[str | bytes] = []
                for item in part:
                    entries += item.entry, _with_arrival_time(item, now_ms)
                command = ("EVAL", script, 2, keys.rejected, keys.evidence, *entries)
                [count] = yield from core.ask(last.shard, command, confirm_ms=WAIT_MS)
                moved += count
            after = f"({page[-1].entry}"
    return moved


def _with_arrival_time(item: Rejected, now_ms: int) -> bytes:
    """Give an untimed report the time of its first arrival, so it cannot replace newer ones."""
    try:
        fields = msgspec.json.decode(item.data, type=dict[str, Any])
        if fields.get("time") is None:
            arrival_ms = min(id_order(item.id)[0], id_order(item.entry)[0], now_ms)
            return msgspec.json.encode(fields | {"time": arrival_ms / 1000})
    except (ValueError, RecursionError):
        pass
    return item.data


def _with_reason(page: list[Rejected], reason: str | None) -> Iterator[Rejected]:
    return (item for item in page if reason in (None, item.reason))


def _page(
    core: ClientCore, shard: int, verb: str, start: str, end: str
) -> Operation[list[Rejected]]:
    command = (verb, core.keys(shard).rejected, start, end, "COUNT", PAGE)
    [page] = yield from core.ask(shard, command)
    return [_parse(shard, entry, as_dict(fields)) for entry, fields in page]


def _parse(shard: int, entry: bytes, fields: dict[bytes, bytes]) -> Rejected:
    reason, detail, arrival = (
        fields.get(name, b"").decode(errors="replace") for name in (b"reason", b"detail", b"id")
    )
    return Rejected(shard, entry.decode(), reason, detail, arrival, fields.get(b"data", b""))

"""Reading the rejected streams, and sending their entries again."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from workers.client.plans import Call, Plan
from workers.client.session import Session
from workers.storage.link import Script
from workers.storage.replies import as_dict, id_order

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
    """The id that it had in the evidence stream, which begins with its arrival time."""
    data: bytes


def read_rejected(session: Session, limit: int, reason: str | None) -> Plan[list[Rejected]]:
    """The newest first."""
    yield from session.read_layout()
    found: list[Rejected] = []
    for shard in range(session.shards):
        own: list[Rejected] = []
        before = "+"
        while len(own) < limit and (
            page := (yield from _page(session, shard, "XREVRANGE", before, "-"))
        ):
            own += _with_reason(page, reason)
            before = f"({page[-1].entry}"
        found = sorted(found + own, key=lambda item: id_order(item.entry), reverse=True)[:limit]
    return found


def redrive(session: Session, reason: str | None) -> Plan[int]:
    """Oldest first, and only what was there at the start: an entry may be rejected again."""
    yield from session.read_layout()
    script = Script("redrive").source
    shards = range(session.shards)
    newest = []
    for shard in shards:
        newest.append((yield from _page(session, shard, "XREVRANGE", "+", "-"))[:1])
    moved = 0
    for last in (page[0] for page in newest if page):
        keys, after = session.keys(last.shard), "-"
        while page := (yield from _page(session, last.shard, "XRANGE", after, last.entry)):
            entries = [
                part for item in _with_reason(page, reason) for part in (item.entry, _dated(item))
            ]
            command = ("EVAL", script, 2, keys.rejected, keys.evidence, *entries)
            call = Call.of(session.lane(last.shard), command)
            yield from session.exchange([call])
            moved += call.replies[0]
            after = f"({page[-1].entry}"
    return moved


def _dated(item: Rejected) -> bytes:
    """The report with its first arrival as its time, or it would pass for the newest evidence."""
    try:
        fields = msgspec.json.decode(item.data, type=dict[str, Any])
        if fields.get("time") is None:
            return msgspec.json.encode(fields | {"time": id_order(item.id)[0] / 1000})
    except (ValueError, RecursionError):
        pass
    return item.data


def _with_reason(page: list[Rejected], reason: str | None) -> Iterator[Rejected]:
    return (item for item in page if reason in (None, item.reason))


def _page(session: Session, shard: int, verb: str, start: str, end: str) -> Plan[list[Rejected]]:
    command = (verb, session.keys(shard).rejected, start, end, "COUNT", PAGE)
    call = Call.of(session.lane(shard), command)
    yield from session.exchange([call])
    return [_parse(shard, entry, as_dict(fields)) for entry, fields in call.replies[0]]


def _parse(shard: int, entry: bytes, fields: dict[bytes, bytes]) -> Rejected:
    reason, detail, arrival = (
        fields.get(name, b"").decode(errors="replace") for name in (b"reason", b"detail", b"id")
    )
    return Rejected(shard, entry.decode(), reason, detail, arrival, fields.get(b"data", b""))

"""How each shard is doing, read from Redis alone."""

from collections.abc import Iterable

import msgspec

from workers.client.plans import Call, Command, Plan
from workers.client.session import Session
from workers.storage.replies import id_order, time_us


class ShardStatus(msgspec.Struct, frozen=True, kw_only=True):
    shard: int
    worker: str | None
    """Who holds the shard's lease."""
    backlog: int
    """Reports that wait to be processed."""
    lag_seconds: float
    """How long the oldest of them has waited."""
    entities: dict[str, int]
    """By frame."""
    consumed: int
    lost: int
    """Reports that someone else trimmed before they were read."""
    results: int
    """The length of this stream, as are the next two."""
    changes: int
    rejected: int


def read_backlog(session: Session) -> Plan[int]:
    yield from session.read_layout()
    calls = [
        Call.of(lane, *(("XLEN", session.keys(shard).evidence) for shard in shards))
        for lane, shards in session.lanes(session.shards).items()
    ]
    yield from session.exchange(calls)
    return sum(length for call in calls for length in call.replies)


def read_status(session: Session) -> Plan[list[ShardStatus]]:
    yield from session.read_layout()
    statuses = []
    for shard in range(session.shards):
        statuses.append((yield from _read_shard(session, shard, list(session.gate.frames or ()))))
    return statuses


def _read_shard(session: Session, shard: int, frames: Iterable[str]) -> Plan[ShardStatus]:
    keys = session.keys(shard)
    commands: list[Command] = [
        ("GET", keys.lease),
        ("HMGET", keys.meta, "consumed", "lost"),
        ("XRANGE", keys.evidence, "-", "+", "COUNT", 1),  # what is processed is trimmed at once
        ("TIME",),
        *(("XLEN", key) for key in (keys.evidence, keys.results, keys.changes, keys.rejected)),
        *(("HLEN", keys.states(frame)) for frame in frames),
    ]
    call = Call.of(session.lane(shard), *commands)
    yield from session.exchange([call])
    worker, (consumed, lost), oldest, now, backlog, results, changes, rejected, *entities = (
        call.replies
    )
    now_ms = time_us(now) // 1000
    return ShardStatus(
        shard=shard,
        worker=worker and worker.decode(errors="replace"),
        backlog=backlog,
        lag_seconds=max(0, now_ms - id_order(oldest[0][0])[0]) / 1000 if oldest else 0.0,
        entities=dict(zip(frames, entities, strict=True)),
        consumed=int(consumed or 0),
        lost=int(lost or 0),
        results=results,
        changes=changes,
        rejected=rejected,
    )

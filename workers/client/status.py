"""How each shard is doing, read from Redis alone."""

import msgspec

from fusion.engine.troubles import ACROSS, shown_in
from workers.client.core import ClientCore
from workers.client.operations import Command, Operation
from workers.config import Config
from workers.storage.replies import id_order, time_us


class ShardStatus(msgspec.Struct, frozen=True, kw_only=True):
    """One shard's worker, backlog, counts and stream lengths."""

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
    """The length of the results stream. `changes` and `rejected` are stream lengths too."""
    changes: int
    rejected: int
    unhealthy: int = 0
    """Entities with a source that is unhealthy or muted. Shard 0 adds those across entities."""
    full: bool = False
    """Whether its worker last found Redis too full to take reports."""
    config_digest: str | None = None
    """Of the config in force, as `dsfusion check` prints it. None until a worker has run."""
    follows_config: bool = False
    """Whether the shard's stored entities have all been judged by that config."""


def read_backlog(core: ClientCore) -> Operation[int]:
    yield from core.refresh()
    lengths = yield from core.ask_each(
        [(shard, ("XLEN", core.keys(shard).evidence)) for shard in range(core.shards)]
    )
    return sum(lengths)


def read_status(core: ClientCore) -> Operation[list[ShardStatus]]:
    yield from core.refresh()
    frames = dict(core.preparer.frames or {})
    digest = Config(frames=frames).digest() if frames and core.config_id else None
    statuses = []
    for shard in range(core.shards):
        statuses.append((yield from _read_shard(core, shard, list(frames), digest)))
    return statuses


def _read_shard(
    core: ClientCore, shard: int, frames: list[str], digest: str | None
) -> Operation[ShardStatus]:
    keys = core.keys(shard)
    commands: list[Command] = [
        ("GET", keys.lease),
        ("HMGET", keys.meta, "consumed", "lost", "cursor", "clock", "full", "follows"),
        ("XRANGE", keys.evidence, "-", "+", "COUNT", 1),  # what is processed is trimmed at once
        ("TIME",),
        *(("XLEN", key) for key in (keys.evidence, keys.results, keys.changes, keys.rejected)),
    ]
    for frame in frames:
        troubles = keys.troubles(frame)
        commands += ("HLEN", keys.states(frame)), ("HLEN", troubles), ("HMGET", troubles, ACROSS)
    replies = yield from core.ask(shard, *commands)
    worker, meta, oldest, now, backlog, results, changes, rejected, *by_frame = replies
    entities, troubled, across = (by_frame[first::3] for first in range(3))
    consumed, lost, cursor, clock, full, follows = meta
    now_ms = time_us(now) // 1000
    oldest_ms = id_order(oldest[0][0])[0] if oldest else now_ms
    if oldest_ms > now_ms and clock and id_order(cursor)[0] > now_ms:
        oldest_ms = int(clock)  # ids are ahead of Redis's time, so count from the last batch
    return ShardStatus(
        shard=shard,
        worker=worker and worker.decode(errors="replace"),
        backlog=backlog,
        lag_seconds=max(0, now_ms - oldest_ms) / 1000,
        entities=dict(zip(frames, entities, strict=True)),
        consumed=int(consumed or 0),
        lost=int(lost or 0),
        results=results,
        changes=changes,
        rejected=rejected,
        unhealthy=_count_unhealthy(shard, sum(troubled), [row for (row,) in across if row]),
        full=full == b"1",
        config_digest=digest,
        follows_config=bool(follows) and follows == core.config_id,
    )


def _count_unhealthy(shard: int, rows: int, across: list[bytes]) -> int:
    """Every shard has the rows about all entities, so only shard 0 counts what is in them."""
    return rows - len(across) + (0 if shard else len(list(shown_in(across))))

"""Sending a mute to the shards that it concerns."""

import time

from fusion.mute import Mute
from workers.client.core import ClientCore
from workers.client.operations import Operation, Pause
from workers.client.publishing import WAIT_MS
from workers.keys import shard_of
from workers.storage.replies import id_order
from workers.storage.sharding import settled_count
from workers.wire import encode, frame_of

WAIT_SECONDS = 5.0
"""How long to wait for workers to reach a mute."""
_POLL_SECONDS = 0.02


def send_mute(core: ClientCore, mute: Mute) -> Operation[bool]:
    """Add it to the evidence streams. True once their workers have applied it."""
    yield from core.refresh()
    if core.preparer.frames:
        frame_of(mute.frame, core.preparer.frames)
    # A mute is not forwarded, so it needs the count as it is now.
    [[stored]] = yield from core.ask(0, ("HMGET", core.keys(0).meta, "shards"))
    count = settled_count(stored, core.shards)
    shards = range(count) if mute.entity is None else [shard_of(mute.entity, count)]
    # Shard 0 is last, so it never announces a mute that a failure kept from another shard.
    ids: dict[int, bytes] = {}
    is_served = True
    for shard in reversed(shards):
        keys = core.keys(shard)
        [lease] = yield from core.ask(shard, ("GET", keys.lease))
        is_served &= lease is not None
        add = "XADD", keys.evidence, "*", "mute", encode(mute)
        [ids[shard]] = yield from core.ask(shard, add, confirm_ms=WAIT_MS)
    return is_served and (yield from _wait_for(core, ids))


def _wait_for(core: ClientCore, ids: dict[int, bytes]) -> Operation[bool]:
    """Whether each shard's cursor passes an entry in time."""
    deadline = time.monotonic() + WAIT_SECONDS
    for shard, entry_id in ids.items():
        while True:
            [[cursor]] = yield from core.ask(shard, ("HMGET", core.keys(shard).meta, "cursor"))
            if id_order(cursor or b"0-0") >= id_order(entry_id):
                break
            if time.monotonic() > deadline:
                return False
            yield Pause(_POLL_SECONDS)
    return True

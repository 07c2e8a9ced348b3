"""Moves all stored data to a new shard count.

Every step can be repeated, so a run that was interrupted is finished by the next. Every write is a
commit, so a worker that was only paused, or a second reshard, cannot interleave with this one.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from fusion.engine.state import entity_of_page
from fusion.engine.troubles import ACROSS
from workers.admin import staging
from workers.client.core import REFRESH_SECONDS
from workers.config import RedisSettings
from workers.daemon.leases import LEASE_MS
from workers.errors import ConfigError, UnavailableError
from workers.keys import Keys, shard_of
from workers.shard.forwarder import Forwarder
from workers.shard.health import verdicts_field
from workers.storage import sharding
from workers.storage.connection import AnyRedis
from workers.storage.layouts import settled_field, stored_frames
from workers.storage.open_files import require_files
from workers.storage.replies import as_dict
from workers.storage.store import Overtaken, Store
from workers.storage.writes import Writes, read_timer
from workers.wire import Reject

GRACE_SECONDS = 2 * REFRESH_SECONDS
"""After this long our clients route by the new count, so their reports need no forwarding."""
LEASE_WAIT_SECONDS = 1.25 * LEASE_MS / 1000
"""After this long the lease of a killed worker has expired."""


@dataclass(frozen=True)
class Resharded:
    """What one run did: the two counts, the entities moved and the unread entries copied."""

    old: int
    new: int
    entities: int = 0
    unread: int = 0


def reshard(client: AnyRedis, settings: RedisSettings, shards: int) -> Resharded:
    """Raises `ConfigError` while workers run, and `UnavailableError` or one of `FAILURES`."""
    # `widest` is the highest count that there has been. Shards up to it may still hold input.
    found: Any = client.hmget(Keys(settings.namespace, 0).meta, ["shards", "widest"])
    sharding.refuse_during_restore(found[0])
    old, target = sharding.parse_counts(found[0] or b"%d" % settings.shards)
    if target not in (old, shards):
        raise ConfigError(
            f"--shards: a reshard from {old} to {target} is unfinished; "
            f"run `dsfusion reshard --shards {target}` first"
        )
    if old == shards:
        return Resharded(old, shards)
    settings = settings.model_copy(update={"shards": old})
    max_shards = max(old, shards, int(found[1] or 0))
    require_files(max_shards, f"moving {max_shards} shards")
    _require_no_workers(client, settings.namespace, max_shards)
    try:
        with ExitStack() as stack:
            stores = [
                stack.enter_context(Store(client, settings, shard)) for shard in range(max_shards)
            ]
            return _move(client, settings, stores, shards)
    except Overtaken:
        raise UnavailableError(
            "something else wrote to a shard meanwhile; stop every worker and any other reshard, "
            "then run this again"
        ) from None


def _move(client: AnyRedis, settings: RedisSettings, stores: list[Store], new: int) -> Resharded:
    old = settings.shards
    frames = sorted({frame for store in stores[:old] for frame in stored_frames(store.meta)})
    # 1. Mark the reshard on every shard, so that no worker can start.
    fields = _common_meta(stores[:old], frames)
    fields |= {"shards": sharding.during_reshard(old, new), "widest": len(stores)}
    for store in stores:
        store.set_meta(fields)
    rerouted_at = time.monotonic() + GRACE_SECONDS
    # 2. Move the states, the troubles, the timers and the rejected entries.
    _share_troubles(stores, new, frames)
    entities = 0
    for store in stores[:old]:
        for frame in frames:
            entities += _move_hash(store, stores[:new], partial(Keys.states, frame=frame), str)
            _move_hash(store, stores[:new], partial(Keys.receipts, frame=frame), entity_of_page)
            _move_hash(store, stores[:new], partial(Keys.troubles, frame=frame), str)
            _move_timers(store, stores[:new], frame)
    _move_rejects(client, settings.model_copy(update={"shards": new}), stores)
    # 3. Stage the unread input and the source statistics. Once `staged` is set, some shards may
    # have swapped, so a later run must not stage again.
    unread = 0
    if not stores[0].meta.get("staged"):
        time.sleep(max(0, rerouted_at - time.monotonic()))
        _finish_forwarding(client, settings, stores[:old])
        unread = staging.stage(stores, old, new, frames)
        stores[0].set_meta({"staged": "yes"})
    # 4. Replace the real keys with the staged ones.
    for store in stores:
        staging.swap(store, frames)
    # 5. Store the new count. Shard 0 is last, since a later run reads it to see what is unfinished.
    for store in reversed(stores):
        store.set_meta({"shards": new, "staged": ""})
    return Resharded(old, new, entities, unread)


def _require_no_workers(client: AnyRedis, namespace: str, shards: int) -> None:
    worker_keys = [Keys(namespace, shard).lease for shard in range(shards)]
    worker_keys.append(Keys(namespace, 0).heartbeats)
    deadline = time.monotonic() + LEASE_WAIT_SECONDS
    while any(map(client.exists, worker_keys)):
        if time.monotonic() > deadline:
            raise ConfigError("workers are running; stop them all, standbys too, then reshard")
        time.sleep(0.1)


def _common_meta(stores: Sequence[Store], frames: list[str]) -> dict[str, Any]:
    """The meta fields that every shard needs, to read a state that comes from any other.

    If the shards last ran a frame with different settings, the fields that differ are cleared. Each
    worker then adapts and judges the states again.
    """
    fields = {
        name: value
        for store in stores
        for name, value in store.meta.items()
        if name.startswith("layout:")
    }
    for name in ("frames", *(f"settled:{frame}" for frame in frames)):
        values = {store.meta.get(name, b"") for store in stores}
        fields[name] = values.pop() if len(values) == 1 else b""
    return fields


def _move_hash(
    origin: Store,
    targets: Sequence[Store],
    key_of: Callable[[Keys], str],
    entity_of: Callable[[str], str],
) -> int:
    """Move each field to the shard of its entity, and return how many have moved."""
    moved = 0
    for page in origin.scan(key_of(origin.keys)):
        leaving = defaultdict[Store, dict[str, bytes]](dict)
        for field, value in page.items():
            if field != ACROSS:
                leaving[targets[shard_of(entity_of(field), len(targets))]][field] = value
        leaving.pop(origin, None)
        removal = origin.writes()
        for target, values in leaving.items():
            writes = target.writes()
            writes.put(key_of(target.keys), values)
            target.commit(writes)()
            removal.put(key_of(origin.keys), dict.fromkeys(values, b""))
            moved += len(values)
        origin.commit(removal)()
    return moved


def _share_troubles(stores: Sequence[Store], new: int, frames: list[str]) -> None:
    """Give every new shard what shard 0 holds across entities, and take it from the retired ones.

    Another shard may have read more mutes than shard 0, or fewer. So its states are swept again.
    """
    first = stores[0]
    for frame in frames:
        rows = [store.values(store.keys.troubles(frame), [ACROSS])()[0] for store in stores]
        if not any(rows):
            continue
        for store in stores:
            store.set_meta(settled_field(frame, None))
        for store in stores[1:]:
            row = rows[0] if store.keys.shard < new else None
            writes = store.writes()
            writes.put(store.keys.troubles(frame), {ACROSS: row or b""})
            store.commit(writes)()
    writes = first.writes()
    writes.add("HDEL", first.keys.meta, list(map(verdicts_field, range(new, len(stores)))))
    first.commit(writes)()


def _move_timers(origin: Store, targets: Sequence[Store], frame: str) -> None:
    """Timers are added to their new shard before they are removed here: a duplicate is harmless."""
    for members in origin.scan_timers(frame):
        timers = defaultdict[Store, dict[int, list[str]]](dict)
        rewriting = origin.writes()
        for member in members:
            due_ms, entities = read_timer(member)
            owners = [targets[shard_of(entity, len(targets))] for entity in entities]
            if set(owners) != {origin}:
                rewriting.drop_timers(frame, [member])
                for target, entity in zip(owners, entities, strict=True):
                    timers[target].setdefault(due_ms, []).append(entity)
        rewriting.set_timers(frame, timers.pop(origin, {}))
        for target, moving in timers.items():
            writes = target.writes()
            writes.set_timers(frame, moving)
            target.commit(writes)()
        origin.commit(rewriting)()


def _move_rejects(client: AnyRedis, settings: RedisSettings, stores: list[Store]) -> None:
    """Move the rejected entries of retired shards, so that they can still be listed and resent."""
    for store in stores[: settings.shards]:
        with closing(Forwarder(client, settings, store)) as forwarder:
            if failure := forwarder.collect_retired("rejected", len(stores), _add_rejects):
                raise failure


def _add_rejects(writes: Writes, page: list[Any]) -> None:
    rows = (as_dict(flat) for _, flat in page)
    writes.reject([Reject(*(row[name.encode()] for name in Reject._fields)) for row in rows])


def _finish_forwarding(client: AnyRedis, settings: RedisSettings, stores: list[Store]) -> None:
    """Empty the outboxes by delivery. A copy could duplicate what a receiver already has."""
    for store in stores:
        with closing(Forwarder(client, settings, store)) as forwarder:
            forwarder.deliver()
            if failure := forwarder.delivery_failure or forwarder.collect_retired_evidence():
                raise failure

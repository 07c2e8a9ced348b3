"""Removes or resumes an entity, or removes a frame that has left the config, while workers run."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from fusion.engine.state import entity_of_page, is_set_aside, toggle_set_aside
from fusion.engine.troubles import ACROSS, shown_in
from fusion.errors import InputError, show
from fusion.limits import TICK_MS, TO_CHANGES, TO_RESULTS
from fusion.report import check_name
from fusion.settings import FrameSettings
from workers.config import RedisSettings, stored_frame_names
from workers.history.forgetting import add_tombstone, position_now
from workers.history.streams import Tombstone
from workers.keys import Keys, shard_of
from workers.storage.connection import AnyRedis
from workers.storage.layouts import frame_fields, settled_field
from workers.storage.link import Packed
from workers.storage.replies import time_us
from workers.storage.sharding import read_count, settled_count
from workers.storage.store import Overtaken, Store
from workers.wire import encode


def forget_entity(
    client: AnyRedis,
    settings: RedisSettings,
    frame: str,
    frame_settings: FrameSettings,
    entity: str,
) -> bool:
    """Delete an entity and its history, and publish an `unknown` result as an expiry does.

    False if it had no state.
    """
    shard = _shard_of(client, settings, entity)
    if not client.hexists(Keys(settings.namespace, shard).states(frame), entity):
        with Store(client, settings, shard) as store:
            add_tombstone(client, settings, Tombstone(frame, entity, position_now(store)))
        return False

    from fusion.engine.core import Engine  # slow to load, so only when it is needed

    engine = Engine(frame, frame_settings)
    engine.result(entity, b"", 0)  # loads the kernels, which would delay the result's time below
    route = TO_CHANGES | (0 if frame_settings.results == "off" else TO_RESULTS)
    while True:
        with suppress(Overtaken), Store(client, settings, shard) as store:
            settled_count(store.meta.get("shards"), settings.shards)  # raises during a reshard
            writes = store.writes()
            writes.put_states(frame, {entity: b""})
            receipts = store.keys.receipts(frame)
            for pages in store.scan(receipts):  # a damaged state cannot say which are its own
                own = (name for name in pages if entity_of_page(name) == entity)
                writes.put(receipts, dict.fromkeys(own, b""))
            # This makes the worker reload, so that our commit gets in before its next one.
            store.commit(store.writes(), force=True)
            rows = store.values(store.keys.troubles(frame), [entity])
            now_us = time_us(store.link.ask("TIME")())
            writes.publish(bytes([route]), Packed.of([encode(engine.result(entity, b"", now_us))]))
            writes.put(store.keys.troubles(frame), {entity: b""})
            writes.announce(_ok_events(rows(), now_us, "entity"))
            tombstone = Tombstone(frame, entity, position_now(store))
            store.commit(writes)()
            add_tombstone(client, settings, tombstone)
            return True


def _ok_events(rows: Iterable[bytes | None], now_us: int, what: str) -> list[bytes]:
    """An `ok` for each trouble in some rows."""
    detail = f"is no longer judged, since its {what} was forgotten"
    ended = (replace(one, time=now_us / 1e6, state="ok", detail=detail) for one in shown_in(rows))
    return list(map(encode, ended))


def _end_troubles(store: Store, frame: str) -> None:
    key = store.keys.troubles(frame)
    for rows in store.scan(key):
        writes = store.writes()
        writes.put(key, dict.fromkeys(rows, b""))
        shown = (row for name, row in rows.items() if name != ACROSS or store.keys.shard == 0)
        writes.announce(_ok_events(shown, time_us(store.link.ask("TIME")()), "frame"))
        store.commit(writes, force=True)()


def resume_entity(client: AnyRedis, settings: RedisSettings, frame: str, entity: str) -> bool:
    """Give an entity that was set aside back to its worker. False if it is not set aside."""
    shard = _shard_of(client, settings, entity)
    with Store(client, settings, shard) as store:
        settled_count(store.meta.get("shards"), settings.shards)  # raises if a reshard has begun
        (state,) = store.values(store.keys.states(frame), [entity])()
        if not is_set_aside(state or b""):
            return False
        now_ms = time_us(store.link.ask("TIME")()) // 1000
        writes = store.writes()
        writes.put_states(frame, {entity: toggle_set_aside(state)})
        writes.set_timers(frame, {now_ms + -now_ms % TICK_MS: [entity]})
        writes.meta |= settled_field(frame, None)  # the config may have changed meanwhile
        store.commit(writes, force=True)()
    return True


def forget_frame(client: AnyRedis, settings: RedisSettings, frame: str) -> int | None:
    """Delete a frame. Returns how many entities it had, or None if no shard knew the frame."""
    count = read_count(client, settings.namespace, settings.shards)
    shards = [Keys(settings.namespace, shard) for shard in range(count)]
    for keys in shards:
        stored: Any = client.hmget(keys.meta, ["frames", "config"])
        if any(one and frame in stored_frame_names(one) for one in stored):
            raise InputError(
                f"--frame: {show(frame)} is in the workers' config; "
                "take it out and reload them first"
            )
    counts = []
    positions = []
    for keys in shards:
        with Store(client, settings, keys.shard) as store:
            positions.append(position_now(store))
            if fields := frame_fields(store.meta, frame):
                counts.append(store.entity_count(frame)())
                _end_troubles(store, frame)
                frame_keys = (
                    keys.states(frame),
                    keys.receipts(frame),
                    keys.timers(frame),
                    keys.sources(frame),
                )
                store.link.ask("UNLINK", *frame_keys)()
                writes = store.writes()
                writes.add("HDEL", keys.meta, fields)
                store.commit(writes, force=True)()
    add_tombstone(client, settings, Tombstone(frame, None, max(positions)))
    return sum(counts) if counts else None


def _shard_of(client: AnyRedis, settings: RedisSettings, entity: str) -> int:
    count = read_count(client, settings.namespace, settings.shards)
    return shard_of(check_name("entity", entity), count)

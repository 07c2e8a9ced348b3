"""Brings a shard's stored state in line with the config in force, before any input is read.

A switch of config is one commit. Before it, the old config finishes what it has begun. After it,
a sweep adapts and judges each entity of the frames that changed. Both can be cut short and done
again, and the `configs` stream records the switch, so results do not depend on crashes.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from fusion.engine.adapter import Adapter
from fusion.engine.core import Engine, IsEnough
from fusion.engine.state import layout_tag, read_head
from fusion.engine.step import Step
from fusion.errors import InputError, show
from fusion.settings import FrameSettings
from workers.config import Config, parse_stored_frames
from workers.errors import ConfigError
from workers.pipeline.core import Pipeline
from workers.shard.committer import Committer
from workers.shard.reading import EvidenceRead
from workers.storage.layouts import (
    check_format,
    is_settled,
    layout_fields,
    settled_field,
    stored_frames,
    stored_layouts,
)
from workers.storage.sharding import check_count
from workers.storage.store import START, Store
from workers.storage.writes import Writes

SWITCHES_KEPT = 1000

log = logging.getLogger(__name__)


class MisfitError(ConfigError):
    """Stored evidence names a hypothesis that the config lacks."""


class Adapters:
    """Gives any of a frame's states in the present layout. `meta` is its shard's meta hash."""

    def __init__(self, frame: str, settings: FrameSettings, meta: Mapping[str, bytes]) -> None:
        self._frame = frame
        self._adapters = {
            tag: Adapter(settings, hypotheses)
            for tag, hypotheses in stored_layouts(meta, frame).items()
            if tag != layout_tag(settings)
        }
        self.can_refuse = any(adapter.can_refuse for adapter in self._adapters.values())

    def adapt(self, entity: str, state: bytes) -> bytes:
        adapter = self._adapters.get(read_head(state).layout)
        try:
            return adapter.adapt(state) if adapter else state
        except InputError as error:
            raise MisfitError(
                f"frames.{self._frame}.hypotheses: for entity {show(entity)}, {error}, which is no "
                "longer there; run with that hypothesis in the config until its reports have "
                "expired or `dsfusion forget` has removed such entities, or rename the frame"
            ) from None


def check_config(store: Store, config: Config) -> Iterator[None]:
    """Raise `ConfigError` unless the stored state fits. Writes nothing; yields at each page."""
    check_shard(store, config)
    for frame, adapters in _stale(store, config).items():
        if not adapters.can_refuse:
            continue
        for page in store.scan_states(frame):
            for entity, state in page.items():
                adapters.adapt(entity, state)
            yield


def check_shard(store: Store, config: Config) -> None:
    """The part of `check_config` that reads no state."""
    check_format(store.meta)
    check_count(config.redis.shards, store.meta.get("shards"))


def can_refuse(store: Store, config: Config) -> bool:
    """Whether a state may name a hypothesis that the config lacks."""
    return any(adapters.can_refuse for adapters in _stale(store, config).values())


def must_switch(store: Store, config: Config) -> bool:
    """Whether the shard's frames differ from the config's in any setting."""
    before = _frames_before(store)
    return before.keys() != config.frames.keys() or bool(_changed(before, config))


def switch(
    store: Store, config: Config, time_ms: int, committer_for: Callable[[Config], Committer]
) -> Iterator[None]:
    """Give the shard a config's frames, as of a time before which no report is unread.

    Then open the store again, and `settle`. Yields wherever it may be stopped.
    """
    yield from check_config(store, config)
    before = _frames_before(store)
    woken_ms = int(store.meta.get("woken", 0))
    old = config.model_copy(update={"frames": before})
    first = EvidenceRead(store, store.meta.get("cursor", START), 1).page()
    begun_id = store.meta.get("mute_begun", b"").partition(b" ")[0]
    has_mute = bool(before) and first.ids == [begun_id]
    has_timers = any(store.next_timer_ms(frame) <= woken_ms for frame in before)
    if _stale(store, old) or has_timers or has_mute:
        committer = committer_for(old)
        yield from settle(store, old, committer)
        while committer.timers_are_due:  # only up to `woken`, since it has read no input
            yield from committer.run_timers()
        if has_mute:
            yield from committer.apply_mute(Pipeline(old, None).read(first.entries), first)
            return  # the cursor has moved, so the switch starts again
    writes = _declare(store, config, unsettled=_changed(before, config))
    writes.meta["switch_ms"] = time_ms
    record = ("digest", config.digest(), "cursor", store.meta.get("cursor", START))
    writes.add(
        "XADD",
        store.keys.configs,
        ("MAXLEN", SWITCHES_KEPT, "*", *record, "woken", woken_ms, "time", time_ms),
    )
    store.commit(writes)()


def settle(store: Store, config: Config, committer: Committer) -> Iterator[None]:
    """Sweep the frames that the shard's last switch has left to do. `config` has its frames."""
    stale = _stale(store, config)
    committer.begin(_declare(store, config, unsettled=set(stale)))
    for frame, adapters in stale.items():
        yield from _sweep(store, committer.engines[frame], adapters, committer)


def _frames_before(store: Store) -> dict[str, FrameSettings]:
    """The frames that the shard follows. None are known if a later release stored them."""
    try:
        return parse_stored_frames(store.meta["frames"]) if store.meta.get("frames") else {}
    except ConfigError:
        return {}


def _changed(before: Mapping[str, FrameSettings], config: Config) -> set[str]:
    """Both sides get this release's defaults. As JSON, the order of `sources` counts too."""
    return {
        frame
        for frame, settings in config.frames.items()
        if frame not in before or before[frame].model_dump_json() != settings.model_dump_json()
    }


def _stale(store: Store, config: Config) -> dict[str, Adapters]:
    """The frames whose states or timers may follow other settings."""
    return {
        frame: Adapters(frame, settings, store.meta)
        for frame, settings in config.frames.items()
        if not is_settled(store.meta, frame, settings)
    }


def _declare(store: Store, config: Config, unsettled: set[str]) -> Writes:
    """What the meta hash must say before a state is written under a config."""
    writes = store.writes()
    writes.meta |= {"shards": config.redis.shards, "frames": config.frames_json()}
    for frame, settings in config.frames.items():
        writes.meta |= layout_fields(frame, settings)
        writes.meta |= settled_field(frame, None if frame in unsettled else settings)
    return writes


def _sweep(
    store: Store, engine: Engine, adapters: Adapters, committer: Committer
) -> Iterator[None]:
    """Rewrite each state, judge it again, and set its timer afresh."""
    frame = engine.name
    time_us = int(store.meta.get("switch_ms", 0)) * 1000
    if count := store.entity_count(frame)():
        about = {"shard": store.keys.shard, "frame": frame, "entities": count}
        log.info("adapting stored state to the config", extra=about)
        yield from committer.retention.enforce()

    def rejudge(part: dict[str, bytes], is_enough: IsEnough) -> Step:
        step = engine.rejudge(part, time_us, is_enough)
        adapted = {entity: state for entity, state in part.items() if state != page[entity]}
        return replace(step, states=adapted | step.states)

    for page in store.scan_states(frame):
        states = {entity: adapters.adapt(entity, state) for entity, state in page.items()}
        yield from committer.step_entities(frame, states, rejudge)
    committer.wait_for_commits()
    store.set_meta(settled_field(frame, engine.settings))


def warn_of_dropped_frames(store: Store, config: Config) -> None:
    for frame in stored_frames(store.meta):
        if frame not in config.frames and (count := store.entity_count(frame)()):
            about = {"shard": store.keys.shard, "frame": frame, "entities": count}
            log.warning(
                "the config lacks a stored frame; `dsfusion forget --all --frame` removes it",
                extra=about,
            )

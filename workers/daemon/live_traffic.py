"""Finds the reports that arrive under the config in force, and that another would reject."""

from collections.abc import Iterator
from typing import Any

from fusion.engine.source_stats import read_account
from fusion.errors import InputError, nearest, printable, show
from fusion.settings import FrameSettings
from fusion.settings.models import Label
from fusion.settings.sensor_model import SensorModel
from workers.config import Config
from workers.keys import Keys
from workers.storage.connection import AnyRedis
from workers.storage.replies import time_us
from workers.storage.store import Store


def find_losses(client: AnyRedis, old: Config, new: Config) -> Iterator[str]:
    """A line for each frame in use that `new` drops, and each live source that it cannot read."""
    for frame, before in old.frames.items():
        field = f"frames.{frame}"
        after = new.frames.get(frame)
        if after is None:
            shards = (Keys(new.redis.namespace, shard) for shard in range(new.redis.shards))
            counts: list[Any] = [client.hlen(keys.states(frame)) for keys in shards]
            if count := sum(counts):
                remedy = _correction(frame, [name for name in new.frames if name not in old.frames])
                yield (
                    f"{field}: missing, so its reports are rejected and its entities "
                    f"({count:,}) are hidden; {remedy}"
                )
        elif before.sources != after.sources or list(before.sources) != list(after.sources):
            live = _live_sources(client, new, frame, before)
            # Sources that match the same globs fare alike, so one speaks for all.
            for source in {
                (before.policy_of(one), after.policy_of(one)): one for one in live
            }.values():
                if loss := _loss_of(source, before, after):
                    yield f"{field}.sources.{printable(source)}: {loss}"


def _live_sources(client: AnyRedis, config: Config, frame: str, before: FrameSettings) -> list[str]:
    """The sources that have reported within their ttl."""
    live = set()
    for shard in range(config.redis.shards):
        with Store(client, config.redis, shard) as store:
            now_us = time_us(store.link.ask("TIME")())
            for account in map(read_account, store.sources(frame).values()):
                ttl = before.ttl_of(before.policies[before.policy_of(account.source)])
                if now_us - account.last_us <= ttl * 1e6:
                    live.add(account.source)
    return sorted(live)


def _loss_of(source: str, before: FrameSettings, after: FrameSettings) -> str | None:
    """Why some of a source's readings are read by `before` and rejected by `after`, if they are."""
    old, new = before.model_of(source), after.model_of(source)
    if old is None or old == new:
        return None
    if new is None:
        entry = list(before.sources)[before.policy_of(source)]
        remedy = _correction(entry, [name for name in after.sources if name not in before.sources])
        return (
            f"it has reported within its ttl, and with no model its readings are rejected; {remedy}"
        )
    read = new.reader(after.frame)
    for state in _names_of(old):
        try:
            read(state)
        except InputError:
            return (
                f"it has reported within its ttl, and its new model rejects {show(state)}; "
                + _correction(state, _names_of(new))
            )
    return None


def _names_of(model: SensorModel) -> list[str]:
    return list(model.labels) if isinstance(model, Label) else model.state_names()


def _correction(name: str, new_names: list[str]) -> str:
    """The remedy for a name that is gone, with the new name that may be its misspelling."""
    near = nearest(name, new_names)
    return f"is {show(near)} a misspelling of {show(name)}?" if near else "put it back"

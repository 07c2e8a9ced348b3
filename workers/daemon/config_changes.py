"""How a config differs from the one in force, and which of its settings a reload has displaced.

A config's *parts* are its frames, taken together, and each other setting that is stored in Redis.
A reload records the old value of each part that it changes. No starting worker brings one back.
"""

import json
from collections.abc import Iterator
from typing import Any

from fusion.errors import printable, show
from workers.config import FIXED, Config, stored_id

MAX_LINES = 10
_MAX_DISPLACED = 512


def describe_changes(old: Config, new: Config) -> list[str]:
    """A line for each of the first few settings that differ. Only stored ones, so no secret."""
    return first_few(list(_differences("", _settings(old), _settings(new))))


def first_few(lines: list[str]) -> list[str]:
    more = len(lines) - MAX_LINES
    return [*lines[:MAX_LINES], f"and {more:,} more"] if more > 0 else lines


def displaced_by_reload(displaced: bytes, old: Config, new: Config) -> bytes:
    """`StoredConfig.config_displaced` once a reload has replaced `old` by `new`."""
    in_force = set(_part_ids(new).values())
    ids = dict.fromkeys([*displaced.split(), *_part_ids(old).values()])
    return b" ".join([one for one in ids if one not in in_force][-_MAX_DISPLACED:])


def without_displaced(displaced: bytes, in_force: Config, own: Config) -> Config:
    """A starting worker's config, with each displaced part left as it is in force."""
    own_ids, ids_in_force = _part_ids(own), _part_ids(in_force)
    outdated = {part for part, its_id in own_ids.items() if its_id in displaced.split()}
    if not outdated:
        return own
    config = in_force
    for part, its_id in own_ids.items():
        if part not in outdated and its_id != ids_in_force[part]:
            table, _, name = part.partition(".")
            value = getattr(own, table)
            if name:
                value = getattr(config, table).model_copy(update={name: getattr(value, name)})
            config = config.model_copy(update={table: value})
    return config


def _part_ids(config: Config) -> dict[str, bytes]:
    """By dotted name: a hash of the part. A release that adds a frame's setting leaves it as is."""
    frames = config.model_dump(include={"frames"}, exclude_defaults=True)
    parts = {
        f"{table}.{name}": value
        for table, settings in _settings(config).items()
        if table != "frames"
        for name, value in settings.items()
    }
    return {part[0]: stored_id(json.dumps(part).encode()) for part in (parts | frames).items()}


def _settings(config: Config) -> dict[str, Any]:
    """What `Config.stored_json` holds, with the defaults filled in."""
    return config.model_dump(
        include={"frames", "redis", "worker", "history"},
        exclude={"redis": set(FIXED), "history": {"path"}},
    )


def _differences(name: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        if old != new:
            yield f"{name}: {_shown(old)} -> {_shown(new)}"
        return
    if [key for key in old if key in new] != [key for key in new if key in old]:
        yield f"{name}: reordered"
    for key in old | new:
        inner = f"{name}.{printable(str(key)[:64])}".removeprefix(".")
        if key in old and key in new:
            yield from _differences(inner, old[key], new[key])
        else:
            yield f"{inner}: {'added' if key in new else 'removed'}"


def _shown(value: object) -> str:
    if isinstance(value, float):
        return str(value).removesuffix(".0").replace("inf", "never")
    return "not set" if value is None else show(value)

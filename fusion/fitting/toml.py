"""A frame's settings as a config that people can read and edit."""

from collections.abc import Mapping
from typing import Any

import tomlkit
from tomlkit.items import Item, Table

from fusion.settings import FrameSettings

_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATIONS = ("ttl", "stuck_after")
_COMMENTS = {
    "ttl": "how long a report counts",
    "warn": "set from the disagreement of healthy sources",
    "fallback": "conflict changes the status, not the decision",
    "margin": "raise it to abstain on close calls",
    "stuck_after": "left out once its reading has not moved for this long",
}
_WIDTH = 80


def to_toml(settings: FrameSettings, name: str) -> str:
    """A whole config, with this one frame."""
    values = settings.model_dump(exclude_unset=True)
    sources = values.pop("sources")
    frame = _section(values, ("conflict", "decision"))
    frame["sources"] = {source: _section(own, ()) for source, own in sources.items()}
    return tomlkit.dumps({"frames": {name: frame}})


def _section(values: Mapping[str, Any], sections: tuple[str, ...]) -> Table:
    table = tomlkit.table()
    for key, value in values.items():
        if key in sections:
            table[key] = _section(value, ())
        elif key == "model":
            for field in sorted(value, key=lambda field: field != "kind"):
                _add_dotted(table, ["model", field], value[field])
        elif not (key == "reliability" and value == 1):
            item = _inline(_duration(value) if key in _DURATIONS else value)
            table[key] = item.comment(_COMMENTS[key]) if key in _COMMENTS else item
    return table


def _add_dotted(table: Table, path: list[str], value: Any) -> None:
    """Write `a.b = value`; a long table takes a line for each entry."""
    item = _inline(value)
    if isinstance(value, dict) and len(path) < 3 and len(item.as_string()) > _WIDTH:
        for key, entry in value.items():
            _add_dotted(table, [*path, key], entry)
    else:
        table.append(tomlkit.key(path), item)


def _inline(value: Any) -> Item:
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _inline(entry) for key, entry in value.items()})
        return table
    if isinstance(value, list) and any(isinstance(entry, dict) for entry in value):
        array = tomlkit.array()
        array.extend(map(_inline, value))
        return array.multiline(True)
    item: Item = tomlkit.item(value)
    return item


def _duration(seconds: float | str) -> float | str:
    if isinstance(seconds, str):
        return seconds
    units = (
        f"{int(seconds // size)}{unit}"
        for unit, size in _UNIT_SECONDS.items()
        if not seconds % size
    )
    return next(units, seconds)

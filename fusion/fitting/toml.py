"""A frame's settings as a config that people can read and edit."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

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
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


def to_toml(settings: FrameSettings, name: str) -> str:
    """A whole config, with this one frame.

    TOML libraries either keep no comments, or take minutes over a large model.
    """
    values, frame = settings.model_dump(exclude_unset=True), f"frames.{_key(name)}"
    sections = {frame: values} | {
        f"{frame}.{key}": values.pop(key) for key in ("conflict", "decision")
    }
    sections |= {f"{frame}.sources.{_key(key)}": own for key, own in values.pop("sources").items()}
    return "\n".join(f"[{title}]\n" + "".join(_lines(table)) for title, table in sections.items())


def _lines(table: Mapping[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        if key == "model":
            for field in sorted(value, key=lambda field: field != "kind"):
                yield from _assignments(f"model.{field}", value[field])
        elif key in _COMMENTS:
            text = _inline(_duration(value) if key in _DURATIONS else value)
            yield f"{key} = {text}  # {_COMMENTS[key]}\n"
        elif (key, value) != ("reliability", 1):
            yield from _assignments(key, value)


def _assignments(path: str, value: Any) -> list[str]:
    """A long table, or a list of tables, takes a line for each entry."""
    text = _inline(value)
    if isinstance(value, dict) and len(text) > _WIDTH:
        return [f"{path}.{_key(key)} = {_inline(entry)}\n" for key, entry in value.items()]
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [f"{path} = [\n", *(f"    {_inline(entry)},\n" for entry in value), "]\n"]
    return [f"{path} = {text}\n"]


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        pairs = ", ".join(f"{_key(key)} = {_inline(entry)}" for key, entry in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return _string(value) if isinstance(value, str) else repr(value)


def _string(text: str) -> str:
    """TOML's strings are JSON's, but for one more character that must be escaped."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(name: str) -> str:
    return name if _BARE_KEY.fullmatch(name) else _string(name)


def _duration(seconds: float | str) -> float | str:
    if isinstance(seconds, str):
        return seconds
    whole = (unit for unit, size in _UNIT_SECONDS.items() if not seconds % size)
    return next((f"{int(seconds // _UNIT_SECONDS[unit])}{unit}" for unit in whole), seconds)

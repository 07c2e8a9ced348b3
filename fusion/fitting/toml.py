"""Write a fitted frame as a config that people can read and edit."""

import re
from typing import Any

import tomli_w

from fusion.settings import FrameSettings

_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_LIST_OF_NUMBERS = re.compile(r"\[\n((?: +[-+.e\d]+,\n)+) *\]")

# tomli-w writes no comments, so they go in one block at the top. tomlkit could put each beside its
# key, but takes seconds over a large model.
_LEGEND = {
    "ttl": "How long a report counts.",
    "warn": "With limit: set just above the disagreement that healthy sources showed.",
    "fallback": 'With "none", conflict changes the status but not the decision.',
    "margin": "Raise it to abstain on close calls.",
    "miss_cost": "What it costs to miss a hypothesis; the others cost 1. Raise it to catch more.",
    "hysteresis": "How far another hypothesis must lead before the decision changes.",
    "range": "A reading outside it cannot be real, and is no evidence.",
    "scores": "Logs of plausibility, `at` each value of a feature. A lead of 1 is odds of 2.7.",
    "window": "`mean` and `change` are taken over it; `rise` is the reading less a slow mean.",
    "baseline": "The span of that slow mean. It is long, since entities differ in what is usual.",
    "usual": "That mean counts as within these bounds. Widen them for an entity that lies outside.",
    "holds": "The device may send only on change, so its last reading lasts.",
    "healthy": "Limits beyond which a source is unhealthy. Remove one to turn its rule off.",
    "healthy_across": "Limits as in `healthy`, on the first readings of one entity after another.",
    "joint": "While the readings fit this one distribution, it replaces its sources' own models.",
}


def to_toml(settings: FrameSettings, name: str, others: dict[str, Any] | None = None) -> str:
    """A whole config: `others`, with `settings` as the frame of that name."""
    frame = settings.model_dump(exclude_unset=True)
    for source in frame["sources"].values():
        # tomli-w writes no heading for a table that has only subtables, and people edit this one.
        source.setdefault("reliability", 1.0)
    _spell_durations(frame)
    tables = others or {}
    text = tomli_w.dumps(tables | {"frames": tables.get("frames", {}) | {name: frame}})
    text = _LIST_OF_NUMBERS.sub(lambda found: f"[{' '.join(found[1].split())[:-1]}]", text)
    used = (key for key in _LEGEND if re.search(rf"^{key} =|\.{key}\]$", text, re.MULTILINE))
    return "".join(f"# {key:12} {_LEGEND[key]}\n" for key in used) + "\n" + text


def _spell_durations(frame: dict[str, Any]) -> None:
    sources = list(frame["sources"].values())
    inner = [source.get(key, {}) for source in sources for key in ("model", "healthy")]
    for table in (frame, *sources, *inner):
        for key in table.keys() & {
            "ttl",
            "window",
            "baseline",
            "interval",
            "silent_after",
            "stuck_after",
        }:
            table[key] = _duration(table[key])


def _duration(seconds: float | str) -> float | str:
    """The duration in the largest unit that divides it, such as "5m"; else as it is."""
    if isinstance(seconds, int | float):
        for unit, unit_seconds in _UNIT_SECONDS.items():
            if seconds % unit_seconds == 0:
                return f"{int(seconds // unit_seconds)}{unit}"
    return seconds

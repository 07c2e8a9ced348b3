"""The values that history takes and gives. Nothing here loads the compiler or the database."""

import zlib
from datetime import UTC, datetime
from typing import Any

import msgspec

from fusion.result import Explanation, Result
from workers.storage.replies import id_order


class Truth(msgspec.Struct, frozen=True, kw_only=True):
    """What was really so for an entity."""

    frame: str
    entity: str
    hypothesis: str
    since: float
    """Unix seconds."""
    until: float | None
    """None if it holds until the entity's next truth."""


class EarlierModel(msgspec.Struct, frozen=True, kw_only=True):
    """A part whose masses were made by a model that its source had before a reload."""

    source: str
    time: float
    """The part's."""
    replaced: float
    """When the model was changed, in Unix seconds."""


class PastExplanation(Explanation, frozen=True, kw_only=True):
    """An explanation as of an earlier time."""

    exact: bool
    """Whether it is certain to be what the workers concluded then."""
    notes: list[str]
    """Why it is not exact."""
    config: dict[str, Any]
    """The frame's settings that were in force then."""
    config_digest: str | None
    """That config's digest, as `dsfusion check` prints it. None if history lacks it."""
    config_since: float | None
    """When it came into force, in Unix seconds."""
    earlier_models: list[EarlierModel]
    """The parts whose masses were made by another model than that config's."""


class HistoryPage(msgspec.Struct, frozen=True, kw_only=True):
    """A page of an entity's results, newest first."""

    results: list[Result]
    next: str | None
    """Give it as `after` for the next page. None on the last."""
    exact: bool
    """Whether it is certain to be all that the workers concluded in that time."""
    notes: list[str]
    """Why it is not exact."""


Order = tuple[int, ...]


def order_of(result: Result) -> Order:
    """What tells an entity's results apart, and sorts them: the time, and then the cause.

    A timer, a mute and a reload can each give one at the same time, and those have no cause.
    """
    time_us = round(1e6 * result.time)
    if result.cause is None:
        return time_us, 0, zlib.crc32(msgspec.json.encode(result))
    return time_us, *id_order(str(result.cause))


class Timeline(msgspec.Struct, frozen=True, kw_only=True):
    """An entity's changes and truths in a stretch of time, oldest first."""

    changes: list[Result]
    """From the one that was in force at the start. Of very many, a spread of them."""
    count: int
    """How many changes there were in that time."""
    truths: list[Truth]
    notes: list[str]
    """What is missing."""


def utc(time_us: int) -> str:
    """A time for a message, in a form that the commands take."""
    return datetime.fromtimestamp(time_us // 1_000_000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

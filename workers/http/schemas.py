"""What each route takes in its query, and what it answers. The OpenAPI schemas come from these."""

import math
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from fusion.limits import MAX_NAME_BYTES, Status
from fusion.result import HealthEvent, SourceHealth
from workers.client import ShardStatus
from workers.token_settings import TokenScope

Limit = Annotated[int, Meta(ge=1, le=1000, description="How many to give at most.")]
Time = Annotated[str, Meta(description="RFC 3339, Unix seconds, or how long ago, such as 24h.")]


def finite(seconds: float) -> float | None:
    """JSON has no infinity, so "never" is null."""
    return None if seconds == math.inf else seconds


class Query(Struct, kw_only=True):
    """The parameters of a route that takes none, and the base of all the others."""


class FrameQuery(Query):
    """The parameters of a route about one frame."""

    frame: Annotated[str, Meta(description="Needed only with several frames.")] | None = None


class EntityQuery(FrameQuery):
    """The parameters of a route about one entity."""

    entity: Annotated[
        str, Meta(description='Replaces the name in the path, which cannot be "." or "..".')
    ] = ""


class ExplainQuery(EntityQuery):
    """The parameters of an explanation. `at` may also be a result's `cause`."""

    at: Time | None = None


class PeriodQuery(EntityQuery):
    """The parameters of a route about a stretch of an entity's past."""

    since: Time | None = None
    until: Time | None = None


class HistoryQuery(PeriodQuery):
    """The parameters of an entity's history."""

    after: Annotated[str, Meta(description="The `next` of the page before.")] = ""
    limit: Limit = 50


class ListQuery(FrameQuery):
    """The filters, order and paging of a list of entities."""

    status: Status | None = None
    decision: str | None = None
    undecided: Annotated[bool, Meta(description="Only those with no decision.")] = False
    search: Annotated[
        str, Meta(max_length=MAX_NAME_BYTES, description="Part of a name, in any letter case.")
    ] = ""
    order: Literal["name", "conflict"] = "name"
    after: Annotated[str, Meta(description="The `next` of the page before.")] = ""
    limit: Limit = 100


class OpposedQuery(FrameQuery, kw_only=True):
    """The parameters of the search for the entities that a source opposes."""

    source: str
    after: Annotated[str, Meta(description="The `next` of the page before.")] = ""
    limit: Limit = 100


class StreamQuery(FrameQuery):
    """The filters and the starting position of a stream of events."""

    entity: str | None = None
    after: Annotated[
        str, Meta(description='An event\'s id, or "start". The header Last-Event-ID wins.')
    ] = ""


class HealthQuery(FrameQuery):
    """The filters of the list of what is wrong now."""

    entity: str | None = None
    source: str | None = None
    limit: Annotated[int, Meta(ge=1, description="How many to give at most.")] = 1000
    per_source: Annotated[int, Meta(ge=1, description="The same for each source.")] | None = None


class UnmuteQuery(FrameQuery, kw_only=True):
    """Which mute to end."""

    source: str
    entity: Annotated[str, Meta(description="Without it, every entity.")] | None = None


class MuteQuery(UnmuteQuery, kw_only=True):
    """What to mute, and for how long."""

    duration: Annotated[str, Meta(description="Such as 1h. Without it, until unmuted.")] | None = (
        field(default=None, name="for")
    )


class RejectedQuery(Query):
    """The parameters of the list of rejected entries."""

    frame: Annotated[str, Meta(description="Its own, and those of no known frame.")] | None = None
    reason: str | None = None
    offset: Annotated[int, Meta(ge=0, description="How many rejected entries to pass over.")] = 0
    limit: Limit = 100


class Row(Struct):
    """An entity as of its last evaluation. `measure` is the frame's conflict measure."""

    entity: str
    time: float
    status: str
    decision: str | None
    measure: float
    last_report: float | None


class Listing(Struct):
    """A page of entities. `offset` counts those before it, and `matches` all pages.

    `counts` is the whole frame by status, and `filtered_counts` those that pass the other filters.
    """

    frame: str
    entities: list[Row]
    next: str | None
    previous: str | None
    offset: int
    matches: int
    counts: dict[str, int]
    filtered_counts: dict[str, int]
    behind_seconds: float


class NewTruth(Struct, forbid_unknown_fields=True):
    """What was really so. By default it holds from now until the entity's next such truth."""

    entity: str | int
    hypothesis: str
    frame: str | None = None
    since: Time | float | None = None
    until: Time | float | None = None


class Opposed(Struct):
    """A page of the entities that a source opposes. It can be empty and still have a `next`."""

    entities: list[Row]
    next: str | None


class SourceEntry(SourceHealth, frozen=True, kw_only=True):
    """A source's statistics, and its own `ttl`, which is null for "never"."""

    ttl_seconds: float | None


class Sources(Struct):
    """The statistics of each source."""

    sources: list[SourceEntry]


class Unhealthy(Struct):
    """What is wrong now. `matches` also counts those past the limit."""

    unhealthy: list[HealthEvent]
    matches: int


class MuteReceipt(Struct):
    """A mute or an unmute is stored. `applied` is false while it waits for a worker."""

    applied: bool


class RejectedEntry(Struct):
    """What a worker refused. `data` is the start of the entry, as text."""

    time: float
    shard: int
    id: str
    reason: str
    detail: str
    data: str


class RefusedEntry(Struct):
    """The newest of `count` reports that were refused alike, before they reached Redis."""

    time: float
    reason: str
    detail: str
    data: str
    count: int


class Rejects(Struct):
    """What workers rejected and what producers refused, newest first, and counts by reason."""

    rejected: list[RejectedEntry]
    refused: list[RefusedEntry]
    rejected_counts: dict[str, int]
    refused_counts: dict[str, int]


class FrameInfo(Struct):
    """A frame's main settings. `ttl_seconds` is null for "never"."""

    name: str
    hypotheses: list[str]
    ttl_seconds: float | None
    rule: str
    measure: str
    warn: float
    limit: float


class Overview(Struct):
    """The service now. `time` is the server's, in Unix seconds, and `scopes` the caller's."""

    time: float
    namespace: str
    frames: list[FrameInfo]
    shards: list[ShardStatus]
    scopes: list[TokenScope]


class Health(Struct):
    """The answer to a health check that passed."""

    ok: bool

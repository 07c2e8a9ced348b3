"""Every route of the API, from which both the app and its OpenAPI description are built."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from fusion.result import Explanation, HealthEvent, Result
from workers.client import HistoryPage, Receipt, Truth
from workers.history.answers import Timeline
from workers.http import access, entities, events, listing, schemas, sources, status
from workers.http.access import Access, Grant
from workers.http.backend import Backend


class Endpoint(NamedTuple):
    """One route. In OpenAPI, the handler's name is its id and the docstring its summary."""

    method: str
    path: str
    handler: Callable[[Backend, Request, Any], Awaitable[object]]
    query: type[schemas.Query]
    answer: type
    successes: Mapping[int, str] = {200: "OK"}
    media_type: str = "application/json"
    access: Access | None = None
    """A route that declares none is refused to everyone."""


async def publish(backend: Backend, request: Request, _: schemas.Query) -> Response:
    """Store a report, an array of them, or JSON Lines. The Content-Type does not matter."""
    return await backend.ingest.post(request)


_RECEIPTS = {
    202: "All were stored.",
    207: "Some reports, or some readings of their `values`, were refused.",
    422: "All were refused.",
}
_EVENTS = {200: "Each event's data is a result. `gap` and `unavailable` events hold a Problem."}
_HEALTH_EVENTS = {200: _EVENTS[200].replace("a result", "a health event")}
_MUTES = {200: "It is in force.", 202: "It waits for a worker."}
_STREAM = "text/event-stream"
_ENTITY = "/v1/entities/{entity:path}"


def _needing(rights: Access, *endpoints: Endpoint) -> list[Endpoint]:
    return [endpoint._replace(access=rights) for endpoint in endpoints]


ENDPOINTS = (
    *_needing(
        access.PUBLISH,
        Endpoint("POST", "/v1/reports", publish, schemas.Query, Receipt, _RECEIPTS),
    ),
    *_needing(
        access.READ,
        Endpoint("GET", "/v1/entities", listing.entities, schemas.ListQuery, schemas.Listing),
        Endpoint("GET", f"{_ENTITY}/explain", entities.explain, schemas.ExplainQuery, Explanation),
        Endpoint("GET", f"{_ENTITY}/history", entities.history, schemas.HistoryQuery, HistoryPage),
        Endpoint("GET", f"{_ENTITY}/timeline", entities.timeline, schemas.PeriodQuery, Timeline),
        Endpoint("GET", _ENTITY, entities.get, schemas.EntityQuery, Result),
        Endpoint(
            "GET", "/v1/changes", events.changes, schemas.StreamQuery, Result, _EVENTS, _STREAM
        ),
        Endpoint(
            "GET", "/v1/results", events.results, schemas.StreamQuery, Result, _EVENTS, _STREAM
        ),
        Endpoint("GET", "/v1/sources", sources.sources, schemas.FrameQuery, schemas.Sources),
        Endpoint("GET", "/v1/opposed", listing.opposed, schemas.OpposedQuery, schemas.Opposed),
        Endpoint("GET", "/v1/health", sources.health, schemas.HealthQuery, schemas.Unhealthy),
        Endpoint(
            "GET",
            "/v1/health/events",
            events.health_events,
            schemas.StreamQuery,
            HealthEvent,
            _HEALTH_EVENTS,
            _STREAM,
        ),
        Endpoint("GET", "/v1/status", status.status, schemas.Query, schemas.Overview),
    ),
    *_needing(
        access.OPERATE,
        Endpoint("POST", "/v1/mute", sources.mute, schemas.MuteQuery, schemas.MuteReceipt, _MUTES),
        Endpoint(
            "POST", "/v1/unmute", sources.unmute, schemas.UnmuteQuery, schemas.MuteReceipt, _MUTES
        ),
    ),
    *_needing(
        access.OPERATE_FRAME,
        Endpoint(
            "POST", "/v1/truth", entities.truth, schemas.Query, Truth, {201: "It is recorded."}
        ),
    ),
    *_needing(
        access.READ_ALL,
        Endpoint("GET", "/v1/rejected", status.rejected, schemas.RejectedQuery, schemas.Rejects),
    ),
    *_needing(
        access.ANYONE,
        Endpoint("GET", "/v1/token", status.token, schemas.Query, Grant),
        Endpoint("GET", "/healthz", status.alive, schemas.Query, schemas.Health),
        Endpoint("GET", "/readyz", status.ready, schemas.Query, schemas.Health),
    ),
)

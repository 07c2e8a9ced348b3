"""Every route of the API, from which both the app and its OpenAPI description are built."""

from collections.abc import Awaitable, Callable, Mapping
from inspect import signature
from typing import Any, NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from fusion.result import Explanation, HealthEvent, Result
from workers.client import HistoryPage, Receipt, Truth
from workers.history.answers import Timeline
from workers.http import entities, events, listing, schemas, sources, status
from workers.http.access import (
    ANYONE,
    OPERATE,
    OPERATE_FRAME,
    PUBLISH,
    READ,
    READ_ALL,
    Access,
    Grant,
)
from workers.http.backend import Backend


class Endpoint(NamedTuple):
    """One route. In OpenAPI, the handler's name is its id and the docstring its summary."""

    method: str
    path: str
    handler: Callable[[Backend, Request, Any], Awaitable[object]]
    access: Access
    answer: type
    successes: Mapping[int, str] = {200: "OK"}
    media_type: str = "application/json"

    @property
    def query(self) -> type[schemas.Query]:
        """The parameters that it takes: the type of its handler's last argument."""
        query: type[schemas.Query] = [*signature(self.handler).parameters.values()][-1].annotation
        return query


async def publish(backend: Backend, request: Request, _: schemas.Query) -> Response:
    """Store a report, an array of them, or JSON Lines. The Content-Type does not matter."""
    return await backend.ingest.post(request)


_RECEIPTS = {
    202: "All were stored.",
    207: "Some reports, or some readings of their `values`, were refused.",
    422: "All were refused.",
}
_EVENTS = {200: "Each event's data is a result. `gap` and `unavailable` events hold a Problem."}
_HEALTH = {200: _EVENTS[200].replace("a result", "a health event")}
_MUTES = {200: "It is in force.", 202: "It waits for a worker."}
_STREAM = "text/event-stream"
_ENTITY = "/v1/entities/{entity:path}"


ENDPOINTS = (
    Endpoint("POST", "/v1/reports", publish, PUBLISH, Receipt, _RECEIPTS),
    Endpoint("GET", "/v1/entities", listing.entities, READ, schemas.Listing),
    Endpoint("GET", f"{_ENTITY}/explain", entities.explain, READ, Explanation),
    Endpoint("GET", f"{_ENTITY}/history", entities.history, READ, HistoryPage),
    Endpoint("GET", f"{_ENTITY}/timeline", entities.timeline, READ, Timeline),
    Endpoint("GET", _ENTITY, entities.get, READ, Result),
    Endpoint("GET", "/v1/changes", events.changes, READ, Result, _EVENTS, _STREAM),
    Endpoint("GET", "/v1/results", events.results, READ, Result, _EVENTS, _STREAM),
    Endpoint("GET", "/v1/sources", sources.sources, READ, schemas.Sources),
    Endpoint("GET", "/v1/opposed", listing.opposed, READ, schemas.Opposed),
    Endpoint("GET", "/v1/health", sources.health, READ, schemas.Unhealthy),
    Endpoint("GET", "/v1/health/events", events.health_events, READ, HealthEvent, _HEALTH, _STREAM),
    Endpoint("GET", "/v1/status", status.status, READ, schemas.Overview),
    Endpoint("POST", "/v1/mute", sources.mute, OPERATE, schemas.MuteReceipt, _MUTES),
    Endpoint("POST", "/v1/unmute", sources.unmute, OPERATE, schemas.MuteReceipt, _MUTES),
    Endpoint("POST", "/v1/truth", entities.truth, OPERATE_FRAME, Truth, {201: "It is recorded."}),
    Endpoint("GET", "/v1/rejected", status.rejected, READ_ALL, schemas.Rejects),
    Endpoint("GET", "/v1/token", status.token, ANYONE, Grant),
    Endpoint("GET", "/healthz", status.alive, ANYONE, schemas.Health),
    Endpoint("GET", "/readyz", status.ready, ANYONE, schemas.Health),
)

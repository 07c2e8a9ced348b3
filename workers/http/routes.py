"""Every route of the API, from which both the app and its OpenAPI description are built."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from fusion.result import Explanation, Result
from workers.client import Receipt
from workers.http import events, queries, shapes
from workers.http.backend import Backend


class Endpoint(NamedTuple):
    """The handler's name is the operation's, and its docstring the summary."""

    method: str
    path: str
    handler: Callable[[Backend, Request, Any], Awaitable[object]]
    query: type[shapes.Query]
    answer: type
    successes: Mapping[int, str] = {200: "OK"}
    media_type: str = "application/json"


async def publish(backend: Backend, request: Request, _: shapes.Query) -> Response:
    """Store a report, an array of them, or JSON Lines. The Content-Type does not matter."""
    return await backend.ingest.post(request)


_RECEIPTS = {202: "All were stored.", 207: "Some were refused.", 422: "All were refused."}
_EVENTS = {200: "Each event's data is a result. `gap` and `unavailable` events hold a Problem."}
_STREAM = "text/event-stream"
_ENTITY = "/v1/entities/{entity:path}"

ENDPOINTS = (
    Endpoint("POST", "/v1/reports", publish, shapes.Query, Receipt, _RECEIPTS),
    Endpoint("GET", "/v1/entities", queries.entities, shapes.ListQuery, shapes.Listing),
    Endpoint("GET", f"{_ENTITY}/explain", queries.explain, shapes.EntityQuery, Explanation),
    Endpoint("GET", f"{_ENTITY}/history", queries.history, shapes.HistoryQuery, shapes.History),
    Endpoint("GET", _ENTITY, queries.get, shapes.EntityQuery, Result),
    Endpoint("GET", "/v1/changes", events.changes, shapes.StreamQuery, Result, _EVENTS, _STREAM),
    Endpoint("GET", "/v1/results", events.results, shapes.StreamQuery, Result, _EVENTS, _STREAM),
    Endpoint("GET", "/v1/sources", queries.sources, shapes.FrameQuery, shapes.Sources),
    Endpoint("GET", "/v1/rejected", queries.rejected, shapes.RejectedQuery, shapes.Rejects),
    Endpoint("GET", "/v1/status", queries.status, shapes.Query, shapes.Overview),
    Endpoint("GET", "/healthz", queries.alive, shapes.Query, shapes.Health),
    Endpoint("GET", "/readyz", queries.ready, shapes.Query, shapes.Health),
)

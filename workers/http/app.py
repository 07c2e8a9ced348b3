"""The routes, the page's files and the guard as one ASGI app."""

import re
from importlib.resources import files
from pathlib import PurePath
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from fusion.errors import InputError, show, suggest
from workers.errors import ConfigError, UnavailableError
from workers.http.access import Grant, grant_of
from workers.http.backend import Backend
from workers.http.guard import Guard
from workers.http.openapi import describe
from workers.http.problems import RETRY_SOON, Problem, ProblemError, answer
from workers.http.routes import ENDPOINTS, Endpoint
from workers.http.schemas import FrameQuery, Query
from workers.storage.connection import FAILURES, explain_failure

_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_STATUSES = {"damaged_state": 500, "not_found": 404, "forbidden": 403}


def create_app(backend: Backend) -> Starlette:
    async def description(_: Request) -> Response:
        return answer(describe())

    routes = [
        Route(endpoint.path, EndpointApp(backend, endpoint), methods=[endpoint.method])
        for endpoint in ENDPOINTS
    ]
    routes += [Route("/openapi.json", description), *_page_routes()]
    app = Starlette(
        routes=routes,
        middleware=[Middleware(Guard, backend.keyring)],
        exception_handlers={HTTPException: _no_route},
    )
    app.router.redirect_slashes = False
    return app


class EndpointApp:
    """Runs a route's handler, if the caller has the rights that the route declares."""

    def __init__(self, backend: Backend, endpoint: Endpoint) -> None:
        self._backend = backend
        self._endpoint = endpoint
        self._query_type = endpoint.query

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        grant = grant_of(request)
        try:
            grant.check(self._endpoint.access)
            body = await self._endpoint.handler(self._backend, request, self._query(request, grant))
            response = body if isinstance(body, Response) else answer(body)
        except ProblemError as error:
            response = error.response
        except InputError as error:
            problem = Problem(error.reason, grant.safe_detail(error.reason, str(error)))
            response = answer(problem, _STATUSES.get(error.reason, 400))
        except (UnavailableError, ConfigError) as error:
            response = _unavailable(error, grant)
        except FAILURES as error:
            response = _unavailable(explain_failure(error, self._backend.client.url), grant)
        except ClientDisconnect:
            response = Response(status_code=400)
        await response(scope, receive, send)

    def _query(self, request: Request, grant: Grant) -> Query:
        if self._query_type is Query and not request.scope["query_string"]:
            return self._query_type()
        query = _read_query(request, self._query_type)
        if isinstance(query, FrameQuery):
            query.frame = grant.frame(query.frame)
        return query


def _unavailable(error: Exception, grant: Grant) -> Response:
    return answer(
        Problem("unavailable", grant.safe_detail("unavailable", str(error))), 503, RETRY_SOON
    )


def _read_query(request: Request, query_type: type[Query]) -> Query:
    """A filter that is misspelt or given twice would give a wrong list, so both are refused."""
    given = request.query_params
    known = query_type.__struct_encode_fields__
    for name in given:
        if name not in known:
            remedy = suggest(name, known, f"use {', '.join(known) or 'none'}")
            raise InputError(f"{show(name)} is not a parameter here; {remedy}", "bad_query")
        if len(given.getlist(name)) > 1:
            raise InputError(f"{name}: it is given twice; give it once", "bad_query")
    for field in msgspec.structs.fields(query_type):
        if field.required and field.encode_name not in given:
            raise InputError(f"{field.encode_name}: missing; add it to the query", "bad_query")
    try:
        return msgspec.convert(dict(given), query_type, strict=False)
    except msgspec.ValidationError as error:
        message, name = re.split(r" - at `\$\.|`$", str(error))[-3:-1]
        raise InputError(
            f"{name}: {show(given[name])} is not allowed; {_remedy(query_type, name, message)}",
            "bad_query",
        ) from None


def _remedy(query_type: type[Query], name: str, message: str) -> str:
    schema = msgspec.json.schema(query_type)["$defs"][query_type.__name__]["properties"][name]
    choices = [choice for part in schema.get("anyOf", [schema]) for choice in part.get("enum", ())]
    return f"use {', '.join(choices)}" if choices else message.replace("Expected", "give", 1)


def _page_routes() -> list[Route]:
    """Each file has a route of its own, so no request ever names a path on disk."""
    return [
        Route(
            "/" if file.name == "index.html" else f"/static/{file.name}",
            Response(file.read_bytes(), media_type=_MEDIA_TYPES[suffix]),
            methods=["GET"],
        )
        for file in files("workers.http").joinpath("static").iterdir()
        if (suffix := PurePath(file.name).suffix) in _MEDIA_TYPES
    ]


async def _no_route(request: Request, error: Any) -> Response:
    asked = f"{request.method} {show(request.scope['path'], 120)}"
    reason = "not_found" if error.status_code == 404 else "bad_method"
    problem = Problem(reason, f"{asked} is not a route; /openapi.json lists them")
    return answer(problem, error.status_code, error.headers)

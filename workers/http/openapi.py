"""The OpenAPI 3.1 description."""

from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec

from fusion.report import Report
from workers.client import PastExplanation, Truth
from workers.http.ingest import Interrupted
from workers.http.problems import Problem
from workers.http.routes import ENDPOINTS, Endpoint
from workers.http.schemas import NewTruth

_REFERENCE = "#/components/schemas/{name}"
_PROBLEMS = {
    400: "The request is malformed.",
    401: "The token is missing or wrong.",
    403: "The token may not do this, or another site or host name asked.",
    404: "No such entity, or no frames yet.",
    500: "The entity's stored state is damaged.",
    503: "Redis is away or full, or the server is busy.",
}
_BODY_PROBLEMS = {
    408: "The body came too slowly.",
    413: "The body is too large.",
    415: "The body is compressed.",
    429: "The backlog is past its limit. Wait for Retry-After seconds.",
}


@cache
def describe() -> dict[str, Any]:
    types: list[type] = [Report, NewTruth, PastExplanation, Problem, Interrupted]
    types += [endpoint.answer for endpoint in ENDPOINTS]
    return {
        "openapi": "3.1.0",
        "info": {"title": "dsfusion", "version": version("dsfusion")},
        "paths": {
            endpoint.path.replace(":path", ""): {endpoint.method.lower(): _operation(endpoint)}
            for endpoint in ENDPOINTS
        },
        "components": {
            "schemas": msgspec.json.schema_components(types, ref_template=_REFERENCE)[1],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(endpoint: Endpoint) -> dict[str, Any]:
    is_api = endpoint.path.startswith("/v1")
    scope = endpoint.access.scope
    has_body = endpoint.path == "/v1/reports"
    problems = _PROBLEMS | _BODY_PROBLEMS if has_body else _PROBLEMS
    responses = {
        status: _response(text, endpoint.answer, endpoint.media_type)
        for status, text in endpoint.successes.items()
    } | {
        status: _response(text, Interrupted if has_body and status in (403, 503) else Problem)
        for status, text in problems.items()
        if is_api or status in (403, 503)
    }
    operation: dict[str, Any] = {
        "operationId": endpoint.handler.__name__,
        "summary": endpoint.handler.__doc__,
        "parameters": _parameters(endpoint),
        "responses": {str(status): responses[status] for status in sorted(responses)},
        "security": [{"token": [scope] if scope else []}, {}] if is_api else [],
    }
    if has_body:
        report = _schema_of(Report)
        content = {
            "application/json": {"schema": {"oneOf": [report, {"type": "array", "items": report}]}},
            "application/x-ndjson": {"schema": {"type": "string"}},
        }
        operation["requestBody"] = {"required": True, "content": content}
    if endpoint.answer is Truth:
        content = {"application/json": {"schema": _schema_of(NewTruth)}}
        operation["requestBody"] = {"required": True, "content": content}
    return operation


def _parameters(endpoint: Endpoint) -> list[dict[str, Any]]:
    query = msgspec.json.schema(endpoint.query)["$defs"][endpoint.query.__name__]
    found: list[dict[str, Any]] = [
        {"name": name, "in": "query", "required": name in query["required"], "schema": schema}
        for name, schema in query["properties"].items()
    ]
    if "{entity" in endpoint.path:
        found.append(
            {"name": "entity", "in": "path", "required": True, "schema": {"type": "string"}}
        )
    return found


def _response(text: str, body: type, media_type: str = "application/json") -> dict[str, Any]:
    return {"description": text, "content": {media_type: {"schema": _schema_of(body)}}}


def _schema_of(body: type) -> dict[str, str]:
    return {"$ref": _REFERENCE.format(name=body.__name__)}

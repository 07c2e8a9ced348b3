"""The routes about one entity, now and in the past."""

from collections.abc import Callable
from typing import TypeVar
from urllib.parse import unquote

import msgspec
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from fusion.errors import InputError, show
from fusion.report import check_name
from fusion.result import Explanation, Result
from workers.client import Client, HistoryPage, PastExplanation
from workers.history.answers import Timeline
from workers.http import schemas
from workers.http.access import Grant, grant_of
from workers.http.backend import Backend
from workers.http.bodies import read_body
from workers.http.problems import ProblemError, answer

T = TypeVar("T")


async def _subject(
    backend: Backend, request: Request, query: schemas.EntityQuery
) -> tuple[str, str]:
    """The entity and the frame that a request is about."""
    entity = check_name("entity", query.entity or unquote(request.path_params["entity"]))
    frame, _ = await backend.find_frame(query.frame)
    return entity, frame


async def _now(
    backend: Backend, look_up: Callable[[Client, str, str], T | None], entity: str, frame: str
) -> T:
    found = await backend.run_on("engine", lambda: look_up(backend.blocking, entity, frame))
    if found is None:
        detail = f"entity: nothing is stored for {show(entity)} in frame {show(frame)}"
        raise ProblemError(404, "not_found", f"{detail}; it has had no report, or all have expired")
    return found


async def get(backend: Backend, request: Request, query: schemas.EntityQuery) -> Result:
    """An entity's result as of now."""
    return await _now(backend, Client.get, *await _subject(backend, request, query))


async def explain(backend: Backend, request: Request, query: schemas.ExplainQuery) -> Explanation:
    """The same result, with each stored report's part in it. With `at`, as it was then."""
    entity, frame = await _subject(backend, request, query)
    if (at := query.at) is None:
        return _visible(grant_of(request), await _now(backend, Client.explain, entity, frame))
    found = await backend.look_up("past", lambda past: past.explain_at(entity, frame, at))
    if found is None:
        detail = f"entity: {show(entity)} had no evidence at {show(at)}; give a later time"
        raise ProblemError(404, "not_found", detail)
    return _visible(grant_of(request), found)


def _visible(grant: Grant, found: Explanation) -> Explanation:
    if grant.sources and isinstance(found, PastExplanation):
        found = replace(found, config={}, earlier_models=grant.visible(found.earlier_models))
    return replace(found, parts=grant.visible(found.parts), health=grant.visible(found.health))


async def history(backend: Backend, request: Request, query: schemas.HistoryQuery) -> HistoryPage:
    """An entity's results, newest first, in pages."""
    entity, frame = await _subject(backend, request, query)
    question = entity, frame, (query.since, query.until), query.limit, query.after
    return await backend.look_up("past", lambda past: past.history(*question))


async def timeline(backend: Backend, request: Request, query: schemas.PeriodQuery) -> Timeline:
    """An entity's changes and truths, over any stretch of its history."""
    entity, frame = await _subject(backend, request, query)
    period = query.since, query.until
    return await backend.look_up("past", lambda past: past.timeline(frame, entity, period))


async def truth(backend: Backend, request: Request, _: schemas.Query) -> Response:
    """Record what was really so for an entity. It changes no result."""
    try:
        body = msgspec.json.decode(await read_body(request), type=schemas.NewTruth)
    except (ValueError, RecursionError) as error:
        example = '{"entity": "hall", "hypothesis": "occupied", "since": "1h"}'
        raise InputError(f"body: {error}; send one such as {example}", "bad_truth") from None
    frame = grant_of(request).frame(body.frame)
    stored = await backend.client.truth(body.entity, body.hypothesis, frame, body.since, body.until)
    return answer(stored, 201)

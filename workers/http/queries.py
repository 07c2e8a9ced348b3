"""The routes that read."""

import base64
import math
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar
from urllib.parse import unquote

import msgspec
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from fusion.errors import InputError, show, suggest
from fusion.report import check_name
from fusion.result import Explanation, Result
from fusion.settings import FrameSettings
from workers.client import Client, HistoryPage, PastExplanation
from workers.errors import UnavailableError
from workers.history.answers import Timeline
from workers.http import schemas
from workers.http.access import Grant, grant_of
from workers.http.backend import Backend
from workers.http.ingest import read_body
from workers.http.lookups import Summary
from workers.http.problems import ProblemError, answer
from workers.storage.open_files import OpenFilesError
from workers.wire import frame_of

T = TypeVar("T")


async def find_frame(backend: Backend, name: str | None) -> tuple[str, FrameSettings]:
    if not (frames := await backend.client.frames()):
        detail = "no worker has run here yet, so there are no frames; start one, or give --config"
        raise ProblemError(404, "no_frames", detail)
    name = frame_of(name, frames)
    return name, frames[name]


def _entity(request: Request, query: schemas.EntityQuery) -> str:
    return check_name("entity", query.entity or unquote(request.path_params["entity"]))


async def _about_entity(
    backend: Backend,
    request: Request,
    query: schemas.EntityQuery,
    look_up: Callable[[Client, str, str], T | None],
) -> T:
    entity = _entity(request, query)
    frame, _ = await find_frame(backend, query.frame)
    found = await backend.run_on("engine", lambda: look_up(backend.blocking, entity, frame))
    if found is None:
        detail = f"entity: nothing is stored for {show(entity)} in frame {show(frame)}"
        raise ProblemError(404, "not_found", f"{detail}; it has had no report, or all have expired")
    return found


async def get(backend: Backend, request: Request, query: schemas.EntityQuery) -> Result:
    """An entity's result as of now."""
    return await _about_entity(backend, request, query, Client.get)


async def explain(backend: Backend, request: Request, query: schemas.ExplainQuery) -> Explanation:
    """The same result, with each stored report's part in it. With `at`, as it was then."""
    if query.at is None:
        now = await _about_entity(backend, request, query, Client.explain)
        return _own_parts(grant_of(request), now)
    entity = _entity(request, query)
    frame, _ = await find_frame(backend, query.frame)
    found = await backend.run_on("past", partial(backend.past.explain_at, entity, frame, query.at))
    if found is None:
        detail = f"entity: {show(entity)} had no evidence at {show(query.at)}; give a later time"
        raise ProblemError(404, "not_found", detail)
    return _own_parts(grant_of(request), found)


def _own_parts(grant: Grant, found: Explanation) -> Explanation:
    if grant.sources and isinstance(found, PastExplanation):
        found = replace(found, config={})
    return replace(found, parts=grant.own(found.parts), health=grant.own(found.health))


async def history(backend: Backend, request: Request, query: schemas.HistoryQuery) -> HistoryPage:
    """An entity's results, newest first, in pages."""
    entity = _entity(request, query)
    frame, _ = await find_frame(backend, query.frame)
    question = entity, frame, (query.since, query.until), query.limit, query.after
    return await backend.run_on("past", partial(backend.past.history, *question))


async def timeline(backend: Backend, request: Request, query: schemas.PeriodQuery) -> Timeline:
    """An entity's changes and truths, over any stretch of its history."""
    entity = _entity(request, query)
    frame, _ = await find_frame(backend, query.frame)
    period = query.since, query.until
    return await backend.run_on("past", partial(backend.past.timeline, frame, entity, period))


async def truth(backend: Backend, request: Request, _: schemas.Query) -> Response:
    """Record what was really so for an entity. It changes no result."""
    try:
        body = msgspec.json.decode(await read_body(request), type=schemas.NewTruth)
    except (ValueError, RecursionError) as error:
        example = '{"entity": "hall", "hypothesis": "occupied", "since": "1h"}'
        raise InputError(f"body: {error}; send one such as {example}", "bad_truth") from None
    about = (
        body.entity,
        body.hypothesis,
        grant_of(request).frame(body.frame),
        body.since,
        body.until,
    )
    return answer(await backend.client.truth(*about), 201)


async def entities(backend: Backend, _: Request, query: schemas.ListQuery) -> schemas.Listing:
    """A frame's entities, in pages."""
    frame, settings = await find_frame(backend, query.frame)
    decisions: list[str | None] = [None] if query.undecided else []
    if query.decision is not None:
        decisions.append(_hypothesis(settings, query.decision))
    after = read_cursor(query.after, query.order) if query.after else None

    def read() -> schemas.Listing:
        from workers.http.entity_table import Cursor, Filter

        wanted = Filter(query.status, tuple(decisions), query.search)
        page = backend.index(frame).page(
            wanted, query.order == "conflict", after and Cursor(*after), query.limit
        )
        chosen = page.selection
        return schemas.Listing(
            frame=frame,
            entities=list(map(row_of, page.entities)),
            next=write_cursor(query.order, *chosen.cursors[-1]) if chosen.has_more else None,
            previous=write_cursor(query.order, *chosen.previous) if chosen.previous else None,
            offset=chosen.offset,
            matches=chosen.matches,
            counts=page.counts,
            filtered_counts=chosen.counts,
            behind_seconds=page.behind_seconds,
        )

    return await backend.run_on(f"index of {frame}", read)


def row_of(summary: Summary) -> schemas.Row:
    return schemas.Row(*summary._replace(measure=round(summary.measure, 3)))


def _hypothesis(settings: FrameSettings, name: str) -> str:
    bits = settings.frame.bits(name, "decision")
    if bits.bit_count() != 1:
        remedy = suggest(name, settings.frame.hypotheses, "name one, or use undecided=true")
        raise InputError(f"decision: {show(name)} is not one hypothesis; {remedy}", "bad_query")
    return settings.frame.key(bits)


def write_cursor(order: str, rank: int, entity: str) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode((order, rank, entity))).decode().strip("=")


def read_cursor(cursor: str, order: str) -> tuple[int, str]:
    try:
        text = base64.urlsafe_b64decode(cursor + "==")
        its_order, rank, entity = msgspec.json.decode(text, type=tuple[str, int, str])
        if its_order == order and 0 <= rank < 1 << 16:
            return rank, entity
    except ValueError:
        pass
    detail = f"after: {show(cursor)} is not a cursor for this order; give the `next` of a page"
    raise InputError(detail, "bad_query")


async def rejected(backend: Backend, _: Request, query: schemas.RejectedQuery) -> schemas.Rejects:
    """The entries that workers rejected, and samples of those that producers refused to send."""
    if query.frame is not None:
        await find_frame(backend, query.frame)
    return await backend.run_on("rejects", lambda: backend.rejects.page(query))


def finite(seconds: float) -> float | None:
    return None if seconds == math.inf else seconds


async def status(backend: Backend, request: Request, _: schemas.Query) -> schemas.Overview:
    """The frames, and each shard's worker, backlog and size."""
    grant = grant_of(request)
    frames = [
        schemas.FrameInfo(
            name=name,
            hypotheses=list(settings.frame.hypotheses),
            ttl_seconds=finite(settings.ttl),
            rule=settings.rule,
            measure=settings.conflict.measure,
            warn=settings.conflict.warn,
            limit=settings.conflict.limit,
        )
        for name, settings in (await backend.client.frames() or {}).items()
        if not grant.frames or name in grant.frames
    ]
    shards = await backend.client.status()
    if own := grant.frames:
        shards = [
            replace(shard, entities={name: n for name, n in shard.entities.items() if name in own})
            for shard in shards
        ]
    return schemas.Overview(time.time(), backend.namespace, frames, shards, list(grant.scopes))


async def token(_: Backend, request: Request, __: schemas.Query) -> Grant:
    """What the caller's token may do."""
    return grant_of(request)


async def alive(*_: object) -> schemas.Health:
    """Whether the server answers."""
    return schemas.Health(ok=True)


async def ready(backend: Backend, *_: object) -> schemas.Health:
    """Whether Redis answers it, and its kernels are loaded."""
    try:
        await backend.client.backlog()
    except OpenFilesError as error:
        raise ProblemError(503, "unavailable", str(error)) from None
    except UnavailableError:  # hide its message: it has Redis's address, and this route is open
        raise ProblemError(503, "unavailable", "Redis does not answer; see /v1/status") from None
    if not backend.has_kernels:
        raise ProblemError(503, "unavailable", "loading the kernels; try again shortly")
    return schemas.Health(ok=True)

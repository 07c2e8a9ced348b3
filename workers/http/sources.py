"""The routes about sources: their statistics, and the entities that one opposes."""

import time

import msgspec
from starlette.requests import Request

from workers.http import schemas
from workers.http.access import grant_of
from workers.http.backend import Backend
from workers.http.queries import find_frame, finite, read_cursor, row_of, write_cursor

SEARCH_SECONDS = 0.2
"""How long one request looks for the entities that a source opposes."""
_SEARCHED_AT_ONCE = 1000


async def sources(backend: Backend, request: Request, query: schemas.FrameQuery) -> schemas.Sources:
    """What the workers have seen of each source, in one frame or in all."""

    def read() -> schemas.Sources:
        rows = []
        found = grant_of(request).own(backend.lookups.sources(query.frame))
        frames = backend.lookups.frames()
        for source in found:
            settings = frames[source.frame]
            ttl = settings.ttl_of(settings.policies[settings.policy_of(source.source)])
            rows.append(
                schemas.SourceEntry(**msgspec.structs.asdict(source), ttl_seconds=finite(ttl))
            )
        return schemas.Sources(rows)

    return await backend.run_on("lookups", read)


async def opposed(
    backend: Backend, request: Request, query: schemas.OpposedQuery
) -> schemas.Opposed:
    """The contested and conflicting entities whose result a source opposes, the worst first."""
    grant_of(request).check_source(query.source)
    frame, _ = await find_frame(backend, query.frame)
    start = read_cursor(query.after, "conflict") if query.after else None

    def search() -> schemas.Opposed:
        from workers.http.entity_table import Cursor

        after = start and Cursor(*start)
        rows: list[schemas.Row] = []
        candidates = backend.index(frame).conflicted(after, _SEARCHED_AT_ONCE)
        deadline = time.monotonic() + SEARCH_SECONDS
        lookups = backend.opposing
        heard = lookups.with_source(frame, [one.entity for one in candidates], query.source)
        for cursor in candidates:
            if cursor.entity in heard and lookups.opposes(frame, cursor.entity, query.source):
                summaries = lookups.summaries(frame, [cursor.entity], dated=True)
                rows += map(row_of, filter(None, summaries.values()))
            is_enough = len(rows) == query.limit or time.monotonic() > deadline
            if is_enough or cursor in candidates[_SEARCHED_AT_ONCE - 1 :]:
                return schemas.Opposed(rows, write_cursor("conflict", *cursor))
        return schemas.Opposed(rows, None)

    return await backend.run_on("opposing", search)

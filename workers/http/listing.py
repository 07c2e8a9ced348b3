"""The routes that list entities."""

import time

from starlette.requests import Request

from workers.client.truths import one_hypothesis
from workers.http import schemas
from workers.http.access import grant_of
from workers.http.backend import Backend
from workers.http.lookups import Lookups, Summary
from workers.http.paging import Filter, read_cursor

SEARCH_SECONDS = 0.2
"""How long one request looks for the entities that a source opposes."""
_SEARCHED_AT_ONCE = 1000


async def entities(backend: Backend, _: Request, query: schemas.ListQuery) -> schemas.Listing:
    """A frame's entities, in pages."""
    frame, settings = await backend.find_frame(query.frame)
    decisions: list[str | None] = [None] if query.undecided else []
    if query.decision is not None:
        remedy = "name one, or use undecided=true"
        decisions.append(one_hypothesis(settings, "decision", query.decision, remedy, "bad_query"))
    wanted = Filter(query.status, tuple(decisions), query.search)
    question = wanted, query.order == "conflict", read_cursor(query.after, query.order), query.limit
    page = await backend.run_on(f"index of {frame}", lambda: backend.index(frame).page(*question))
    chosen = page.selection
    return schemas.Listing(
        frame=frame,
        entities=list(map(_row, page.entities)),
        next=chosen.cursors[-1].text(query.order) if chosen.has_more else None,
        previous=chosen.previous.text(query.order) if chosen.previous else None,
        offset=chosen.offset,
        matches=chosen.matches,
        counts=page.counts,
        filtered_counts=chosen.counts,
        behind_seconds=page.behind_seconds,
    )


async def opposed(
    backend: Backend, request: Request, query: schemas.OpposedQuery
) -> schemas.Opposed:
    """The contested and conflicting entities whose result a source opposes, the worst first."""
    grant_of(request).check_source(query.source)
    frame, _ = await backend.find_frame(query.frame)
    after = read_cursor(query.after, "conflict")

    def search(lookups: Lookups) -> schemas.Opposed:
        rows: list[schemas.Row] = []
        candidates = backend.index(frame).conflicted(after, _SEARCHED_AT_ONCE)
        deadline = time.monotonic() + SEARCH_SECONDS
        reported = lookups.with_source(frame, [one.entity for one in candidates], query.source)
        for searched, cursor in enumerate(candidates, 1):
            if cursor.entity in reported and lookups.opposes(frame, cursor.entity, query.source):
                summaries = lookups.summaries(frame, [cursor.entity], dated=True)
                rows += map(_row, filter(None, summaries.values()))
            is_enough = len(rows) == query.limit or searched == _SEARCHED_AT_ONCE
            if is_enough or time.monotonic() > deadline:
                return schemas.Opposed(rows, cursor.text("conflict"))
        return schemas.Opposed(rows, None)

    return await backend.look_up("opposed", search)


def _row(summary: Summary) -> schemas.Row:
    return schemas.Row(*summary._replace(measure=round(summary.measure, 3)))

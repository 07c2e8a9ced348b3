"""The routes about the health of sources."""

from itertools import groupby, islice
from operator import attrgetter

from starlette.requests import Request
from starlette.responses import Response

from workers.http import schemas
from workers.http.access import grant_of
from workers.http.backend import Backend
from workers.http.problems import answer
from workers.wire import Subject


async def health(
    backend: Backend, request: Request, query: schemas.HealthQuery
) -> schemas.Unhealthy:
    """Each source that is unhealthy or muted now."""
    wrong = [
        event
        for event in await backend.run_on("lookups", lambda: backend.lookups.health(query.frame))
        if query.source in (None, event.source)
        and Subject(event.frame, event.entity).matches(None, query.entity)
    ]
    wrong = grant_of(request).own(wrong)
    shown = [
        event
        for _, own in groupby(wrong, attrgetter("frame", "source"))
        for event in islice(own, query.per_source)
    ]
    return schemas.Unhealthy(shown[: query.limit], len(wrong))


async def mute(backend: Backend, request: Request, query: schemas.MuteQuery) -> Response:
    """Leave a source out of results, for one entity or all."""
    grant_of(request).check_source(query.source)
    about = query.source, query.entity, query.frame
    return _receipt(await backend.client.mute(*about, query.duration))


async def unmute(backend: Backend, request: Request, query: schemas.UnmuteQuery) -> Response:
    """End a source's mute for one entity, or all of its mutes."""
    grant_of(request).check_source(query.source)
    return _receipt(await backend.client.unmute(query.source, query.entity, query.frame))


def _receipt(is_applied: bool) -> Response:
    return answer(schemas.MuteReceipt(is_applied), 200 if is_applied else 202)

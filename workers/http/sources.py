"""The routes about sources: their statistics, their health, and mutes."""

from itertools import groupby
from operator import attrgetter

from msgspec.structs import asdict
from starlette.requests import Request
from starlette.responses import Response

from workers.http import schemas
from workers.http.access import grant_of
from workers.http.backend import Backend
from workers.http.problems import answer
from workers.wire import Subject


async def sources(backend: Backend, request: Request, query: schemas.FrameQuery) -> schemas.Sources:
    """What the workers have seen of each source, in one frame or in all."""
    found, frames = await backend.look_up(
        "sources", lambda lookups: (lookups.sources(query.frame), lookups.frames())
    )
    rows = []
    for source in grant_of(request).visible(found):
        if settings := frames.get(source.frame):  # unless a reload has just removed it
            ttl = settings.ttl_of(settings.policies[settings.policy_of(source.source)])
            rows.append(schemas.SourceEntry(**asdict(source), ttl_seconds=schemas.finite(ttl)))
    return schemas.Sources(rows)


async def health(
    backend: Backend, request: Request, query: schemas.HealthQuery
) -> schemas.Unhealthy:
    """Each source that is unhealthy or muted now."""
    wrong = [
        event
        for event in await backend.look_up("sources", lambda lookups: lookups.health(query.frame))
        if query.source in (None, event.source)
        and Subject(event.frame, event.entity).matches(None, query.entity)
    ]
    wrong = grant_of(request).visible(wrong)
    shown = [
        event
        for _, own in groupby(wrong, attrgetter("frame", "source"))
        for event in list(own)[: query.per_source]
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

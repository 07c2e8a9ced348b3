"""The routes about the service itself."""

import time

from msgspec.structs import replace
from starlette.requests import Request

from workers.errors import UnavailableError
from workers.http import schemas
from workers.http.access import Grant, grant_of
from workers.http.backend import Backend
from workers.http.problems import ProblemError
from workers.storage.open_files import OpenFilesError


async def rejected(backend: Backend, _: Request, query: schemas.RejectedQuery) -> schemas.Rejects:
    """The entries that workers rejected, and samples of those that producers refused to send."""
    if query.frame is not None:
        await backend.find_frame(query.frame)
    return await backend.run_on("rejects", lambda: backend.rejects.page(query))


async def status(backend: Backend, request: Request, _: schemas.Query) -> schemas.Overview:
    """The frames, and each shard's worker, backlog and size."""
    grant = grant_of(request)
    frames = [
        schemas.FrameInfo(
            name=name,
            hypotheses=list(settings.frame.hypotheses),
            ttl_seconds=schemas.finite(settings.ttl),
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


async def alive(_: Backend, __: Request, ___: schemas.Query) -> schemas.Health:
    """Whether the server answers."""
    return schemas.Health(ok=True)


async def ready(backend: Backend, _: Request, __: schemas.Query) -> schemas.Health:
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

"""What a caller may do, and what each route asks of it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import translate
from functools import cached_property
from typing import NamedTuple, TypeVar, get_args

from starlette.requests import Request

from fusion.errors import InputError, show
from fusion.result import HealthEvent, Part, SourceHealth
from workers.history.answers import EarlierModel
from workers.token_settings import TokenScope, TokenSettings, digest_of

OfSource = TypeVar("OfSource", Part, HealthEvent, SourceHealth, EarlierModel)


class Access(NamedTuple):
    """What a route declares. It is refused to a token with a limit that it does not enforce.

    A query's `frame` is checked for every route. Any other use of a limit is up to the handler.
    """

    scope: TokenScope | None
    enforces_frames: bool = False
    enforces_sources: bool = False


ANYONE = Access(None, enforces_frames=True, enforces_sources=True)
"""Under /v1, anyone who has a token."""
PUBLISH = Access("publish", enforces_frames=True, enforces_sources=True)
READ = Access("read", enforces_frames=True, enforces_sources=True)
READ_ALL = Access("read")
OPERATE = Access("operate", enforces_frames=True, enforces_sources=True)
OPERATE_FRAME = Access("operate", enforces_frames=True)


@dataclass(frozen=True)
class Grant:
    """The rights of one caller. A failed check raises an `InputError` that names only these."""

    name: str | None = None
    scopes: Sequence[TokenScope] = ()
    frames: Sequence[str] | None = None
    sources: Sequence[str] | None = None

    @property
    def is_limited(self) -> bool:
        return bool(self.frames or self.sources)

    def check(self, access: Access) -> None:
        if access.scope and access.scope not in self.scopes:
            raise self._refusal(f'lacks the scope "{access.scope}"', "that has it")
        if self.frames and not access.enforces_frames:
            raise self._refusal("is limited to some frames", "with no `frames` for this route")
        if self.sources and not access.enforces_sources:
            raise self._refusal("is limited to some sources", "with no `sources` for this route")

    def frame(self, name: str | None) -> str | None:
        """The frame that a request means. For a token with `frames`, that is never "all"."""
        if not self.frames or name in self.frames:
            return name
        if name is not None:
            raise self._refusal(
                f"has only the frames {show(self.frames, 200)}", f"for {show(name)}"
            )
        if len(self.frames) > 1:
            raise InputError("frame: missing", "unknown_frame")
        return self.frames[0]

    def has_source(self, source: str) -> bool:
        return not self.sources or source in self.sources or bool(self._globs.match(source))

    def check_source(self, source: str) -> None:
        if not self.has_source(source):
            own = show(self.sources, 200)
            raise self._refusal(f"has only the sources {own}", f"for {show(source)}")

    def visible(self, items: Iterable[OfSource]) -> list[OfSource]:
        """Those of the sources that the caller has."""
        return [item for item in items if self.has_source(item.source)]

    def safe_detail(self, reason: str, detail: str) -> str:
        """An error's text, without the names of others' frames or the address of Redis."""
        if reason == "unknown_frame" and self.frames:
            return f"frame: missing, or not in force; give one of {show(self.frames, 200)}"
        if reason == "unavailable" and (self.is_limited or "read" not in self.scopes):
            return "Redis is down or full, or the service is being changed; try again shortly"
        return detail

    @cached_property
    def _globs(self) -> re.Pattern[str]:
        return re.compile("|".join(map(translate, self.sources or ())))

    def _refusal(self, fault: str, remedy: str) -> InputError:
        return InputError(f"the token {show(self.name)} {fault}; use one {remedy}", "forbidden")


EVERYTHING = Grant(scopes=get_args(TokenScope))


def grant_of(request: Request) -> Grant:
    grant: Grant = request.scope["auth"]
    return grant


class Keyring:
    """A server's tokens. Once it has had one, it never lets in a caller without one."""

    def __init__(self, token: str | None, tables: Sequence[TokenSettings]) -> None:
        self._own = {digest_of(token): EVERYTHING} if token else {}
        self.needs_token = False
        self.replace(tables)

    def replace(self, tables: Sequence[TokenSettings]) -> None:
        self._grants = self._own | {
            table.sha256: Grant(table.name, table.scopes, table.frames, table.sources)
            for table in tables
        }
        self.needs_token |= bool(self._grants)

    def find(self, authorization: str) -> Grant | None:
        """The rights that a header gives. Only digests are compared, so timing tells nothing."""
        if not self.needs_token:
            return EVERYTHING
        scheme, _, token = authorization.partition(" ")
        return self._grants.get(digest_of(token.strip())) if scheme.lower() == "bearer" else None

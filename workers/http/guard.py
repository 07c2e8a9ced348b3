"""Access control. The page's own files hold no data, so only paths under /v1 need the token."""

import ipaddress
import re
from collections.abc import Awaitable, Mapping
from functools import lru_cache

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fusion.errors import show
from workers.http.access import Grant, Keyring
from workers.http.problems import ProblemError

_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    b"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    b"require-trusted-types-for 'script'"
)
_ON_EVERY_ANSWER = [
    (b"content-security-policy", _POLICY),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
]
ON_API_ANSWERS = [*_ON_EVERY_ANSWER, (b"cache-control", b"no-store")]
_ON_OTHER_ANSWERS = [*_ON_EVERY_ANSWER, (b"cache-control", b"no-cache")]


def is_loopback(host: str) -> bool:
    """Judged without DNS, because anyone can make their own name resolve to this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    """Middleware that checks a request's host, origin and token, and adds security headers."""

    def __init__(self, app: ASGIApp, keyring: Keyring) -> None:
        self._app = app
        self._keyring = keyring

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # Routes match the path as it was sent, so that an escaped slash stays part of a name.
        scope["path"] = scope["raw_path"].decode("latin-1")
        is_api = scope["path"].startswith("/v1")
        added = ON_API_ANSWERS if is_api else _ON_OTHER_ANSWERS

        def send_with_headers(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *added]
            return send(message)

        try:
            scope["auth"] = admit(self._keyring, dict(reversed(scope["headers"])), is_api)
        except ProblemError as error:
            return await error.response(scope, receive, send_with_headers)
        return await self._app(scope, receive, send_with_headers)


def admit(keyring: Keyring, headers: Mapping[bytes, bytes], is_api: bool) -> Grant:
    """The caller's rights. Raises `ProblemError` if it is not let in."""
    if not keyring.needs_token:
        _check_host(headers.get(b"host", b"localhost"))
    if not is_api:
        return Grant()
    _check_site(headers)
    if grant := keyring.find(headers.get(b"authorization", b"").decode("latin-1")):
        return grant
    detail = "the token is missing or wrong; send `Authorization: Bearer TOKEN`"
    raise ProblemError(401, "unauthorized", detail, {"WWW-Authenticate": "Bearer"})


@lru_cache(maxsize=16)
def _check_host(header: bytes) -> None:
    """A site that points its own name at 127.0.0.1 (DNS rebinding) still sends that name."""
    host = header.decode("latin-1")
    if not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
        detail = (
            f"Host: {show(host)} is not this machine; use 127.0.0.1 or localhost, "
            "or give the server a token to reach it by any name"
        )
        raise ProblemError(403, "bad_host", detail)


def _check_site(headers: Mapping[bytes, bytes]) -> None:
    """Refuse other sites' pages. Only browsers send these headers, which no script can fake."""
    if b"sec-fetch-site" in headers:
        is_ours = headers[b"sec-fetch-site"] in (b"same-origin", b"none")
    else:
        origin = headers.get(b"origin")
        is_ours = origin is None or origin.partition(b"://")[2] == headers.get(b"host")
    if not is_ours:
        detail = "a page of another site may not use this API; call it from that site's server"
        raise ProblemError(403, "cross_site", detail)

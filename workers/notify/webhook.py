"""One receiver: its URL and secrets, and a single try to post to it."""

import base64
import os
import ssl
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from typing import NamedTuple

import aiohttp

from fusion.errors import InputError
from workers.errors import ConfigError
from workers.notify.messages import WebhookEvent, body_of, headers_of
from workers.webhook_settings import WebhookSettings, check_url

TIMEOUT_SECONDS = 15
MAX_RETRY_AFTER_SECONDS = 3600.0
_MIN_KEY_BYTES = 16


class FailedPost(NamedTuple):
    """Why a try failed. It never holds the URL, or text from the receiver."""

    cause: str
    status: int = 0
    """0 if there was no answer."""
    retry_after_seconds: float = 0


@dataclass(frozen=True)
class Webhook:
    """The tables that share a label, with what their environment variables hold."""

    label: str
    url: str = field(repr=False)
    tables: list[tuple[WebhookSettings, tuple[bytes, ...]]] = field(repr=False)
    """Each with its signing keys."""

    @property
    def streams(self) -> list[str]:
        return sorted({stream for table, _ in self.tables for stream in table.events})

    def wants(self, event: WebhookEvent) -> bool:
        return any(event.passes(table) for table, _ in self.tables)

    async def post(self, session: aiohttp.ClientSession, event: WebhookEvent) -> FailedPost | None:
        """Post it once in each form that the tables ask for. None if all were accepted."""
        forms = ((table.format, keys) for table, keys in self.tables if event.passes(table))
        for body_format, keys in dict.fromkeys(forms):
            body = body_of(event, body_format)
            headers = headers_of(event, body, keys)
            try:
                async with session.post(
                    self.url, data=body, headers=headers, allow_redirects=False
                ) as answer:
                    if answer.status // 100 != 2:
                        return _refusal(answer)
            except (aiohttp.ClientError, OSError, ValueError) as error:
                return FailedPost(_cause_of(error))
        return None


def open_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        headers={"user-agent": f"dsfusion/{version('dsfusion')}"},
        timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        trust_env=True,
    )


def resolve(tables: Sequence[WebhookSettings]) -> dict[str, Webhook]:
    """The webhooks by label. Raises `ConfigError` if a variable is missing or wrong."""
    webhooks: dict[str, Webhook] = {}
    for index, table in enumerate(tables):
        name = "url_env"
        try:
            url = table.url.get_secret_value() if table.url else check_url(_read(table.url_env))
            name = "secret_env"
            secrets = _read(table.secret_env).split() if table.secret_env else []
            keys = tuple(map(_signing_key, secrets))
        except InputError as error:
            variable = getattr(table, name)
            shown = variable if variable.isupper() else "its variable"  # else it may be a secret
            raise ConfigError(f"webhooks.{index}.{name}: in {shown}, {error}") from None
        webhook = webhooks.setdefault(table.label, Webhook(table.label, url, []))
        webhook.tables.append((table, keys))
    return webhooks


def _read(variable: str | None) -> str:
    if value := os.environ.get(variable or "", "").strip():
        return value
    raise InputError("there is no value; set it in the environment of this command")


def _signing_key(secret: str) -> bytes:
    text = secret.removeprefix("whsec_").rstrip("=")
    with suppress(ValueError):
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
        if len(key) >= _MIN_KEY_BYTES:
            return key
    raise InputError(
        f"the value is not the base64 of {_MIN_KEY_BYTES} or more bytes; "
        "`echo whsec_$(openssl rand -base64 32)` makes a secret"
    )


def _refusal(answer: aiohttp.ClientResponse) -> FailedPost:
    asked = answer.headers.get("retry-after", "")
    seconds = MAX_RETRY_AFTER_SECONDS if answer.status == 410 else 0
    with suppress(ValueError, OverflowError):
        is_count = asked.isdigit()
        seconds = int(asked) if is_count else parsedate_to_datetime(asked).timestamp() - time.time()
    seconds = min(max(seconds, 0), MAX_RETRY_AFTER_SECONDS)
    return FailedPost(f"it answered {answer.status}", answer.status, seconds)


def _cause_of(error: Exception) -> str:
    """In our own words, since the library's have the URL or its host."""
    match error:
        case TimeoutError():
            return f"no answer in {TIMEOUT_SECONDS} s"
        case aiohttp.ClientConnectorDNSError():
            return "its host name was not found"
        case ssl.CertificateError():
            return "its certificate is not trusted, or is for another name; see SSL_CERT_FILE"
        case ssl.SSLError():
            return "TLS failed"
        case OSError(errno=int(number)):
            return os.strerror(number)
    return f"the request failed ({type(error).__name__})"

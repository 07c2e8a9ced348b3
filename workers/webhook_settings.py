"""The config's [[webhooks]]. They can hold secrets, so they are never stored in Redis."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from fusion.errors import InputError, show, suggest
from fusion.limits import HealthState, Status
from fusion.settings import FrameSettings
from fusion.settings.strict import Strict

EventStreamName = Literal["changes", "health"]
SECRET_FIELDS = ("url", "url_env", "secret_env")
"""No message shows their values: a secret may have been written in place of a variable's name."""


def check_url(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        (parts.hostname or "").encode("idna")
        is_plain = url.isprintable() and " " not in url
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise InputError('the value is not an HTTP URL; give one such as "https://example.com/hook"')


def _check_variable(name: str) -> str:
    if not re.fullmatch(r"(?!whsec_)[A-Za-z_]\w*", name, re.ASCII):
        raise InputError(
            "the value is not the name of an environment variable; put it in a variable, "
            'and give that name, such as "MY_HOOK"'
        )
    return name


Variable = Annotated[str, AfterValidator(_check_variable)]


class WebhookSettings(Strict):
    """Where to post events, and which. A filter that is left out lets all through."""

    name: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_.-]{1,64}$")
    url: SecretStr | None = None
    url_env: Variable | None = None
    secret_env: Variable | None = None
    format: Literal["json", "slack"] = "json"
    events: list[EventStreamName] = Field(default=["changes", "health"], min_length=1)
    frames: list[str] | None = Field(default=None, min_length=1)
    decisions: list[str] | None = Field(default=None, min_length=1)
    """Of changes. The empty name stands for no decision."""
    statuses: list[Status] | None = Field(default=None, min_length=1)
    """Of changes."""
    states: list[HealthState] | None = Field(default=None, min_length=1)
    """Of health events."""

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: SecretStr | None) -> SecretStr | None:
        return url and SecretStr(check_url(url.get_secret_value()))

    @model_validator(mode="after")
    def _has_one_url(self) -> Self:
        if bool(self.url) == bool(self.url_env):
            raise InputError("give either url, or url_env with the name of a variable that has it")
        return self

    @property
    def label(self) -> str:
        """Its name in logs, metrics and Redis. No edit of the filters or the list changes it."""
        url = self.url.get_secret_value() if self.url else ""
        return self.name or self.url_env or f"url-{hashlib.sha256(url.encode()).hexdigest()[:10]}"


def check_names(field: str, names: Sequence[str] | None, known: Sequence[str]) -> None:
    """A misspelt name in a filter would match nothing, in silence."""
    for name in names or ():
        if name not in known:
            remedy = suggest(name, known, f"use some of {show(known, 200)}")
            raise InputError(f"{field}: {show(name)} is not in the config; {remedy}")


def check_webhooks(tables: Sequence[WebhookSettings], frames: Mapping[str, FrameSettings]) -> None:
    first_with: dict[str, WebhookSettings] = {}
    for index, table in enumerate(tables):
        first = first_with.setdefault(table.label, table)
        if (first.url, first.url_env) != (table.url, table.url_env):
            raise InputError(
                f"webhooks.{index}.name: {show(table.label)} is also that of another URL; "
                "give each its own"
            )
        check_names(f"webhooks.{index}.frames", table.frames, list(frames))
        chosen = [frames[name].frame for name in table.frames or frames]
        hypotheses = [name for frame in chosen for name in frame.hypotheses]
        check_names(f"webhooks.{index}.decisions", table.decisions, [*hypotheses, ""])

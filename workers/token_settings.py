"""The config's [[http.tokens]]. A server reads them from its own file, never from Redis."""

import hashlib
import re
from collections.abc import Sequence
from typing import Literal

from pydantic import Field, field_validator

from fusion.errors import InputError, show
from fusion.settings.strict import Strict

TokenScope = Literal["publish", "read", "operate"]


def digest_of(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


class TokenSettings(Strict):
    """What the bearer of one token may do. A limit that is left out allows all."""

    name: str = Field(pattern=r"^[\w .@-]{1,64}$")
    sha256: str = Field(repr=False)
    scopes: list[TokenScope] = Field(min_length=1)
    sources: list[str] | None = Field(default=None, min_length=1)
    """Names or globs."""
    frames: list[str] | None = Field(default=None, min_length=1)

    @field_validator("sha256")
    @classmethod
    def _is_a_digest(cls, text: str) -> str:
        if not re.fullmatch("[0-9a-fA-F]{64}", text) or text.lower() == digest_of(""):
            raise InputError(
                "the value is not the SHA-256 of a token, in 64 hex digits; "
                "`dsfusion token NAME` makes a token and its table"
            )
        return text.lower()


class HttpSettings(Strict):
    """Who may use the HTTP API."""

    tokens: list[TokenSettings] = Field(default=[], max_length=10_000)

    @field_validator("tokens")
    @classmethod
    def _are_distinct(cls, tokens: Sequence[TokenSettings]) -> Sequence[TokenSettings]:
        first_with: dict[str, TokenSettings] = {}
        for token in tokens:
            if (first := first_with.setdefault(token.sha256, token)) is not token:
                raise InputError(
                    f"{show(first.name)} and {show(token.name)} have the same sha256; "
                    "make a token for each with `dsfusion token NAME`"
                )
        return tokens

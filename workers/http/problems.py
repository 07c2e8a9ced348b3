"""Answers in JSON, and the one form that every refused request takes."""

from collections.abc import Mapping

import msgspec
from starlette.responses import Response


class Problem(msgspec.Struct):
    """Why a request was refused: a fixed code, and a sentence with the remedy."""

    reason: str
    detail: str


class ProblemError(Exception):
    """Raised to end a request with a `Problem`."""

    def __init__(
        self, status: int, reason: str, detail: str, headers: Mapping[str, str] | None = None
    ) -> None:
        self.problem = Problem(reason, detail)
        self.response = answer(self.problem, status, headers)


RETRY_SOON = {"Retry-After": "1"}


def answer(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(body), status, headers, "application/json")

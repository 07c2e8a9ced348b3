"""POST /v1/reports."""

import asyncio
import codecs
import io
import math
import time
from itertools import islice

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from workers.client import AsyncClient, PublishError, Refusal
from workers.http.problems import RETRY_SOON, Problem, Refused, answer

MAX_BODY_BYTES = 16 * 1024 * 1024
MAX_REPORTS = 100_000
MAX_ARRAY_COMMAS = 2_000_000
"""An array is taken apart before its items can be counted, so this bounds that memory."""
BODY_SECONDS = 60
BACKLOG_SECONDS = 0.25
"""How long a backlog that was below the limit is not read again."""

_one_value = msgspec.json.Decoder(msgspec.Raw).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Interrupted(Problem):
    """Redis failed midway. It holds the first `accepted` good reports, and perhaps later ones."""

    accepted: int = 0
    refused: list[Refusal] = msgspec.field(default_factory=list)


class Ingest:
    def __init__(self, client: AsyncClient, max_backlog: int) -> None:
        self._client, self._max_backlog = client, max_backlog
        self._backlog, self._read_at = 0, -math.inf

    async def post(self, request: Request) -> Response:
        reports = split(await _read_body(request))
        await self._check_backlog()
        try:
            receipt = await self._client.publish_many(reports)
        except PublishError as error:
            done = error.receipt
            body = Interrupted("unavailable", str(error), done.accepted, done.refused)
            return answer(body, 503, RETRY_SOON)
        self._backlog += receipt.accepted
        return answer(receipt, 202 if not receipt.refused else 207 if receipt.accepted else 422)

    async def _check_backlog(self) -> None:
        if self._backlog > self._max_backlog or time.monotonic() > self._read_at + BACKLOG_SECONDS:
            self._backlog, self._read_at = await self._client.backlog(), time.monotonic()
        if self._backlog > self._max_backlog:
            detail = (
                f"{self._backlog:,} reports wait for a worker, past the limit of "
                f"{self._max_backlog:,}; nothing was stored, so send these again shortly"
            )
            raise Refused(429, "backlog", detail, RETRY_SOON)


async def _read_body(request: Request) -> bytes:
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise Refused(415, "bad_encoding", "Content-Encoding: send the body uncompressed")
    declared, body = int(request.headers.get("content-length", 0)), bytearray()
    chunks = request.stream()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while max(declared, len(body)) <= MAX_BODY_BYTES:
                if (chunk := await anext(chunks, None)) is None:
                    return bytes(body)
                body += chunk
    except TimeoutError:
        detail = f"body: it took over {BODY_SECONDS} s; send what you have, a request at a time"
        raise Refused(408, "too_slow", detail, {"Connection": "close"}) from None
    raise _too_large(f"{MAX_BODY_BYTES:,} bytes")


def split(body: bytes) -> list[bytes]:
    """The reports of a body that is one report, an array or JSON Lines. None is judged here."""
    body = body.removeprefix(codecs.BOM_UTF8).strip()
    if not body:
        raise Refused(400, "no_data", "body: empty; send a report, an array or JSON Lines")
    reports = _split_array(body) if body.startswith(b"[") else _split_lines(body)
    if len(reports) > MAX_REPORTS:
        raise _too_large(f"{MAX_REPORTS:,} reports")
    return reports


def _split_array(body: bytes) -> list[bytes]:
    if body.count(b",") > MAX_ARRAY_COMMAS:
        raise _too_large(f"{MAX_ARRAY_COMMAS:,} values in one array")
    try:
        return list(map(bytes, _items(body)[: MAX_REPORTS + 1]))
    except RecursionError:
        raise Refused(400, "too_deep", "body: it nests too deep; send flat reports") from None
    except msgspec.DecodeError as error:
        if _is_one_value(body.partition(b"\n")[0]):
            return _split_lines(body)
        detail = f"body: not a JSON array ({error}); nothing was stored, so mend it and send it all"
        raise Refused(400, "bad_json", detail) from None


def _split_lines(body: bytes) -> list[bytes]:
    if _is_one_value(body):
        return [body]
    if b"\n" not in body and b"}{" in body:
        detail = "body: reports run together; put one on each line (curl: --data-binary, not -d)"
        raise Refused(400, "bad_json", detail)
    return list(islice(filter(None, map(bytes.strip, io.BytesIO(body))), MAX_REPORTS + 1))


def _is_one_value(text: bytes) -> bool:
    try:
        _one_value(text)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _too_large(limit: str) -> Refused:
    detail = f"body: it has over {limit}; nothing was stored, so send it in several requests"
    return Refused(413, "too_large", detail)

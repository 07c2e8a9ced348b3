"""Reads a request's body within the limits, and splits it into reports."""

import asyncio
import codecs
import io
from itertools import islice

import msgspec
from starlette.requests import Request

from workers.http.problems import ProblemError
from workers.inputs.json_splitting import array_items, is_one_value, numbered_lines

MAX_BODY_BYTES = 16 * 1024 * 1024
MAX_REPORTS = 100_000
MAX_ARRAY_COMMAS = 2_000_000
"""An array must be split before its items can be counted. This limits the memory for that."""
BODY_SECONDS = 60


async def read_body(request: Request) -> bytes:
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise ProblemError(415, "bad_encoding", "Content-Encoding: send the body uncompressed")
    declared = int(request.headers.get("content-length", 0))
    body = bytearray()
    chunks = request.stream()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while max(declared, len(body)) <= MAX_BODY_BYTES:
                if (chunk := await anext(chunks, None)) is None:
                    return bytes(body)
                body += chunk
    except TimeoutError:
        detail = f"body: it took over {BODY_SECONDS} s; send what you have, a request at a time"
        raise ProblemError(408, "too_slow", detail, {"Connection": "close"}) from None
    raise _too_large(f"{MAX_BODY_BYTES:,} bytes")


def split(body: bytes) -> list[bytes]:
    """The reports of a body that is one report, an array or JSON Lines. None is checked here."""
    body = body.removeprefix(codecs.BOM_UTF8).strip()
    if not body:
        raise ProblemError(400, "no_data", "body: empty; send a report, an array or JSON Lines")
    reports = _split_array(body) if body.startswith(b"[") else _split_lines(body)
    if len(reports) > MAX_REPORTS:
        raise _too_large(f"{MAX_REPORTS:,} reports")
    return reports


def _split_array(body: bytes) -> list[bytes]:
    if body.count(b",") > MAX_ARRAY_COMMAS:
        raise _too_large(f"{MAX_ARRAY_COMMAS:,} values in one array")
    try:
        return list(islice(array_items(body), MAX_REPORTS + 1))
    except RecursionError:
        raise ProblemError(400, "too_deep", "body: it nests too deep; send flat reports") from None
    except msgspec.DecodeError as error:
        if is_one_value(body.partition(b"\n")[0]):
            return _split_lines(body)
        detail = f"body: not a JSON array ({error}); nothing was stored, so fix it and send it all"
        raise ProblemError(400, "bad_json", detail) from None


def _split_lines(body: bytes) -> list[bytes]:
    if is_one_value(body):
        return [body]
    if b"\n" not in body and b"}{" in body:
        detail = "body: reports run together; put one on each line (curl: --data-binary, not -d)"
        raise ProblemError(400, "bad_json", detail)
    return [line for _, line in islice(numbered_lines(io.BytesIO(body)), MAX_REPORTS + 1)]


def _too_large(limit: str) -> ProblemError:
    detail = f"body: it has over {limit}; nothing was stored, so send it in several requests"
    return ProblemError(413, "too_large", detail)

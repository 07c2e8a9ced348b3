"""POST /v1/reports."""

import asyncio
import codecs
import io
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from operator import attrgetter

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from fusion.errors import InputError
from fusion.report import Report
from workers import wire
from workers.client import AsyncClient, PublishError, Receipt, Refusal
from workers.client.preparing import ReportLike
from workers.http.access import Grant, grant_of
from workers.http.grouping import FutureReceipt, GroupWriter
from workers.http.problems import RETRY_SOON, Problem, ProblemError, answer
from workers.inputs.json_splitting import array_items, is_one_value, numbered_lines
from workers.storage.refusals import SAMPLE_SIZE

MAX_BODY_BYTES = 16 * 1024 * 1024
MAX_REPORTS = 100_000
MAX_ARRAY_COMMAS = 2_000_000
"""An array must be split before its items can be counted. This limits the memory for that."""
BODY_SECONDS = 60
WRITE_IN_SCOPE = "dsfusion.write"
"""Where a request has the receipt of its reports, if `start_write` has taken them."""
BACKLOG_SECONDS = 0.25
"""How long a reading of the backlog is reused, if it was below the limit."""


class Interrupted(Problem):
    """A post that failed. Redis holds the first `accepted` good reports, and perhaps later ones."""

    accepted: int = 0
    refused: list[Refusal] = msgspec.field(default_factory=list)


class Ingest:
    """Stores posted reports, and refuses them while the workers' backlog is too long."""

    def __init__(self, client: AsyncClient, max_backlog: int) -> None:
        self._client = client
        self._writer = GroupWriter(client)
        self._max_backlog = max_backlog
        self._backlog = 0
        self._read_at = -math.inf

    def start_write(self, grant: Grant, body: bytes) -> FutureReceipt | None:
        """Start to store a body with no wait. If it raises or gives None, `post` must handle it."""
        if self._must_read_backlog():
            return None
        reports: Sequence[ReportLike] = (texts := split(body))
        if grant.is_limited:
            reports = [_within(grant, wire.decode(text)) for text in texts]
        if write := self._writer.join(reports):
            self._backlog += len(reports)
        return write

    async def post(self, request: Request) -> Response:
        grant = grant_of(request)
        try:
            receipt = await (request.scope.get(WRITE_IN_SCOPE) or self._store(request, grant))
        except PublishError as error:
            done = error.receipt
            detail = grant.wording("unavailable", str(error))
            body = Interrupted("unavailable", detail, done.accepted, _worded(grant, done))
            return answer(body, 503, RETRY_SOON)
        if not receipt.refused:
            return answer(receipt, 202)
        receipt.refused = _worded(grant, receipt)
        if receipt.accepted:
            return answer(receipt, 207)
        if all(refusal.reason == "forbidden" for refusal in receipt.refused):
            return answer(
                Interrupted("forbidden", receipt.refused[0].detail, 0, receipt.refused), 403
            )
        return answer(receipt, 422)

    async def _store(self, request: Request, grant: Grant) -> Receipt:
        reports = await self._read_reports(request)
        await self._check_backlog()
        if grant.is_limited:
            receipt = await self._publish_within(grant, reports)
        else:
            receipt = await self._writer.publish(reports)
        self._backlog += receipt.accepted
        return receipt

    async def _publish_within(self, grant: Grant, texts: list[bytes]) -> Receipt:
        """Rights are checked first, so no other check can tell anything of another's source."""
        allowed: dict[int, Report] = {}
        refused = []
        for index, text in enumerate(texts):
            try:
                allowed[index] = _within(grant, wire.decode(text))
            except InputError as error:
                refused.append(Refusal(index, error.reason, str(error)))
        await self._client.count_refusals(
            (one.reason, one.detail, texts[one.index]) for one in refused
        )

        def completed(receipt: Receipt) -> Receipt:
            indexes = list(allowed)
            others = (replace(one, index=indexes[one.index]) for one in receipt.refused)
            receipt.refused = sorted([*refused, *others], key=attrgetter("index"))
            return receipt

        try:
            return completed(await self._writer.publish(list(allowed.values())))
        except PublishError as error:
            completed(error.receipt)
            raise

    async def _read_reports(self, request: Request) -> list[bytes]:
        """A body that is refused whole counts as one refusal."""
        body = b""
        try:
            body = await read_body(request)
            return split(body)
        except ProblemError as error:
            refused = error.problem.reason, error.problem.detail, body[:SAMPLE_SIZE]
            await self._client.count_refusals([refused])
            raise

    def _must_read_backlog(self) -> bool:
        is_old = time.monotonic() > self._read_at + BACKLOG_SECONDS
        return is_old or self._backlog > self._max_backlog

    async def _check_backlog(self) -> None:
        if self._must_read_backlog():
            self._read_at = time.monotonic()  # first, so that concurrent requests do not all ask
            self._backlog = await self._client.backlog()
        if self._backlog > self._max_backlog:
            detail = (
                f"{self._backlog:,} reports wait for a worker, past the limit of "
                f"{self._max_backlog:,}; nothing was stored, so send these again shortly"
            )
            raise ProblemError(429, "backlog", detail, RETRY_SOON)


def _worded(grant: Grant, receipt: Receipt) -> list[Refusal]:
    return [replace(one, detail=grant.wording(one.reason, one.detail)) for one in receipt.refused]


def _within(grant: Grant, report: Report) -> Report:
    """The report, with its frame filled in. Raises unless the token has each of its sources."""
    report.frame = grant.frame(report.frame)
    if report.source is not None:
        grant.check_source(str(report.source))
    if isinstance(report.values, dict):
        for source in report.values:
            grant.check_source(source)
    return report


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

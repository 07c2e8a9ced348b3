"""POST /v1/reports."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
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
from workers.http.bodies import read_body, split
from workers.http.grouping import FutureReceipt, GroupWriter
from workers.http.problems import RETRY_SOON, Problem, ProblemError, answer
from workers.storage.refusals import SAMPLE_SIZE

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
            reports = [_authorize(grant, wire.decode(text)) for text in texts]
        if write := self._writer.join(reports):
            self._backlog += len(reports)
        return write

    async def post(self, request: Request) -> Response:
        grant = grant_of(request)
        try:
            receipt = await (request.scope.get(WRITE_IN_SCOPE) or self._store(request, grant))
        except PublishError as error:
            done = error.receipt
            detail = grant.safe_detail("unavailable", str(error))
            body = Interrupted("unavailable", detail, done.accepted, _safe_refusals(grant, done))
            return answer(body, 503, RETRY_SOON)
        if not receipt.refused:
            return answer(receipt, 202)
        receipt.refused = _safe_refusals(grant, receipt)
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
            receipt = await self._publish_authorized(grant, reports)
        else:
            receipt = await self._writer.publish(reports)
        self._backlog += receipt.accepted
        return receipt

    async def _publish_authorized(self, grant: Grant, texts: list[bytes]) -> Receipt:
        """Rights are checked first, so no other check can tell anything of another's source."""
        allowed: dict[int, Report] = {}
        refused = []
        for index, text in enumerate(texts):
            try:
                allowed[index] = _authorize(grant, wire.decode(text))
            except InputError as error:
                refused.append(Refusal(index, error.reason, str(error)))
        await self._client.count_refusals(
            (one.reason, one.detail, texts[one.index]) for one in refused
        )

        def with_forbidden(receipt: Receipt) -> Receipt:
            indexes = list(allowed)
            others = (replace(one, index=indexes[one.index]) for one in receipt.refused)
            receipt.refused = sorted([*refused, *others], key=attrgetter("index"))
            return receipt

        try:
            return with_forbidden(await self._writer.publish(list(allowed.values())))
        except PublishError as error:
            with_forbidden(error.receipt)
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


def _safe_refusals(grant: Grant, receipt: Receipt) -> list[Refusal]:
    return [
        replace(one, detail=grant.safe_detail(one.reason, one.detail)) for one in receipt.refused
    ]


def _authorize(grant: Grant, report: Report) -> Report:
    """The report, with its frame filled in. Raises unless the token has each of its sources."""
    report.frame = grant.frame(report.frame)
    if report.source is not None:
        grant.check_source(str(report.source))
    if isinstance(report.values, dict):
        for source in report.values:
            grant.check_source(source)
    return report

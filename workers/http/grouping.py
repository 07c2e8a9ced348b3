"""Writes the reports of concurrent requests to Redis together."""

import asyncio
import math
import time
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace

from workers.client import AsyncClient, PublishError, Receipt
from workers.client.preparing import ReportLike
from workers.client.publishing import CHUNK

ALONE_SECONDS = 10.0
"""After a failure, requests go alone for this long: on a Cluster, it may be of one shard only."""

FutureReceipt = asyncio.Future[Receipt]


class RequestGroup:
    """The reports of several requests, in order of arrival."""

    def __init__(self) -> None:
        self.reports: list[ReportLike] = []
        self.starts: list[int] = []
        """The index of each request's first report."""
        self.answers: list[FutureReceipt] = []

    def receipts(self, whole: Receipt) -> list[Receipt]:
        """Each request's own part of the group's receipt."""
        ends = [*self.starts[1:], len(self.reports)]
        receipts = [Receipt(end - start) for start, end in zip(self.starts, ends, strict=True)]
        for refusal in whole.refused:
            request = bisect_right(self.starts, refusal.index) - 1
            own = replace(refusal, index=refusal.index - self.starts[request])
            receipts[request].refused.append(own)
            receipts[request].accepted -= not refusal.sources
        return receipts


class GroupWriter:
    """Groups the requests of one turn of the event loop, so a lone one waits for no other."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._open: RequestGroup | None = None
        self._writes: set[asyncio.Task[None]] = set()
        self._alone_until = -math.inf

    async def publish(self, reports: Sequence[ReportLike]) -> Receipt:
        """As `publish_many`."""
        return await (self.join(reports) or self._client.publish_many(reports))

    def join(self, reports: Sequence[ReportLike]) -> FutureReceipt | None:
        """None if they must go alone. A group fits one chunk, so a failure confirms none of it."""
        if len(reports) > CHUNK or time.monotonic() < self._alone_until:
            return None
        loop = asyncio.get_running_loop()
        if not self._open or len(self._open.reports) + len(reports) > CHUNK:
            self._open = RequestGroup()
            self._writes.add(task := loop.create_task(self._write(self._open)))
            task.add_done_callback(self._writes.discard)
        group = self._open
        group.starts.append(len(group.reports))
        group.reports += reports
        group.answers.append(loop.create_future())
        return group.answers[-1]

    async def _write(self, group: RequestGroup) -> None:
        if self._open is group:
            self._open = None
        outcomes: list[Receipt | Exception]
        try:
            outcomes = [*group.receipts(await self._client.publish_many(group.reports))]
        except PublishError as error:
            self._alone_until = time.monotonic() + ALONE_SECONDS
            parts = group.receipts(error.receipt)
            outcomes = [PublishError(str(error), Receipt(0, part.refused), []) for part in parts]
        except Exception as error:
            outcomes = [error] * len(group.answers)
        for answer, outcome in zip(group.answers, outcomes, strict=True):
            if answer.cancelled():
                continue
            if isinstance(outcome, Exception):
                answer.set_exception(outcome)
            else:
                answer.set_result(outcome)

"""Sending reports: in chunks, each prepared while Redis stores the one before."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from fusion.errors import InputError, show
from fusion.report import Report
from workers.client.core import ClientCore
from workers.client.operations import Call, Operation, pack
from workers.client.preparing import Refusal, ReportLike, as_sent
from workers.client.refusals import Refused, count_refusals
from workers.errors import UnavailableError
from workers.keys import shard_of

CHUNK = 500
WAIT_MS = 3000

log = logging.getLogger(__name__)


@dataclass
class Receipt:
    """How many reports Redis now holds, and which reports or readings were refused."""

    accepted: int = 0
    refused: list[Refusal] = field(default_factory=list)


class PublishError(UnavailableError):
    """Publishing stopped. `receipt` covers what Redis had confirmed.

    `unconfirmed` holds the other good reports that were taken from the input. They are stamped,
    so publishing them again never counts one twice.
    """

    def __init__(self, message: str, receipt: Receipt, unconfirmed: list[bytes]) -> None:
        super().__init__(message)
        self.receipt = receipt
        self.unconfirmed = unconfirmed


def publish_one(core: ClientCore, item: ReportLike) -> Operation[str]:
    yield from core.refresh()
    reports, entries, refusals = core.preparer.prepare([item])
    if not reports:
        yield from count_refusals(core, [(refusals[0].reason, refusals[0].detail, as_sent(item))])
        raise InputError(refusals[0].detail, refusals[0].reason)
    calls = _xadd_calls(core, reports, entries)
    try:
        yield from core.exchange(calls)
    except UnavailableError as error:
        raise PublishError(str(error), Receipt(), entries) from error.__cause__
    for refusal in refusals:  # raising would invite a second try, and count the others twice
        log.warning("a reading of %s will be rejected: %s", show(reports[0].entity), refusal.detail)
    return str(reports[0].id)


def publish_many(core: ClientCore, items: Iterable[ReportLike]) -> Operation[Receipt]:
    receipt = Receipt()
    remaining = iter(items)
    taken = 0
    chunks: list[tuple[list[bytes], list[Call]]] = []
    uncounted: list[Refused] = []

    def prepare_chunk() -> None:
        nonlocal taken
        if chunk := list(islice(remaining, CHUNK)):
            reports, entries, refusals = core.preparer.prepare(chunk, taken)
            chunks.append((entries, _xadd_calls(core, reports, entries)))
            receipt.refused += refusals
            uncounted.extend(
                (one.reason, one.detail, as_sent(chunk[one.index - taken]))
                for one in refusals
                if not one.sources  # a worker rejects those
            )
            taken += len(chunk)

    yield from core.refresh()
    prepare_chunk()
    try:
        while chunks:
            entries, calls = chunks[0]
            yield from core.refresh()
            yield from core.exchange(calls, meanwhile=prepare_chunk)
            receipt.accepted += len(entries)
            del chunks[0]
            yield from count_refusals(core, uncounted)
            uncounted.clear()
    except UnavailableError as error:
        unconfirmed = [entry for entries, _ in chunks for entry in entries]
        raise PublishError(str(error), receipt, unconfirmed) from error.__cause__
    return receipt


def _xadd_calls(core: ClientCore, reports: Sequence[Report], entries: list[bytes]) -> list[Call]:
    """One call for each server, with every entry addressed to its entity's shard."""
    shards = core.shards
    by_shard: dict[int, list[bytes]] = {}
    if shards > 1:
        for report, entry in zip(reports, entries, strict=True):
            by_shard.setdefault(shard_of(str(report.entity), shards), []).append(entry)
    elif entries:
        by_shard[0] = entries

    by_route: dict[str, list[bytes]] = {}
    for shard, own in by_shard.items():
        # Pack the command once, as a template with a gap for the entry's length and bytes.
        xadd = pack(("XADD", core.keys(shard).evidence, "*", "data", ""))
        xadd = xadd.removesuffix(b"$0\r\n\r\n").replace(b"%", b"%%") + b"$%d\r\n%b\r\n"
        commands = by_route.setdefault(core.route(shard), [])
        commands += [xadd % (len(entry), entry) for entry in own]
    return [
        Call(route, b"".join(commands), len(commands), confirm_ms=WAIT_MS)
        for route, commands in by_route.items()
    ]

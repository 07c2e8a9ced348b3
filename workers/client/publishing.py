"""Sending reports: in chunks, each prepared while Redis stores the one before."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from fusion.errors import InputError
from fusion.report import Report
from workers.client.gate import Refusal, ReportLike
from workers.client.plans import Call, Plan, pack
from workers.client.session import Session
from workers.errors import UnavailableError
from workers.keys import shard_of

CHUNK = 500
WAIT_MS = 3000


@dataclass
class Receipt:
    """How many reports Redis now holds, and which were refused before they were sent."""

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


def publish_one(session: Session, item: ReportLike) -> Plan[str]:
    yield from session.read_layout()
    reports, entries, refusals = session.gate.admit([item])
    if refusals:
        raise InputError(refusals[0].detail, refusals[0].reason)
    calls = _address(session, reports, entries)
    try:
        yield from session.exchange(calls)
        _check_replicas(session, calls)
    except UnavailableError as error:
        raise PublishError(str(error), Receipt(), entries) from error.__cause__
    return str(reports[0].id)


def publish_many(session: Session, items: Iterable[ReportLike]) -> Plan[Receipt]:
    receipt, remaining, taken = Receipt(), iter(items), 0
    chunks: list[tuple[list[bytes], list[Call]]] = []

    def prepare() -> None:
        nonlocal taken
        if chunk := list(islice(remaining, CHUNK)):
            reports, entries, refusals = session.gate.admit(chunk, taken)
            chunks.append((entries, _address(session, reports, entries)))
            receipt.refused += refusals
            taken += len(chunk)

    yield from session.read_layout()
    prepare()
    try:
        while chunks:
            entries, calls = chunks[0]
            yield from session.read_layout()
            yield from session.exchange(calls, meanwhile=prepare)
            _check_replicas(session, calls)
            receipt.accepted += len(entries)
            del chunks[0]
    except UnavailableError as error:
        unconfirmed = [entry for entries, _ in chunks for entry in entries]
        raise PublishError(str(error), receipt, unconfirmed) from error.__cause__
    return receipt


def _address(session: Session, reports: Sequence[Report], entries: list[bytes]) -> list[Call]:
    """One call for each server, with every entry addressed to its entity's shard."""
    shards = session.shards
    by_shard: dict[int, list[bytes]] = {}
    if shards > 1:
        for report, entry in zip(reports, entries, strict=True):
            by_shard.setdefault(shard_of(str(report.entity), shards), []).append(entry)
    elif entries:
        by_shard[0] = entries

    by_lane: dict[str, list[bytes]] = {}
    for shard, own in by_shard.items():
        # Packed once, with the last argument's length and bytes left open.
        xadd = pack(("XADD", session.keys(shard).evidence, "*", "data", ""))
        xadd = xadd.removesuffix(b"$0\r\n\r\n").replace(b"%", b"%%") + b"$%d\r\n%b\r\n"
        commands = by_lane.setdefault(session.lane(shard), [])
        commands += [xadd % (len(entry), entry) for entry in own]
    if session.wait_replicas:
        for commands in by_lane.values():
            commands.append(pack(("WAIT", session.wait_replicas, WAIT_MS)))
    return [Call(lane, b"".join(commands), len(commands)) for lane, commands in by_lane.items()]


def _check_replicas(session: Session, calls: list[Call]) -> None:
    for call in calls if session.wait_replicas else ():
        if call.replies[-1] < session.wait_replicas:
            raise UnavailableError(
                f"only {call.replies[-1]} of {session.wait_replicas} replicas confirmed the "
                f"reports within {WAIT_MS} ms; check the replicas, or lower `wait_replicas`"
            )

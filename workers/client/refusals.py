"""Tells Redis of the reports that were not sent to it, so that an operator can see them."""

from collections.abc import Collection, Iterable

from workers.client.core import ClientCore
from workers.client.operations import Call, Operation, Receive, Send
from workers.storage.refusals import (
    MAX_WAITING,
    SAMPLE_SIZE,
    SAMPLES_SENT,
    RefusalCount,
    RefusedSample,
)
from workers.wire import encode, read_sender

Refused = tuple[str, str, bytes]
"""A reason, a message, and what was refused."""


def count_refusals(core: ClientCore, refused: Iterable[Refused]) -> Operation[None]:
    """Tried once, and a failure is ignored: it must not fail or hold up the good reports."""
    counts = _summarise(refused, core.preparer.frames or ()) if core.counts_refusals else []
    if not counts:
        return
    add = "XADD", core.keys(0).refused, "MAXLEN", "~", MAX_WAITING, "*", "data"
    call = Call.of(core.route(0), *((*add, encode(count)) for count in counts))
    yield Send(call)
    if not call.error:
        yield Receive(call)


def _summarise(refused: Iterable[Refused], frames: Collection[str]) -> list[RefusalCount]:
    counts: dict[tuple[str, str], RefusalCount] = {}
    for reason, detail, data in refused:
        frame, source = read_sender(data, frames)
        count = counts.setdefault((frame, reason), RefusalCount(frame, reason))
        count.count += 1
        texts = source.encode(), detail.encode(errors="replace"), data
        source, detail, text = (one[:SAMPLE_SIZE].decode(errors="replace") for one in texts)
        count.add_sample(RefusedSample(source, detail, text), SAMPLES_SENT)
    return list(counts.values())

"""The record of reports that were refused before they reached Redis.

Producers add what they refuse to the stream `refused`. The worker of shard 0 moves that into the
hash `refusals`, which has a count and a few samples for each frame and reason.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from workers.keys import Keys
from workers.storage.replies import id_order
from workers.wire import REFUSAL_REASONS

MAX_WAITING = 10_000
"""Entries of the stream. Older ones are dropped uncounted, so it is bounded with no worker."""
SAMPLES_SENT = 3
SAMPLES_KEPT = 20
SAMPLE_SIZE = 500
"""How much is kept of a report, and of the message about it."""


class RefusedSample(msgspec.Struct):
    """The newest of the reports that one source had refused with one message."""

    source: str
    detail: str
    data: str
    count: int = 1
    time: float = 0.0


class RefusalCount(msgspec.Struct):
    """The refusals of one frame for one reason. The frame is "" if they named no known one."""

    frame: str
    reason: str
    count: int = 0
    samples: list[RefusedSample] = []
    """The oldest first."""
    last_entry: str = "0-0"
    """The newest entry of the stream that is counted here."""

    @property
    def field(self) -> str:
        """Its place in the hash."""
        return f"{self.reason}:{self.frame}"

    def add_sample(self, sample: RefusedSample, most: int) -> None:
        for index, old in enumerate(self.samples):
            if (old.source, old.detail) == (sample.source, sample.detail):
                sample.count += self.samples.pop(index).count
                break
        self.samples = [*self.samples, sample][-most:]


read_count = msgspec.json.Decoder(RefusalCount).decode


def read_entries(
    entries: Iterable[tuple[bytes, Mapping[bytes, bytes]]], frames: Collection[str]
) -> Iterator[RefusalCount]:
    """Any producer can write these, so each is held to the known names and to the limits."""
    for entry_id, fields in entries:
        with suppress(KeyError, ValueError, RecursionError):
            sent = read_count(fields[b"data"])
            time = id_order(entry_id)[0] / 1000
            samples = [
                RefusedSample(
                    source=one.source[:SAMPLE_SIZE],
                    detail=one.detail[:SAMPLE_SIZE],
                    data=one.data[:SAMPLE_SIZE],
                    count=_bounded(one.count),
                    time=time,
                )
                for one in sent.samples[:SAMPLES_SENT]
            ]
            frame = sent.frame if sent.frame in frames else ""
            reason = sent.reason if sent.reason in REFUSAL_REASONS else "invalid"
            yield RefusalCount(frame, reason, _bounded(sent.count), samples, entry_id.decode())


def _bounded(count: int) -> int:
    return min(max(count, 1), 1 << 20)


def add_to(totals: dict[str, RefusalCount], new: RefusalCount) -> None:
    total = totals.setdefault(new.field, RefusalCount(new.frame, new.reason))
    total.count += new.count
    total.last_entry = new.last_entry
    for sample in new.samples:
        total.add_sample(sample, SAMPLES_KEPT)


def read_totals(redis: Any, keys: Keys, frames: Collection[str]) -> list[RefusalCount]:
    """The worker's totals, and what it has yet to count. It may do so between the two reads."""
    waiting = redis.xrange(keys.refused)
    totals = {one.field: one for one in map(read_count, redis.hvals(keys.refusals))}
    for one in read_entries(waiting, frames):
        total = totals.get(one.field)
        if total is None or id_order(one.last_entry) > id_order(total.last_entry):
            add_to(totals, one)
    return list(totals.values())

"""Reads a shard's evidence stream, a page at a time."""

import time
from typing import NamedTuple

from workers.pipeline.entries import Entries
from workers.storage.replies import time_us
from workers.storage.store import Store


class EvidencePage(NamedTuple):
    """What one read of the evidence stream found, and when."""

    ids: list[bytes]
    """In this stream. In `entries`, a forwarded report has the id of its first arrival."""
    entries: Entries
    has_backlog: bool
    """Whether more entries may be waiting after these."""
    before_ms: int
    """Redis's time just before the read. `after_ms` is just after it."""
    after_ms: int
    asked_at: float
    """The `time.monotonic()` at which the read was queued."""

    def head(self, count: int) -> "EvidencePage":
        if count == len(self.ids):
            return self
        entries = self.entries.head(count)
        return self._replace(ids=self.ids[:count], entries=entries, has_backlog=True)

    def id_ms(self, index: int) -> int:
        """The time in an entry's id. It is ahead of Redis's time if any earlier id was."""
        return int(self.ids[index].partition(b"-")[0])


class EvidenceRead:
    """Queues a read of the entries after an id. If there are none, Redis waits up to `wait_ms`."""

    def __init__(self, store: Store, after: bytes, count: int, wait_ms: int = 0) -> None:
        block = ("BLOCK", wait_ms) if wait_ms > 0 else ()
        ask = store.link.ask
        self._count = count
        self._before = ask("TIME")
        self._streams = ask("XREAD", "COUNT", count, *block, "STREAMS", store.keys.evidence, after)
        self._after = ask("TIME")
        self._asked_at = time.monotonic()

    def page(self) -> EvidencePage:
        """Wait for what it found. Call it once."""
        streams = self._streams()
        # Taken out of the reply, so that its many small lists are freed while the CPU has them.
        replies = streams.pop()[1] if streams else []
        before_ms, after_ms = time_us(self._before()) // 1000, time_us(self._after()) // 1000
        ids = [reply[0] for reply in replies]
        entries = Entries.from_stream(replies, 1000 * after_ms)
        has_backlog = len(ids) == self._count
        return EvidencePage(ids, entries, has_backlog, before_ms, after_ms, self._asked_at)

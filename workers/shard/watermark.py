"""Watermarks: the time up to which a shard's timers may run.

A timer must not run while a report that arrived before it is still unprocessed. With one shard,
that depends only on how far its own stream has been read. With several, the report may also be
waiting in another shard's stream or outbox.
"""

import time
from collections.abc import Generator
from contextlib import suppress
from typing import NamedTuple

from workers.config import RedisSettings
from workers.keys import Keys
from workers.pipeline.entries import Entries
from workers.shard.reading import EvidencePage
from workers.storage.connection import FAILURES, AnyRedis
from workers.storage.replies import id_after, id_order, time_us
from workers.storage.store import START, Store

_POLL_MS = 50
"""How often to check a due timer that is waiting for the global watermark."""


class WatermarkSample(NamedTuple):
    """One measurement of the global watermark."""

    time_ms: int
    """Every report that arrived before this time had reached its own shard's stream."""
    taken_at: float
    """The `time.monotonic()` by which that was true."""


class GlobalWatermark:
    """The arrival time of the oldest report that is waiting on any shard.

    A worker process has one. Its shard threads set `is_wanted`, and its main loop then refreshes.
    """

    def __init__(self, settings: RedisSettings) -> None:
        self._shards = [Keys(settings.namespace, shard) for shard in range(settings.shards)]
        self.is_wanted = False
        self.latest = WatermarkSample(0, 0.0)

    def refresh(self, client: AnyRedis, now_ms: int) -> None:
        """Take a new sample. If a shard cannot be reached, keep the old one."""
        self.is_wanted = False
        pipeline = client.pipeline(transaction=False)
        for keys in self._shards:
            # A report moves from evidence to outbox, so reading in that order cannot miss it.
            pipeline.xrange(keys.evidence, count=1)
            pipeline.xrange(keys.outbox, count=1)
        with suppress(*FAILURES):
            heads = pipeline.execute()
            ids = [head[0][0] for head in heads[::2] if head]
            ids += [head[0][1][b"arrived"] for head in heads[1::2] if head]
            oldest_ms = min([now_ms, *(id_order(entry)[0] for entry in ids)])
            self.latest = WatermarkSample(oldest_ms, time.monotonic())


def measure_watermark(
    client: AnyRedis, settings: RedisSettings, store: Store
) -> Generator[None, None, int]:
    """A shard's watermark before it has read any input, or 0 if another cannot be reached."""
    everywhere = GlobalWatermark(settings)
    everywhere.refresh(client, time_us(store.link.ask("TIME")()) // 1000)
    time_ms = everywhere.latest.time_ms
    if settings.shards == 1:
        return time_ms
    # A report that was forwarded here can stand behind others that arrived after it.
    end_ms = time_us(store.link.ask("TIME")()) // 1000
    start = START
    while page := store.link.ask("XRANGE", store.keys.evidence, start, end_ms, "COUNT", 1000)():
        time_ms = min(time_ms, *(id_order(entry)[0] for entry in Entries.from_stream(page).ids))
        start = id_after(page[-1][0])
        yield
    return time_ms


class ShardWatermark:
    """The time up to which one shard's timers may run. A lone shard needs no global watermark."""

    def __init__(self, global_watermark: GlobalWatermark | None) -> None:
        self._global = global_watermark
        self._pending = WatermarkSample(0, 0.0)
        """The sample that our reading must pass next. Under load it never passes the latest."""
        self._clock_offset_seconds = 0.0
        """Redis's clock minus `time.monotonic()`. It may be too high, but never too low."""
        self._read_ms = 0
        """Every entry that was added to this shard's stream before this time has been read."""
        self.time_ms = 0
        """Every report for this shard that arrived before this time, anywhere, has been read."""

    def advance(self, page: EvidencePage) -> None:
        """Call after each read of the stream, with the entries of it that were processed."""
        self._clock_offset_seconds = (page.before_ms + 1) / 1000 - page.asked_at
        if page.has_backlog and not page.ids:
            return
        last_ms = page.id_ms(-1) if page.ids else 0
        self._read_ms = min(last_ms, page.after_ms)
        if not page.has_backlog:
            self._read_ms = max(self._read_ms, min(page.before_ms, page.after_ms))
        if self._global is None:
            self.time_ms = self._read_ms
            return
        if self.time_ms > page.after_ms:  # Redis's clock was set back
            self.time_ms = 0
        if page.has_backlog and last_ms > page.after_ms:  # such ids hide how old the backlog is
            return
        # A sample applies only once we have read all that was forwarded to us before it was taken.
        for sample in (self._pending, self._global.latest):
            self._pending = sample
            taken_ms = (sample.taken_at + self._clock_offset_seconds) * 1000
            if self._read_ms <= taken_ms:
                break
            self.time_ms = max(self.time_ms, min(sample.time_ms, int(taken_ms)))

    def has_passed(self, due_ms: float) -> bool:
        """Whether a timer may run. If only the global watermark delays it, ask for a new sample."""
        if self._global and self.time_ms < due_ms <= self._read_ms:
            self._global.is_wanted = True
        return due_ms <= self.time_ms

    def wait_ms(self, due_ms: float) -> float:
        """How long to wait before calling `has_passed` again."""
        return _POLL_MS if due_ms <= self._read_ms else due_ms - self.redis_time_us() / 1000

    def redis_time_us(self) -> int:
        """An estimate of Redis's clock, which needs no round trip."""
        return int((time.monotonic() + self._clock_offset_seconds) * 1e6)

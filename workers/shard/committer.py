"""Commits the pipeline's outputs to a shard, and runs the shard's timers."""

import logging
import math
import time
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

from fusion.engine.core import Engine
from fusion.errors import InputError
from fusion.limits import TICK_MS
from workers.config import Config
from workers.pipeline.core import EntryBatch, Output
from workers.shard.arrivals import ArrivalLog
from workers.shard.cache import Fetch, StateCache
from workers.shard.counting import count, gauge_sources
from workers.shard.health import ShardHealth
from workers.shard.journal import JournalWriter, PendingRecord
from workers.shard.output_limit import OutputLimit
from workers.shard.poison import EntityGuard, EntityWork
from workers.shard.reading import EvidencePage
from workers.shard.retention import Retention
from workers.shard.tally import Tally
from workers.shard.watermark import GlobalWatermark, ShardWatermark
from workers.storage.link import Packed, Reply
from workers.storage.store import Store
from workers.storage.writes import Writes

_SOURCES_GAUGED_PER_SECOND = 500
"""Limits the time spent on the gauges: the more sources, the less often they are refreshed."""
_MIN_WAIT_MS = 10

log = logging.getLogger(__name__)


class PreparedCommit(NamedTuple):
    """A commit that is ready to be sent, and the output to count once it is written."""

    writes: Writes
    output: Output
    record: PendingRecord | None


class Committer:
    """Turns outputs into commits, and keeps in memory what those commits have written.

    That is the cached states, the next timer of each frame and the counts of entries. They are
    valid only while the shard's commit id is ours, so after any failure a new committer is made.
    """

    def __init__(
        self,
        store: Store,
        config: Config,
        engines: Mapping[str, Engine],
        tally: Tally,
        global_watermark: GlobalWatermark | None,
        output_limit: OutputLimit,
        arrival_log: ArrivalLog,
    ) -> None:
        self.retention = Retention(store, config, output_limit)
        self._arrival_log = arrival_log
        self._guard = EntityGuard(store)
        self._store = store
        self.engines = engines
        self._tally = tally
        cache_bytes = config.worker.cache_mb << 20
        state_keys = {frame: store.keys.states(frame) for frame in engines}
        self.cache = StateCache(store, state_keys, cache_bytes)
        page_keys = {frame: store.keys.receipts(frame) for frame in engines}
        self._pages = StateCache(store, page_keys, cache_bytes // 4)
        for frame, engine in engines.items():
            engine.read_pages = partial(self._read_pages, frame)
        self.health = ShardHealth(store, config.redis.shards, engines)
        self.has_forwarded = False
        """Whether a commit has added to the outbox since the loop last reset this."""
        self._in_flight: deque[tuple[Reply, Output]] = deque()
        self._counts = {
            name: int(store.meta.get(name, 0)) for name in ("consumed", "removed", "lost")
        }
        """Evidence entries: processed by workers, removed by anyone, and removed while unread."""
        self._next_timers_ms = {frame: store.next_timer_ms(frame) for frame in engines}
        self._watermark = ShardWatermark(global_watermark)
        self._woken_ms = int(store.meta.get("woken", 0))
        """The time that timers last ran to. Those up to it all run before any more input."""
        self._last_input_at = self._gauges_due_at = time.monotonic()
        self._stepped: set[str] = set()
        """The frames that may have changed since the last checkpoint. It skips the others."""
        self._ungauged: set[str] = set()
        self.load_source_stats()
        self._journal = None
        if config.history.keep != "off":
            troubles = self.health.troubles
            self._journal = JournalWriter(store, config, engines, troubles, output_limit)

    def begin(self, writes: Writes) -> None:
        """Send the first commit, and wait for it. It tells history which config is in force."""
        record = self._journal.begin() if self._journal else None
        self.commit(PreparedCommit(writes, Output(), record))
        self.wait_for_commits()

    def load_source_stats(self) -> None:
        """Replace each engine's source statistics with the stored ones."""
        for frame, engine in self.engines.items():
            engine.source_stats.restore(self._store.sources(frame))
            self._stepped.add(frame)

    def record_read(self, page: EvidencePage) -> None:
        """Set the lag from the oldest entry of a read."""
        if not page.ids:
            self._tally.stop_waiting()
        elif page.id_ms(0) > page.after_ms:  # the id does not say when it came
            self._tally.start_waiting()
        else:
            self._tally.start_waiting(page.asked_at + (page.id_ms(0) - page.before_ms) / 1000)

    def advance(self, page: EvidencePage) -> None:
        """Advance the watermark past the entries of a read that were processed, if any."""
        if page.ids:
            self._last_input_at = time.monotonic()
        self._watermark.advance(page)

    @property
    def timers_are_due(self) -> bool:
        due_ms = min(self._next_timers_ms.values())
        return due_ms <= self._woken_ms or self._watermark.has_passed(due_ms)

    @property
    def has_other_work(self) -> bool:
        """Whether timers or the outbox should be handled before more input."""
        return self.has_forwarded or self.timers_are_due

    def wait_ms(self, longest_ms: int) -> int:
        """How long a read may block: not past the next timer, nor much longer than we were idle."""
        idle_ms = 1000 * (time.monotonic() - self._last_input_at)
        timer_ms = self._watermark.wait_ms(min(self._next_timers_ms.values()))
        return math.ceil(min(longest_ms, idle_ms + _MIN_WAIT_MS, timer_ms))

    def fetch(self, batch: EntryBatch) -> list[Fetch]:
        """Ask Redis for the states that a batch needs and the cache lacks."""
        return self.cache.fetch({frame: part.events.slots for frame, part in batch.parts.items()})

    def _read_pages(self, frame: str, names: list[str]) -> list[bytes | None]:
        self._pages.update({})  # makes room
        cached = self._pages.receive(self._pages.fetch({frame: names}))[frame]
        return list(map(cached.get, names))

    def prepare(self, output: Output, page: EvidencePage | None = None) -> PreparedCommit:
        """Build an output's commit, and update what is in memory as if it were already written.

        `page` has the entries that the output consumes.
        """
        writes = self._store.writes()
        self.health.record(writes, output)
        if (batch := output.batch) and page and page.ids:
            self._consume(writes, output, batch, page)
        # A large record is compressed in another thread, so it is started early.
        record = self._journal.record(output, self._woken_ms) if self._journal else None
        for frame, due_ms in self.health.set_timers(writes).items():
            self._next_timers_ms[frame] = min(self._next_timers_ms[frame], due_ms)
        routes, results = output.results.framed()
        writes.publish(routes, Packed(len(routes), results))
        self.cache.update({frame: step.states for frame, step in output.steps.items()})
        if pages := {frame: step.pages for frame, step in output.steps.items() if step.pages}:
            self._pages.update(pages)
        self._stepped.update(output.steps)
        for frame, step in output.steps.items():
            writes.put_states(frame, step.states)
            if step.pages:
                writes.put(self._store.keys.receipts(frame), step.pages)
            if step.timers:
                writes.set_timers(frame, step.timers)
                self._next_timers_ms[frame] = min(self._next_timers_ms[frame], *step.timers)
            # The statistics that results depend on cannot wait for a checkpoint.
            engine = self.engines[frame]
            writes.put_sources(frame, engine.source_stats.changes(not engine.settings.learn))
        writes.reject(output.rejects)
        return PreparedCommit(writes, output, record)

    def _consume(
        self, writes: Writes, output: Output, batch: EntryBatch, page: EvidencePage
    ) -> None:
        writes.forward(list(batch.forwards.values()))
        writes.consume(page.ids[-1])
        self.has_forwarded |= bool(batch.forwards)
        self._counts["consumed"] += len(page.ids)
        self._counts["removed"] += len(page.ids)
        writes.meta |= self._counts
        is_late = self._woken_ms and batch.entries.arrivals_us.min() < 1000 * self._woken_ms
        self._arrival_log.record(writes, page, output, self._woken_ms if is_late else 0)
        if is_late:
            writes.meta["woken"] = self._woken_ms = 0

    def commit(self, prepared: PreparedCommit) -> None:
        """Send a commit without waiting for its reply. At most two stay in flight."""
        writes, output, record = prepared
        record_bytes = self._journal.write(writes, record) if self._journal and record else 0
        self.retention.add(writes, output, record_bytes)
        self._in_flight.append((self._store.commit(writes), output))
        self._store.link.flush()
        self.wait_for_commits(max_in_flight=2)

    def wait_for_commits(self, max_in_flight: int = 0) -> None:
        """Wait until few enough commits are in flight, and add the written ones to the tally."""
        while self._in_flight:
            reply, output = self._in_flight[0]
            if len(self._in_flight) <= max_in_flight and not reply.arrived:
                return
            self._in_flight.popleft()
            reply()
            count(self._tally, output, self._watermark.redis_time_us())

    def run_timers(self) -> Iterator[None]:
        """Run the earliest timers that are due, of one frame. Yields where it may be stopped."""
        frame = min(self._next_timers_ms, key=self._next_timers_ms.__getitem__)
        engine = self.engines[frame]
        now_ms = self._watermark.time_ms // TICK_MS * TICK_MS  # so all that is due is in due ticks
        now_ms = self._woken_ms = max(now_ms, self._woken_ms)
        members, entities = self._store.due_timers(frame, now_ms)
        cached = self.cache.receive(self.cache.fetch({frame: entities}))[frame]
        states = {entity: cached.get(entity, b"") for entity in entities}
        yield from self.step_entities(
            frame, states, lambda part, is_enough: engine.wake(part, part, now_ms * 1000, is_enough)
        )
        if self.health.has_timer(frame) and self._store.next_timer_ms(frame, len(members)) > now_ms:
            self.health.end_mutes(frame, now_ms)
        last = self.prepare(Output())
        last.writes.drop_timers(frame, members)  # last, so that a crash before it loses no timer
        last.writes.meta["woken"] = self._woken_ms
        self.commit(last)
        self._next_timers_ms[frame] = self._store.next_timer_ms(frame)
        self.wait_for_commits()

    def apply_mute(self, batch: EntryBatch, page: EvidencePage) -> Iterator[None]:
        """Run the timers of a mute's entities up to it, judge them again, and consume it.

        Yields where it may be stopped. It is then still unread, and is applied again.
        """
        mute = batch.mute
        assert mute and mute.frame
        page = self._as_first_read(batch, page)
        arrival_us = int(batch.entries.arrivals_us[0])
        engine, troubles = self.engines[mute.frame], self.health.troubles[mute.frame]
        output = Output(batch=batch)
        try:
            ends = troubles.ends_after(mute, arrival_us)
        except InputError as error:
            output.rejects = batch.rejects({0: error.bare()}, {})
        else:
            engine.set_mutes(ends)
            for states in self._store.scan_states(mute.frame, mute.entity):
                yield from self.step_entities(
                    mute.frame,
                    states,
                    lambda part, is_enough: engine.remute(part, arrival_us, is_enough),
                )
                yield
            troubles.apply(mute, arrival_us)
            engine.set_mutes(troubles.mute_ends)
        self.advance(page)
        self.commit(self.prepare(output, page))
        self.wait_for_commits()

    def _as_first_read(self, batch: EntryBatch, page: EvidencePage) -> EvidencePage:
        """Note that a mute is begun. If its id is ahead of the clock, each try arrives alike."""
        entry_id = page.ids[0]
        begun_id, _, clock_ms = self._store.meta.get("mute_begun", b"").partition(b" ")
        if begun_id != entry_id:
            self._store.set_meta({"mute_begun": b"%b %d" % (entry_id, page.after_ms)})
            return page
        batch.entries.clock_us = 1000 * int(clock_ms)
        batch.entries.arrivals_us[0] = 1000 * min(page.id_ms(0), int(clock_ms))
        return page._replace(after_ms=int(clock_ms))

    def step_entities(
        self, frame: str, states: Mapping[str, bytes], work: EntityWork
    ) -> Iterator[None]:
        """Step entities in bounded commits, and yield after each. One that crashes is set aside."""
        for output in self._guard.run(self.engines[frame], states, work):
            prepared = self.prepare(output)
            prepared.writes.meta["woken"] = self._woken_ms
            self.commit(prepared)
            yield

    def checkpoint(self) -> None:
        """Detect lost input, save the source statistics, and refresh the gauges.

        No commit may be in flight, or its entries would be counted wrongly.
        """
        writes = self._store.writes()
        unexplained = self._store.evidence_removed() - self._counts["removed"]
        self._store.check_ownership()  # what another worker has consumed is not lost
        if unexplained:
            self._counts["removed"] += unexplained
            self._counts["lost"] += max(0, unexplained)
            writes.meta |= self._counts
        frames = sorted(self._stepped)
        self._stepped.clear()
        self._ungauged.update(frames)
        for frame in frames:
            writes.put_sources(frame, self.engines[frame].source_stats.changes())
            self._tally.frames[frame]["entities"] = self._store.entity_count(frame)()
        if writes.commands() or writes.meta:
            self._store.commit(writes)()
        if unexplained:
            self._report_loss(unexplained)
        if self.health.reconcile(frames) or self.health.new_timers_ms():
            self.commit(self.prepare(Output()))
            self.wait_for_commits()
        self.health.gauge(self._tally)
        if self._journal:
            self._journal.gauge(self._tally)
        if time.monotonic() >= self._gauges_due_at:
            sources = sum(gauge_sources(self._tally, self.engines[one]) for one in self._ungauged)
            self._ungauged.clear()
            self._gauges_due_at = time.monotonic() + sources / _SOURCES_GAUGED_PER_SECOND

    def _report_loss(self, entries: int) -> None:
        fields = {"shard": self._store.keys.shard}
        if entries < 0:  # Redis's count of removed entries goes down only if the stream is new
            log.error("the evidence stream was deleted, with any unread input", extra=fields)
        else:
            log.error("something else removed unread input", extra=fields | {"entries": entries})
            self._tally.record["lost"] += entries

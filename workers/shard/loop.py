"""One shard's loop: read a batch, fetch its entities' states, compute, commit.

After any failure it drops all that it has in memory, and starts again from what Redis holds.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial

from fusion.report import Report
from workers.config import Config
from workers.keys import Keys
from workers.pipeline.budget import BatchSize, Budget
from workers.pipeline.core import EntryBatch, Pipeline
from workers.pipeline.entries import Entries
from workers.shard import migration
from workers.shard.arrivals import ArrivalLog
from workers.shard.cache import FrameStates
from workers.shard.committer import Committer, PreparedCommit
from workers.shard.counting import count
from workers.shard.forwarder import Forwarder
from workers.shard.output_limit import OutputLimit
from workers.shard.poison import PipelineCrash, catch_crash, entry_attempt, reject_entry
from workers.shard.reading import EvidencePage, EvidenceRead
from workers.shard.refusals import collect_refusals
from workers.shard.tally import Tallies, Tally
from workers.shard.watermark import GlobalWatermark, measure_watermark
from workers.storage.connection import AnyRedis
from workers.storage.paging import MAX_BYTES, split_by_bytes
from workers.storage.store import START, Store
from workers.wire import encode

CHECKPOINT_SECONDS = 1.0
WAIT_MS = 250
"""How long a read of an empty stream blocks."""
_REJECT_BYTES = 256
"""About what an entry adds to a commit besides its data, if it is rejected."""
_PAUSE_SECONDS = 0.1
_DECODER = ThreadPoolExecutor(1, "decode")

log = logging.getLogger(__name__)


def warm(config: Config) -> None:
    """Load or compile every kernel that a batch needs."""
    pipeline = Pipeline(config, None)
    reports = [Report(frame=frame, entity="e", source="s", mass={}) for frame in config.frames]
    entries = Entries.from_stream([[b"0-1", [b"data", encode(report)]] for report in reports])
    output = pipeline.apply(pipeline.read(entries), {name: {} for name in config.frames})
    output.results.framed()
    count(Tally(config), output, 0)


class Shard:
    """Processes one shard: its input, its timers and its outbox. One thread calls `run`.

    `config_id` is the id under which its config is stored, and `is_in_force` says if it still is.
    """

    def __init__(
        self,
        config: Config,
        shard: int,
        client: AnyRedis,
        tallies: Tallies,
        global_watermark: GlobalWatermark | None = None,
        config_id: bytes = b"",
        is_in_force: Callable[[], bool] = lambda: True,
    ) -> None:
        self._config = config
        self._shard = shard
        self._client = client
        self._tallies = tallies
        self._tally = tallies.of(config)[shard]
        self.config_id = config_id
        self._is_in_force = is_in_force
        self._global_watermark = global_watermark
        self._pipeline = Pipeline(config, shard)
        self._has_crashed = False
        self._batch_size = BatchSize(config.worker.batch_size)
        self._arrival_log = ArrivalLog(Keys(config.redis.namespace, shard))
        self.output_limit = OutputLimit(client, config.redis, shard)
        self._wait_factor = min(max(1, config.redis.shards // 8), 8)
        """With many shards each waits longer, so that an idle worker uses about the same CPU."""
        self.progress_at = 0.0
        """The `time.monotonic()` at which the loop last had a reply from Redis."""
        self.has_settled = False
        """Whether the stored state has come to follow the config."""
        self.caught_up = False
        """Whether the last read found no input."""

    def run(self, stop: threading.Event) -> None:
        """Process until `stop` is set.

        Raises one of `connection.FAILURES` or `Overtaken`, after which it can be run again, or
        `ConfigError`.
        """
        settings = self._config.redis
        while not stop.is_set():
            self.caught_up = False
            self._tally.start_waiting(time.monotonic())
            try:
                with (
                    Store(self._client, settings, self._shard) as store,
                    closing(Forwarder(self._client, settings, store)) as forwarder,
                ):
                    self._serve(store, forwarder, stop)
            except PipelineCrash:
                self._has_crashed = True
                log.exception("an entry crashed the engine", extra={"shard": self._shard})

    def _serve(self, store: Store, forwarder: Forwarder, stop: threading.Event) -> None:
        committer = self._open(store, stop)
        if not committer:
            return
        committer.checkpoint()
        last_process_died = store.mark_running()
        if last_process_died or self._has_crashed:
            self._find_poison(store, committer, stop)
            self._has_crashed = False
        checkpoint_at = 0.0
        while not stop.is_set():
            if time.monotonic() >= checkpoint_at:
                committer.checkpoint()
                if not self._finish(committer.retention.enforce(), stop):
                    break
                if self._shard == 0:
                    collect_refusals(store, self._config.frames, self._tally)
                forwarder.collect_retired_evidence()
                forwarder.deliver()
                forwarder.tell_verdicts(committer.health.verdicts())
                checkpoint_at = time.monotonic() + CHECKPOINT_SECONDS * self._wait_factor
            elif committer.has_forwarded and not forwarder.delivery_failure:
                forwarder.deliver()
            committer.has_forwarded = False
            if committer.timers_are_due:
                self._tally.start_waiting()
                self._finish(committer.run_timers(), stop)
            else:
                self._process_input(store, committer, stop, checkpoint_at)
            self.progress_at = time.monotonic()
        committer.wait_for_commits()
        committer.checkpoint()
        forwarder.tell_verdicts(committer.health.verdicts())
        store.mark_stopped()

    def _open(self, store: Store, stop: threading.Event) -> Committer | None:
        """Make the stored state follow the config. None if the store must be opened again."""
        # Asked after the store was opened, so that any later switch makes our commits fail.
        if not self._is_in_force():
            self.progress_at = time.monotonic()
            stop.wait(_PAUSE_SECONDS)
            return None
        migration.check_shard(store, self._config)
        if migration.must_switch(store, self._config):
            self._finish(self._switch(store), stop)
            return None
        committer = self._committer_for(store, self._config)
        if not self._finish(migration.settle(store, self._config, committer), stop):
            return None
        store.set_meta({"follows": self.config_id})
        self.has_settled = True
        migration.warn_of_dropped_frames(store, self._config)
        return committer

    def _switch(self, store: Store) -> Iterator[None]:
        time_ms = yield from measure_watermark(self._client, self._config.redis, store)
        committer_for = partial(self._committer_for, store)
        yield from migration.switch(store, self._config, time_ms, committer_for)

    def _committer_for(self, store: Store, config: Config) -> Committer:
        pipeline = self._pipeline if config is self._config else Pipeline(config, self._shard)
        tally = self._tallies.of(config)[self._shard]
        shared = self._global_watermark, self.output_limit, self._arrival_log
        return Committer(store, config, pipeline.engines, tally, *shared)

    def _finish(self, steps: Iterable[None], stop: threading.Event) -> bool:
        """Do long work a step at a time. False if it was stopped first."""
        for _ in steps:
            self.progress_at = time.monotonic()
            if stop.is_set():
                return False
        return True

    def _process_input(
        self, store: Store, committer: Committer, stop: threading.Event, until: float
    ) -> None:
        """Process batches until a time, or until a timer is due or the outbox has reports.

        Under load, Redis writes one batch while the next is computed. Redis answers a connection's
        commands in order, so a commit is sent only after the reads that the next batch needs.
        If reports have many readings, Redis has far less to do than we have. So we wait for the
        next batch first, and decode it in another thread while the kernels step this one.
        """
        last_id = START
        unsent = next_page = None
        decoding: Future[EntryBatch] | None = None
        read = EvidenceRead(store, last_id, self._batch_size.entries)
        while True:
            # 1. Receive this batch.
            page = next_page or read.page()
            committer.record_read(page)
            batch = None
            if page.ids:
                with catch_crash():
                    batch = decoding.result() if decoding else self._decode(page)
                page = page.head(len(batch.entries.ids))
                last_id = page.ids[-1]
            self.progress_at = time.monotonic()
            self.caught_up = batch is None
            # A mute reads states from Redis, so all before it goes there first.
            if batch and batch.mute:
                if unsent:
                    committer.commit(unsent)
                self._finish(committer.apply_mute(batch, page), stop)
                return
            go_on = self.progress_at < until and not (stop.is_set() or committer.has_other_work)
            # 2. Ask for this batch's states, and for the next batch.
            fetches = committer.fetch(batch) if batch else []
            next_page = decoding = None
            if page.has_backlog and go_on:
                read = EvidenceRead(store, last_id, self._batch_size.entries)
                store.link.flush()
                if batch and batch.has_many_readings:
                    next_page = read.page()
            # 3. Send the previous batch's commit.
            if unsent:
                committer.commit(unsent)
                unsent = None
            # 4. Compute this batch. If only its start fits the budget, the rest is read again.
            states = committer.cache.receive(fetches)
            if next_page and next_page.ids:
                decoding = _DECODER.submit(self._decode, next_page)
            if batch:
                unsent, done = self._compute(committer, page, batch, states)
                go_on = go_on and done is page
                page = done
            committer.advance(page)
            if page.has_backlog and go_on:
                continue
            # 5. No next batch is on its way, so commit at once. Then wait for input, or return.
            go_on = go_on and not committer.has_other_work
            if unsent:
                committer.commit(unsent)
                unsent = None
            if go_on:
                wait_ms = committer.wait_ms(WAIT_MS * self._wait_factor)
                read = EvidenceRead(store, last_id, self._batch_size.entries, wait_ms)
            committer.wait_for_commits()
            if not page.has_backlog:
                self._tally.stop_waiting()
            if not go_on:
                return

    def _decode(self, page: EvidencePage) -> EntryBatch:
        """As many of a page's entries as would fit in a commit if all were rejected."""
        entries = page.entries
        if sum(map(len, entries.data)) + _REJECT_BYTES * len(entries.data) > MAX_BYTES:
            sizes = (len(data) + _REJECT_BYTES for data in entries.data)
            entries = entries.head(len(next(split_by_bytes(entries.data, sizes))))
            self._batch_size.entries = len(entries.ids)
        return self._pipeline.read(entries)

    def _compute(
        self, committer: Committer, page: EvidencePage, batch: EntryBatch, states: FrameStates
    ) -> tuple[PreparedCommit, EvidencePage]:
        """A batch's commit, and the part of its page that the commit consumes."""
        budget = Budget()
        with catch_crash():
            output = self._pipeline.apply(batch, states, budget)
        done = page.head(output.consumed)
        self._batch_size.adapt(len(page.ids), output.consumed, budget)
        return committer.prepare(output, done), done

    def _find_poison(self, store: Store, committer: Committer, stop: threading.Event) -> None:
        """After a crash, process entries one at a time, and reject any that crashes the pipeline.

        Up to two batches were uncommitted at the crash, so the entry that caused it is among them.
        """
        left = 2 * self._config.worker.batch_size
        while left and not stop.is_set():
            if committer.timers_are_due:
                self._finish(committer.run_timers(), stop)
                continue
            page = EvidenceRead(store, START, 1).page()
            committer.record_read(page)
            if not page.ids:
                return
            try:
                with entry_attempt(store):
                    batch = self._decode(page)
                if batch.mute:
                    self._finish(committer.apply_mute(batch, page), stop)
                    continue
                states = committer.cache.receive(committer.fetch(batch))
                with entry_attempt(store):
                    output = self._pipeline.apply(batch, states, Budget())
            except PipelineCrash as crash:
                log.exception("rejected an entry as poison", extra={"shard": self._shard})
                output = reject_entry(page.entries, crash)
                committer.load_source_stats()  # the crash may have left them half updated
            page = page.head(output.consumed)
            left -= output.consumed
            committer.advance(page)
            committer.commit(committer.prepare(output, page))
            committer.wait_for_commits()
            self.progress_at = time.monotonic()

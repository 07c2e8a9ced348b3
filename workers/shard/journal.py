"""Adds each commit's record to the shard's journal, in that same commit.

Snapshots are far larger than reports, so few are taken:

- of each entity at its first report of an epoch, so that any recent stretch of history is complete;
- of one entity in every few hundred reports, so that a busy one is never far from its last;
- of an entity that is ahead of a report's arrival, since its timers or the clock then had a part.

A result can depend on other entities' reports: always under `learn`, and at times through the
health of a source that they share. An epoch is then run whole, so it is as short as is cheap.
"""

import random
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fusion.engine.core import Engine
from fusion.engine.state import read_head
from fusion.engine.step import Step
from fusion.engine.troubles import Troubles
from fusion.limits import TO_CHANGES
from workers.config import Config
from workers.pipeline.core import EntryBatch, Output
from workers.shard.output_limit import OutputLimit
from workers.shard.tally import Tally
from workers.storage.journal import (
    JOURNAL_FORMAT,
    CommitRecord,
    EpochRecord,
    FrameRecord,
    Shared,
    compress,
    pack_record,
    settings_id,
)
from workers.storage.replies import as_dict, id_order, time_us
from workers.storage.store import START, Store
from workers.storage.writes import Writes

LEARNING_EPOCH_REPORTS = 5000
_EPOCH_REPORTS = 20_000
_EPOCH_REPORTS_PER_ENTITY = 64
_REPORTS_PER_SAMPLE = 250
_BYTES_PER_REPORT = 16
"""What sampled snapshots, and tables of sources, may each add to a report before compression."""
_REPORTS_PER_SNAPSHOT = 16
_EPOCHS_PER_LIMIT = 8
_INLINE_BYTES = 32 << 10
_COMPRESSOR = ThreadPoolExecutor(1, "journal")
"""A large record is compressed there, without the GIL, while the next batch is read."""


@dataclass(slots=True)
class Epoch:
    """One frame's present epoch."""

    shared_bytes: int
    start_us: int | None = None
    """An entity whose time is earlier has had no snapshot in it. None until its first report."""
    reports: int = 0
    snapshots: int = 0
    journal_bytes: int = 0
    unsampled: int = 0


@dataclass(slots=True)
class PendingRecord:
    """A commit's record, which may still be being compressed."""

    journaled_before: int
    journaled_after: int
    data: Callable[[], bytes]


class JournalWriter:
    """Builds one shard's records. Like the committer, it is valid while the commit id is ours."""

    def __init__(
        self,
        store: Store,
        config: Config,
        engines: Mapping[str, Engine],
        troubles: Mapping[str, Troubles],
        limit: OutputLimit,
    ) -> None:
        self._store = store
        self._config = config
        self._engines = engines
        self._troubles = troubles
        self._limit = limit
        self._settings = {
            frame: settings.model_dump_json(exclude_unset=True)
            for frame, settings in config.frames.items()
        }
        self._ids = {frame: settings_id(text) for frame, text in self._settings.items()}
        self._digest = config.digest()
        self._epochs: dict[str, Epoch] = {}
        self._entities = dict.fromkeys(engines, 0)
        """By frame: at least as many as it has."""
        self._epoch_us = int(1e6 * config.history.span_seconds)
        self._number = int(store.meta.get("journal_number", 0))
        self._journaled = int(store.meta.get("journaled", 0))
        self._unjournaled = int(store.meta.get("consumed", 0)) - self._journaled
        self._recorded = 0
        """How many of the journaled entries a recorder has dealt with."""
        self._switched_us = 1000 * int(store.meta.get("switch_ms", 0))
        self._woken_us = 1000 * int(store.meta.get("woken", 0))
        self._now_us = time_us(store.link.ask("TIME")())
        cursor_us = 1000 * id_order(store.meta.get("cursor", START))[0]
        self._newest_us = min(max(cursor_us, self._woken_us, self._switched_us), self._now_us)
        """No entity has a later time."""

    def begin(self) -> PendingRecord:
        """The record that starts each frame's epoch. It says which config is in force."""
        times_us = self._newest_us, self._newest_us, self._now_us
        epochs = list(map(self._start_epoch, self._engines))
        return self._pending(CommitRecord(JOURNAL_FORMAT, 0, *times_us, [], [], [], epochs))

    def record(self, output: Output, woken_ms: int) -> PendingRecord | None:
        """An output's record, or None if history has no use for it. Call it for each, in order."""
        self._woken_us = 1000 * woken_ms
        changes = output.results.lines(TO_CHANGES)
        since_us = until_us = max(self._woken_us, self._newest_us)
        if batch := output.batch:
            if output.consumed:
                since_us, until_us = _bounds(batch.entries.arrivals_us)
            self._now_us = batch.entries.clock_us
            frames = [self._of_reports(name, step, batch) for name, step in output.steps.items()]
        else:
            # Timers, a mute and a switch of config each show that the clock has come so far.
            reached_us = (int(step.arrivals_us.max(initial=0)) for step in output.steps.values())
            self._now_us = max(self._now_us, self._woken_us, *reached_us)
            frames = [self._of_timers(name, step) for name, step in output.steps.items()]
        if changes:
            first_us, last_us = _bounds(output.results.rows["time_us"])
            since_us = min(since_us, first_us)
            until_us = max(until_us, last_us)
        self._newest_us = max(self._newest_us, until_us, self._woken_us)
        if not (batch or changes or output.health or any(frame.snapshots for frame in frames)):
            return None
        epochs = []
        for name, step in output.steps.items():
            has_verdict = any(event.entity is None for event in step.health)
            if has_verdict or self._has_ended(name):
                epochs.append(self._start_epoch(name, has_verdict))
        mute = batch.mute if batch and not output.rejects else None
        head = JOURNAL_FORMAT, output.consumed, since_us, until_us, self._now_us
        return self._pending(CommitRecord(*head, frames, changes, output.health, epochs, mute))

    def write(self, writes: Writes, record: PendingRecord) -> int:
        """Add a record to its commit, and return its size."""
        data = record.data()
        self._number += 1
        before = record.journaled_before
        counts = "number", self._number, "consumed", before + self._unjournaled, "journaled", before
        writes.add("XADD", self._store.keys.journal, ("*", *counts, "data", data))
        writes.meta |= {"journal_number": self._number, "journaled": record.journaled_after}
        for epoch in self._epochs.values():
            epoch.journal_bytes += len(data)
        return len(data)

    def gauge(self, tally: Tally) -> None:
        """Count the entries that no recorder has yet, and those that it will never have."""
        self._entities = {name: int(own["entities"][0]) for name, own in tally.frames.items()}
        ask, keys = self._store.link.ask, self._store.keys
        oldest = ask("XRANGE", keys.journal, "-", "+", "COUNT", 1)
        progress = ask("HMGET", keys.recorded, "journaled", "lost")
        self._recorded, lost = (int(count or 0) for count in progress())
        fields = as_dict(oldest()[0][1]) if oldest() else {}
        held_from = int(fields.get(b"journaled", self._journaled))
        tally.record["history_lost"] = lost + max(0, held_from - self._recorded)
        tally.record["history_pending"] = max(0, self._journaled - max(held_from, self._recorded))

    def _pending(self, record: CommitRecord) -> PendingRecord:
        packed = pack_record(record)
        counts = self._journaled, self._journaled + record.consumed
        self._journaled += record.consumed
        if len(packed) < _INLINE_BYTES:
            return PendingRecord(*counts, lambda: compress(packed))
        return PendingRecord(*counts, _COMPRESSOR.submit(compress, packed).result)

    def _of_reports(self, frame: str, step: Step, batch: EntryBatch) -> FrameRecord:
        part, entries = batch.parts[frame], batch.entries
        count = len(step.events)
        first_us = _bounds(part.entries.arrivals_us[: count + 1])[0]
        epoch = self._epochs[frame]
        if epoch.start_us is None:
            epoch.start_us = max(self._newest_us + 1, first_us)
        start_us = max(epoch.start_us, first_us - self._epoch_us)
        times_us = step.times_before_us()
        chosen = ((times_us < start_us) | (times_us > first_us)).nonzero()[0].tolist()
        snapshots = {step.entities[slot]: step.before[slot] for slot in chosen}
        held = sum(map(bool, snapshots.values()))
        epoch.snapshots += held
        self._entities[frame] += len(snapshots) - held
        first_row = epoch.reports if self._engines[frame].settings.learn else 0
        epoch.reports += count
        epoch.unsampled += count
        if count and step.before and epoch.unsampled >= _REPORTS_PER_SAMPLE:
            slot = step.events["slot"][random.randrange(count)]
            if len(step.before[slot]) <= _BYTES_PER_REPORT * epoch.unsampled:
                snapshots[step.entities[slot]] = step.before[slot]
                epoch.unsampled = 0
        data = entries.data
        if count < len(data):
            data = [data[index] for index in part.indexes[:count]]
        columns = part.entries.ids[:count], data, step.arrivals_us.tobytes()
        head = frame, self._ids[frame], first_us, snapshots
        outcomes, reading_outcomes = step.event_outcomes()
        return FrameRecord(*head, *columns, outcomes, first_row, reading_outcomes)

    def _of_timers(self, frame: str, step: Step) -> FrameRecord:
        """A timer that takes an entity into the epoch would hide that it has had no snapshot."""
        snapshots = {}
        if (start_us := self._epochs[frame].start_us) is not None:
            for slot in (step.times_before_us() < start_us).nonzero()[0].tolist():
                state = step.states.get(step.entities[slot])
                if state and read_head(state).time_us >= start_us:
                    snapshots[step.entities[slot]] = state
        return FrameRecord(frame, self._ids[frame], self._switched_us, snapshots)

    def _has_ended(self, frame: str) -> bool:
        epoch = self._epochs[frame]
        if epoch.start_us is None:
            return False
        if not self._newest_us - self._epoch_us < epoch.start_us <= self._now_us + 1:
            return True
        if _BYTES_PER_REPORT * epoch.reports < epoch.shared_bytes:
            return False
        if self._engines[frame].settings.learn:
            return epoch.reports >= LEARNING_EPOCH_REPORTS
        entities = self._entities[frame]
        if epoch.reports >= max(_EPOCH_REPORTS, _EPOCH_REPORTS_PER_ENTITY * entities):
            return True
        # With no recorder, the journal must hold a whole epoch.
        return (
            epoch.journal_bytes * _EPOCHS_PER_LIMIT >= self._limit.bytes
            and 2 * (self._journaled - self._recorded) >= epoch.reports
            and epoch.reports >= _REPORTS_PER_SNAPSHOT * epoch.snapshots
        )

    def _start_epoch(self, frame: str, follows_verdict: bool = False) -> EpochRecord:
        mutes = list(self._troubles[frame].mute_ends.items())
        shared = pack_record(Shared(self._engines[frame].source_stats.saved(), mutes))
        self._epochs[frame] = Epoch(len(shared) + len(self._settings[frame]))
        self._newest_us = min(self._newest_us, self._now_us)
        head = frame, self._settings[frame], self._digest, self._config.redis.shards
        return EpochRecord(*head, self._switched_us, self._woken_us, shared, follows_verdict)


def _bounds(times_us: NDArray[np.int64]) -> tuple[int, int]:
    """The least and the greatest. On a batch, `min` and `max` take several times as long."""
    return times_us.item(times_us.argmin()), times_us.item(times_us.argmax())

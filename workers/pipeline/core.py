"""Turns stream entries into what must be written: decode, route, step, merge. It does no I/O."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
import numpy as np

from fusion.engine.core import Engine, IsEnough
from fusion.engine.events import Events
from fusion.engine.results import NO_RESULTS, ResultBuffer
from fusion.engine.step import Step
from fusion.errors import InputError, ReadingError, show
from fusion.mute import Mute
from fusion.report import Report
from workers.config import Config
from workers.keys import shard_of
from workers.pipeline.budget import Budget
from workers.pipeline.entries import Entries
from workers.wire import Reject, UsualReports, decode, decode_mute, frame_of, only_readings

_MAX_READING_REJECTS = 4096
"""In one commit. Each is longer than its reading, so the input's size does not bound them."""


@dataclass(slots=True)
class FrameBatch:
    """The reports of a batch that belong to one frame."""

    indexes: Sequence[int]
    """Each report's index in the whole batch."""
    entries: Entries
    events: Events


@dataclass(slots=True)
class EntryBatch:
    """Entries that are decoded and grouped by frame, so that their states can be fetched."""

    entries: Entries
    parts: dict[str, FrameBatch]
    errors: dict[int, InputError]
    """By index: why an entry was rejected before it reached a frame."""
    forwards: dict[int, tuple[int, bytes, bytes]]
    """By index: the shard, the id and the data of each report that belongs to another shard."""
    mute: Mute | None = None
    """With its frame, if that is the one entry. The caller applies it, and not `Pipeline.apply`."""

    @property
    def has_many_readings(self) -> bool:
        """Whether its reports have about four each, or more. Each takes 8 bytes of its list."""
        lists = (part.events.source_lists for part in self.parts.values())
        return sum(sum(map(len, own)) for own in lists) >= 32 * len(self.entries.ids)

    def head(self, count: int) -> "EntryBatch":
        """Its first entries. The parts stay whole."""
        errors = {index: error for index, error in self.errors.items() if index < count}
        forwards = {index: one for index, one in self.forwards.items() if index < count}
        return EntryBatch(self.entries.head(count), self.parts, errors, forwards)

    def count_within(self, max_rejects: int) -> int:
        """How many entries it takes for their bad readings to give more rejects than that."""
        counts = sorted(
            (part.indexes[index], len(errors))
            for part in self.parts.values()
            for index, errors in part.events.reading_errors.items()
        )
        for index, count in counts:
            max_rejects -= count
            if max_rejects < 0:
                return index + 1
        return len(self.entries.ids)

    def rejects(
        self, errors: dict[int, InputError], reading_errors: dict[int, list[ReadingError]]
    ) -> list[Reject]:
        """The rejected stream's entries for errors by index, in the order of the input."""
        ids, data = self.entries.ids, self.entries.data
        rejects = []
        for index in sorted([*errors, *reading_errors]):
            if error := errors.get(index):
                rejects.append(Reject(error.reason, error.args[0], ids[index], data[index]))
                continue
            own = reading_errors[index]
            parts = only_readings(data[index], [one.sources for one in own])
            for one, part in zip(own, parts, strict=True):
                rejects.append(Reject(one.reason, str(one), ids[index], part))
        return rejects


@dataclass(slots=True)
class Output:
    """All that one commit writes."""

    steps: dict[str, Step] = field(default_factory=dict)
    results: ResultBuffer = NO_RESULTS
    rejects: list[Reject] = field(default_factory=list)
    batch: EntryBatch | None = None
    """The input that it consumes. None if it comes from timers."""
    health: list[bytes] = field(default_factory=list)
    """The events that it publishes. They are known once its commit is prepared."""

    @property
    def consumed(self) -> int:
        return len(self.batch.entries.ids) if self.batch else 0


class Pipeline:
    """One shard's engines, one for each frame. If `shard` is None, nothing is forwarded."""

    def __init__(self, config: Config, shard: int | None) -> None:
        self.engines = {name: Engine(name, settings) for name, settings in config.frames.items()}
        self._shard = shard
        self._shards = 1 if shard is None else config.redis.shards

    def read(self, entries: Entries) -> EntryBatch:
        """Decode entries, and sort each to its frame, to another shard or to the errors.

        A mute is a batch of its own, so the batch may have only the first entries.
        """
        if 0 in entries.mutes:
            return self._read_mute(entries.head(1))
        if entries.mutes:
            entries = entries.head(min(entries.mutes))
        batch = EntryBatch(entries, {}, dict(entries.errors), {})
        if self._shards == len(self.engines) == 1:  # then usually there is nothing to sort
            ((name, engine),) = self.engines.items()
            with suppress(ValueError):
                events = engine.read(UsualReports(entries.data, name))
                batch.parts[name] = FrameBatch(range(len(entries.ids)), entries, events)
                return batch
        by_frame: dict[str | None, dict[int, Report]] = {name: {} for name in self.engines}
        if len(by_frame) == 1:  # then a report need not name its frame
            by_frame[None] = next(iter(by_frame.values()))
        shards = self._shards
        for index, data in enumerate(entries.data):
            try:
                report = decode(data)
                reports = by_frame.get(report.frame)
                if reports is None:
                    reports = by_frame[frame_of(report.frame, self.engines)]
                if shards == 1 or (owner := shard_of(str(report.entity), shards)) == self._shard:
                    reports[index] = report
                else:
                    batch.forwards[index] = owner, entries.ids[index], data
            except InputError as error:
                batch.errors.setdefault(index, error.bare())
        for name, engine in self.engines.items():
            if reports := by_frame[name]:
                indexes = list(reports)
                events = engine.read(list(reports.values()))
                batch.parts[name] = FrameBatch(indexes, entries.select(indexes), events)
        return batch

    def _read_mute(self, entries: Entries) -> EntryBatch:
        try:
            mute = decode_mute(entries.data[0])
            frame = frame_of(mute.frame, self.engines)
            if mute.entity and (owner := shard_of(mute.entity, self._shards)) != (self._shard or 0):
                raise InputError(
                    f"entity: {show(mute.entity)} is on shard {owner}; send its mute there",
                    "bad_entity",
                )
        except InputError as error:
            return EntryBatch(entries, {}, {0: error.bare()}, {})
        return EntryBatch(entries, {}, {}, {}, msgspec.structs.replace(mute, frame=frame))

    def apply(
        self,
        batch: EntryBatch,
        states: Mapping[str, Mapping[str, bytes]],
        budget: Budget | None = None,
    ) -> Output:
        """Step each frame from its entities' states. Results and rejects keep the input's order.

        If the budget runs out, the output is that of the first entries alone.
        """
        steps, count = self._step_frames(batch, states, budget)
        if count < len(batch.entries.ids):
            batch = batch.head(count)
        output = Output(steps, batch=batch)
        errors = dict(batch.errors)
        reading_errors: dict[int, list[ReadingError]] = {}
        for name, step in steps.items():
            indexes = batch.parts[name].indexes
            errors |= {indexes[index]: error for index, error in step.errors.items()}
            reading_errors |= {indexes[index]: own for index, own in step.reading_errors.items()}
        output.results = ResultBuffer.join([step.results for step in output.steps.values()])
        if len(output.steps) > 1:
            input_indexes = [
                np.array(batch.parts[name].indexes)[step.results.rows["event"]]
                for name, step in output.steps.items()
            ]
            output.results = output.results.sorted(np.concatenate(input_indexes))
        output.rejects = batch.rejects(errors, reading_errors)
        return output

    def _step_frames(
        self, batch: EntryBatch, states: Mapping[str, Mapping[str, bytes]], budget: Budget | None
    ) -> tuple[dict[str, Step], int]:
        """Each frame's step, and how many of the batch's entries they cover together."""

        def step(name: str, is_enough: IsEnough | None) -> Step:
            part = batch.parts[name]
            arrivals_us = part.entries.arrivals_us[: bisect_left(part.indexes, end)]
            causes, clock_us = part.entries.causes(), batch.entries.clock_us
            return self.engines[name].step(
                part.events, states[name], arrivals_us, causes, is_enough, clock_us
            )

        end = batch.count_within(_MAX_READING_REJECTS) if budget else len(batch.entries.ids)
        steps: dict[str, Step] = {}
        undo = {}
        # 1. Step the frames in the order of their first entries, until the budget is spent.
        names = sorted(batch.parts, key=lambda name: batch.parts[name].indexes[0])
        for name in names:
            indexes = batch.parts[name].indexes
            if indexes[0] >= end or (steps and budget and budget.is_spent()):
                end = min(end, indexes[0])
                break
            if budget and name != names[-1]:
                undo[name] = self.engines[name].source_stats.save()
            steps[name] = done = step(name, budget.is_spent if budget else None)
            if len(done.events) < bisect_left(indexes, end):
                end = indexes[len(done.events)]
            if budget:
                budget.used_bytes += len(done.results.text)
            if budget and name in undo:
                budget.used_bytes += sum(map(len, done.states.values()))
        # 2. A frame that has gone past the entry at which a later one stopped is stepped again.
        for name, undo_stats in undo.items():
            if len(steps[name].events) > bisect_left(batch.parts[name].indexes, end):
                undo_stats()
                steps[name] = step(name, None)
        return steps, end

"""The per-entity step for one frame. The library, `replay`, `get` and the worker all run this."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from itertools import compress, repeat
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fusion.engine.configuration import configure_step
from fusion.engine.events import Events
from fusion.engine.format1 import upgrade_all
from fusion.engine.health import health_events, take_notices
from fusion.engine.intake import Intake
from fusion.engine.muting import load_mutes
from fusion.engine.receipt_pages import ReadPages, ReceiptPages
from fusion.engine.rejections import rejection, unreadable
from fusion.engine.rendering import configure_writer
from fusion.engine.results import ResultBuffer
from fusion.engine.source_stats import SourceStats
from fusion.engine.step import Step
from fusion.errors import add_reading_error
from fusion.kernels.runtime.memory import LINE_PADDING
from fusion.kernels.runtime.record import Address, pages
from fusion.kernels.step.context import StepContext
from fusion.kernels.step.heap import EntitySlot
from fusion.kernels.step.loop import run
from fusion.kernels.step.packing import MAX_STATE_BYTES
from fusion.kernels.step.readings import Event, ReadingRow
from fusion.kernels.step.render import ResultRow
from fusion.limits import (
    DAMAGED,
    NEVER,
    NONE,
    QUERY,
    REJECTED,
    REJUDGE,
    REMUTE,
    TICK_MS,
    TO_RESULTS,
    WAKE,
)
from fusion.mute import MuteEnds
from fusion.report import Report
from fusion.result import Result
from fusion.settings import FrameSettings

_HEAP_MARGIN = 3 * MAX_STATE_BYTES // 2
_HEAP_BYTES = 8 << 20
_TEXT_BYTES = 4 << 20
_encode_lines = msgspec.json.Encoder().encode_lines

IsEnough = Callable[[int], bool]
"""Whether a long step should end early, given the bytes of its results and changed states."""


class Engine:
    """Takes states and events, and gives new states and results. Not for two threads at once.

    It has no clock, and keeps nothing between steps but its `source_stats` and its mutes.
    """

    def __init__(self, name: str, settings: FrameSettings) -> None:
        self.name = name
        self.settings = settings
        self.intake = Intake(settings)
        self.context = context = StepContext()
        self.source_stats = SourceStats(name, settings, context.sources)
        self._models = configure_step(context, settings)
        longest_result = configure_writer(context.writer, context.judge.findings, name, settings)
        self._text = pages(_TEXT_BYTES + longest_result)
        context.writer.text = _address_of(self._text)
        context.writer.text_limit = context.writer.text + _TEXT_BYTES
        self._row_bytes = context.writer.rows[:].view(np.uint8).data
        self._make_heap(b"")
        self._pages = ReceiptPages(settings)
        self.read_pages: ReadPages = lambda names: [None] * len(names)
        """Whoever stores the steps' pages sets this. Only a step of reports calls it."""

    def step(
        self,
        events: Events,
        states: Mapping[str, bytes],
        arrivals_us: NDArray[np.int64],
        causes: bytes,
        is_enough: IsEnough | None = None,
        clock_us: int = NEVER,
    ) -> Step:
        """Apply events, in order, to the states of their entities: as many as there are arrivals.

        `causes` has a line of JSON for each event. Timers run up to an event's arrival first.
        `clock_us` is the time now, by the clock that gave the arrivals.
        """
        entities = list(events.slots)
        before = list(map(states.get, entities, repeat(b"")))
        before = upgrade_all(before, len(self.settings.frame))
        self._load(b"".join(before))
        table = np.frombuffer(b"".join(events.packed), Event.dtype)[: len(arrivals_us)]
        slots = _zeros(len(before), EntitySlot.dtype)
        source_lists = np.frombuffer(b"".join(events.source_lists), np.int32)
        readings = np.empty(len(table) + len(source_lists) // 2, ReadingRow.dtype)
        outcomes = _zeros(len(readings), np.dtype(np.uint8))
        keys, numbers = events.evidence
        arguments = (
            slots,
            struct.pack(f"{len(before)}q", *map(len, before)),
            np.frombuffer(keys, np.uint64),
            np.frombuffer(numbers),
            source_lists,
            _encode_lines([*entities, *events.names]) + LINE_PADDING,
            causes + LINE_PADDING,
            arrivals_us,
            readings,
            outcomes,
        )
        parts: list[ResultBuffer] = []
        notices = []
        loaded = []  # kept alive for the kernels
        cursor = self.context.cursor
        cursor.clock_us = clock_us
        resume = False
        while True:
            done, row_count, text_size, is_full, has_new_source = run(
                self.context.box, table, *arguments, resume
            )
            resume = True
            if self.context.notices.count:
                notices.append(take_notices(self.context.notices))
            if done or is_full:
                parts.append(self._take_results(row_count, text_size))
                text_size = 0
            if done:
                break
            self._grow_heap_if_full()
            if cursor.needs_pages:
                index = self.context.heap.open_slot
                slot = EntitySlot(slots[index : index + 1])
                loaded.append(self._load_pages(entities[index], before[index], slot))
            elif is_enough and is_enough(text_size + _output_bytes(parts, slots)):
                table = table[: cursor.event + cursor.has_run_timers]  # a report is never split
        results = ResultBuffer.join(parts) if len(parts) > 1 else parts[0]
        changed, timers = self._changes(entities, slots)
        pages: dict[str, bytes] = {}
        for index in slots["has_pages"].nonzero()[0].tolist():
            if (entity := entities[index]) in changed:
                changed[entity], own = self._pages.update(entity, before[index], changed[entity])
                pages |= own
        end = len(table)
        errors = {index: error for index, error in events.errors.items() if index < end}
        partial = {index: own for index, own in events.reading_errors.items() if index < end}
        count = cursor.done_readings
        columns = table, arrivals_us[:end], readings[:count], outcomes[:count]
        rewound = bool(cursor.has_rewound)
        step = Step(
            changed, pages, timers, results, *columns, errors, partial, rewound, entities, before
        )
        if has_new_source:
            self.source_stats.record_names(step.readings["source_slot"], events.sources())
        if notices:
            step.health, step.health_positions = health_events(
                self.name, self.settings, notices, entities, self.source_stats.name_of
            )
        if cursor.has_rejected and events.reports:
            self._explain_rejections(step, events, states)
        return step

    def wake(
        self,
        entities: Iterable[str],
        states: Mapping[str, bytes],
        now_us: int,
        is_enough: IsEnough | None = None,
    ) -> Step:
        """Run the entities' timers up to a time, and set their next."""
        return self._step_at(Events.about(WAKE, entities), states, now_us, is_enough)

    def rejudge(
        self, states: Mapping[str, bytes], now_us: int, is_enough: IsEnough | None = None
    ) -> Step:
        """Judge states that other settings left, as of a time. Doing it again changes nothing."""
        return self._step_at(Events.about(REJUDGE, states), states, now_us, is_enough)

    def set_mutes(self, ends: MuteEnds) -> None:
        """Mute new reports by these. Stored ones follow at `remute` or `rejudge`."""
        load_mutes(self.context.mutes, ends)

    def remute(
        self, states: Mapping[str, bytes], now_us: int, is_enough: IsEnough | None = None
    ) -> Step:
        """Make states follow the mutes, as of a time. Doing it again changes nothing."""
        return self._step_at(Events.about(REMUTE, states), states, now_us, is_enough)

    def result(self, entity: str, state: bytes, now_us: int, without: str | None = None) -> Result:
        """An entity's result as of a time, or what it would be `without` a source."""
        step = self._step_at(Events.about(QUERY, [entity], without), {entity: state}, now_us)
        if step.outcomes[0] == DAMAGED:
            raise unreadable(entity, state)
        return msgspec.json.decode(step.results.lines(TO_RESULTS)[-1], type=Result)

    def read(self, reports: Sequence[Report]) -> Events:
        """Check reports, and lay them out for `step`."""
        return self.intake.read(reports)

    def _step_at(
        self,
        events: Events,
        states: Mapping[str, bytes],
        now_us: int,
        is_enough: IsEnough | None = None,
    ) -> Step:
        count = len(events.packed)
        return self.step(events, states, np.full(count, now_us), b"null\n" * count, is_enough)

    def _take_results(self, row_count: int, text_size: int) -> ResultBuffer:
        rows = self._row_bytes[: row_count * ResultRow.dtype.itemsize].tobytes()
        return ResultBuffer(self._text[:text_size], np.frombuffer(rows, ResultRow.dtype))

    def _load(self, states: bytes) -> None:
        """Put the states at the start of the heap. A heap that a large batch grew is given back."""
        has_grown = len(self._heap) > _HEAP_BYTES + _HEAP_MARGIN
        if has_grown or len(states) > _HEAP_BYTES:
            self._make_heap(states)
        else:
            self._heap[: len(states)] = states

    def _make_heap(self, used: bytes) -> None:
        limit = max(2 * len(used), _HEAP_BYTES)
        self._heap = pages(limit + _HEAP_MARGIN)
        self._heap[: len(used)] = used
        self.context.heap.start = _address_of(self._heap)
        self.context.heap.limit = limit

    def _grow_heap_if_full(self) -> None:
        heap = self.context.heap
        if heap.used >= heap.limit:
            self._make_heap(self._heap[: heap.used])

    def _load_pages(self, entity: str, state: bytes, slot: EntitySlot) -> object:
        """Point a slot to its entity's pages of receipts, and return what holds them."""
        slot.pages = NONE
        if loaded := self._pages.load(entity, state, self.read_pages):
            first, receipts = loaded
            slot.pages = _address_of(receipts) - 16 * first
        return loaded

    def _changes(
        self, entities: list[str], slots: NDArray[Any]
    ) -> tuple[dict[str, bytes], dict[int, list[str]]]:
        """The new states, and the timers to set."""
        heap = self._heap
        starts = slots["at"]
        spans = zip(entities, starts.tolist(), (starts + slots["size"]).tolist(), strict=True)
        states = {
            name: heap[at:end] for name, at, end in compress(spans, slots["changed"].tolist())
        }
        timers = defaultdict(list)
        ticks = slots["tick"].tolist()
        for entity, tick in compress(zip(entities, ticks, strict=True), ticks):
            if states[entity]:
                timers[tick * TICK_MS].append(entity)
        return states, timers

    def _explain_rejections(self, step: Step, events: Events, states: Mapping[str, bytes]) -> None:
        step.reading_errors = deepcopy(step.reading_errors)  # the events may be stepped again
        sources = events.sources()
        for row in np.flatnonzero(step.outcomes > REJECTED).tolist():
            index, outcome = int(step.readings["event"][row]), int(step.outcomes[row])
            report, arrival_us = events.reports[index], int(step.arrivals_us[index])
            if outcome == DAMAGED:
                error = unreadable(report.entity, states.get(str(report.entity), b""))
            else:
                error = rejection(self.settings, report, sources[row], outcome, arrival_us)
            if report.source is None:
                errors = step.reading_errors.setdefault(index, [])
                add_reading_error(errors, str(sources[row]), error)
            else:
                step.errors[index] = error


def _output_bytes(parts: Sequence[ResultBuffer], slots: NDArray[Any]) -> int:
    """The largest state is left out, since a shorter step would have to store it all the same."""
    states = slots["size"] * slots["changed"]
    return sum(len(part.text) for part in parts) + int(states.sum() - states.max(initial=0))


def _zeros(count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """`np.zeros` gives up the GIL. A thread that decodes would then run before the kernels do."""
    return np.frombuffer(bytearray(count * dtype.itemsize), dtype)


def _address_of(buffer: Any) -> Address:
    return int(np.frombuffer(buffer, np.uint8).ctypes.data)

"""Feeds rows of history to the engine, under the settings that were in force."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from fusion.engine.adapter import Adapter
from fusion.engine.core import Engine
from fusion.engine.memory_store import MemoryStore
from fusion.engine.receipt_pages import blank_pages
from fusion.engine.state import layout_tag, read_head
from fusion.engine.step import Step
from fusion.errors import InputError
from fusion.limits import NEVER, TO_CHANGES, TO_RESULTS
from fusion.mute import Mute
from fusion.result import HealthEvent, Result
from fusion.settings import FrameSettings
from workers.config import parse_stored_frames
from workers.history.answers import Order, order_of
from workers.history.past import Past
from workers.pipeline.entries import Entries
from workers.storage.journal import Shared, settings_id
from workers.wire import decode, decode_result

_ENGINES_KEPT = 8


class SnapshotRow(NamedTuple):
    """An entity's state before a batch's reports."""

    batch: int
    row: int
    time_us: int
    entity: str
    config: int
    clock_us: int
    state: bytes


class ReportRow(NamedTuple):
    """A report that a worker consumed."""

    batch: int
    row: int
    time_us: int
    entity: str
    shard: int
    cause: str
    report: str
    """Without its duplicate readings; empty if it has no others."""
    outcome: str


class MuteRow(NamedTuple):
    """A mute that a worker consumed."""

    batch: int
    row: int
    time_us: int
    shard: int
    mute: str


class Configs:
    """The settings that have been in force, and their engines. Not for two threads at once."""

    def __init__(self) -> None:
        self._texts: dict[int, str] = {}
        self._past: Past | None = None
        self.in_force: dict[str, int] = {}
        self.engine = lru_cache(_ENGINES_KEPT)(self._make_engine)

    def use(self, past: Past, frames: Mapping[str, FrameSettings]) -> None:
        """Call it before each question, with the frames that are in force now."""
        self._past = past
        for frame, settings in frames.items():
            stored = settings.model_dump_json(exclude_unset=True)
            self.in_force[frame] = settings_id(stored)
            self._texts[settings_id(stored)] = stored

    def text(self, config: int) -> str | None:
        """A frame's settings as JSON, or None if they are no longer kept."""
        assert self._past
        if config not in self._texts:
            for _, stored in self._past.newest("epochs", "settings", f"config = {config}", NEVER):
                self._texts[config] = stored
        return self._texts.get(config)

    def settings(self, config: int) -> FrameSettings:
        return parse_stored_frames(f'{{"frames": {{"f": {self.text(config)}}}}}'.encode())["f"]

    def _make_engine(self, frame: str, config: int) -> Engine:
        return Engine(frame, self.settings(config).model_copy(update={"results": "every"}))


class RowPlayer:
    """Holds the states of a frame's entities, and collects the results of one."""

    def __init__(self, configs: Configs, frame: str, entity: str) -> None:
        self._configs = configs
        self._frame = frame
        self._entity = entity
        self._name = b'"entity":' + msgspec.json.encode(entity)
        self._memory: MemoryStore | None = None
        self._waiting: list[ReportRow] = []
        self._clock_us = NEVER
        self._has_snapshot = False
        self.config = configs.in_force[frame]
        self.results: dict[Order, Result] = {}
        """In the order in which they came."""
        self.changes: set[Order] = set()
        """Those of the results that changed the decision or the status."""
        self.notes: list[str] = []
        self.health: list[HealthEvent] = []
        """The events of this epoch, of any entity."""

    @property
    def engine(self) -> Engine:
        return self._configs.engine(self._frame, self.config)

    @property
    def state(self) -> bytes:
        return self._memory.states.get(self._entity, b"") if self._memory else b""

    def enter(
        self, config: int | None, shared: Shared, woken_us: int, switched_us: int | None
    ) -> None:
        """Start an epoch. If it has other settings, the entity follows them, as in a reload."""
        if config is None or not self._configs.text(config):
            self.notes.append("the config of that time is no longer kept, so today's is used")
            config = self._configs.in_force[self._frame]
        is_switch = bool(self.state) and config != self.config
        if is_switch:
            self.wake(woken_us)
        state, old = self.state, self.engine.settings if is_switch else None
        self.config = config
        self.health = []
        self._memory = memory = MemoryStore(self.engine)
        # Duplicates are left out, so no report needs the receipts that a snapshot lacks.
        memory.engine.read_pages = blank_pages
        memory.engine.source_stats.restore(shared.sources)
        memory.engine.set_mutes(dict(shared.mutes))
        memory.troubles.set_mutes(dict(shared.mutes), 0)
        memory.states[self._entity] = adapter(old, self.engine.settings)(state) if old else state
        if is_switch and switched_us is not None:
            self._keep(memory.engine.rejudge(memory.states, switched_us))

    def play(self, rows: Iterable[SnapshotRow | ReportRow | MuteRow]) -> None:
        """Take rows of one epoch, in order."""
        assert self._memory
        touched: set[str] = set()
        rewound_batch = None
        for row in rows:
            if rewound_batch not in (None, row.batch):
                self._flush()
                self._clock_us = NEVER
                rewound_batch = None
            if isinstance(row, ReportRow):
                self._add_report(row)
                touched.add(row.entity)
            elif isinstance(row, MuteRow):
                self._flush()
                self._keep(self._memory.mute(msgspec.json.decode(row.mute, type=Mute), row.time_us))
            else:
                if row.entity in touched or row.time_us > row.clock_us:
                    self._flush()
                    touched.clear()
                if row.time_us > row.clock_us:
                    self._clock_us = row.clock_us
                    rewound_batch = row.batch
                self._restore(row)
        self._flush()
        self._clock_us = NEVER

    def wake(self, time_us: int) -> None:
        if self._memory and self.state:
            self._keep(self._memory.engine.wake([self._entity], self._memory.states, time_us))

    def _add_report(self, row: ReportRow) -> None:
        if row.entity == self._entity and not self._has_snapshot and row.outcome != "rejected":
            self._has_snapshot = True
            self.notes.append("what the entity held before its first kept report is not known")
        if row.report:
            self._waiting.append(row)

    def _restore(self, row: SnapshotRow) -> None:
        assert self._memory
        if row.entity == self._entity:
            self.wake(row.time_us)
            self._has_snapshot = True
        self._memory.states[row.entity] = row.state

    def _flush(self) -> None:
        if not self._waiting:
            return
        assert self._memory
        rows = self._waiting
        self._waiting = []
        arrivals_us = np.array([row.time_us for row in rows])
        causes = Entries([row.cause.encode() for row in rows], [], arrivals_us).causes()
        engine = self._memory.engine
        events = engine.read([decode(row.report.encode()) for row in rows])
        self._keep(
            engine.step(events, self._memory.states, arrivals_us, causes, None, self._clock_us)
        )

    def _keep(self, step: Step) -> None:
        assert self._memory
        self._memory.states.update(step.states)
        self.health += step.health
        self.results |= self._own(step, TO_RESULTS)
        self.changes.update(self._own(step, TO_CHANGES))

    def _own(self, step: Step, route: int) -> dict[Order, Result]:
        found = (decode_result(line) for line in step.results.lines(route) if self._name in line)
        return {order_of(result): result for result in found if result.entity == self._entity}


def adapter(old: FrameSettings, new: FrameSettings) -> Callable[[bytes], bytes]:
    """Gives a state in the layout of other settings; empty if it names a hypothesis they lack."""
    layout, moving = layout_tag(new), Adapter(new, old.frame.hypotheses)

    def adapt(state: bytes) -> bytes:
        with suppress(InputError):
            return state if read_head(state).layout == layout else moving.adapt(state)
        return b""

    return adapt

"""Runs a frame's recorded reports under other settings, and notes each change that they give."""

from collections.abc import Iterator, Mapping
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from fusion.engine.core import Engine
from fusion.engine.memory_store import MemoryStore
from fusion.engine.receipt_pages import blank_pages
from fusion.engine.state import read_head
from fusion.engine.step import Step
from fusion.limits import NEVER, STATUSES, TO_CHANGES
from fusion.mute import Mute
from fusion.report import Report
from fusion.settings import FrameSettings
from workers.history.past import Past
from workers.history.player import Configs, adapter
from workers.history.tables import ALL_BATCHES, WITHOUT_DUPLICATES, Batches, read_change, rows_about
from workers.keys import shard_of
from workers.sql import text
from workers.storage.journal import Shared, settings_id, time_at

_WINDOW_REPORTS = 100_000
_STEP_SIZE = 1000
_read_report = msgspec.json.Decoder(Report).decode


class Counterfactual:
    """Fills two tables: `run_starts` with where each entity's run starts, and `other_decisions`.

    The run starts early enough that all older evidence has expired by `since_us`, and from the
    states that the entities really had, as a reload at that time would.
    """

    def __init__(self, past: Past, configs: Configs, frame: str, settings: FrameSettings) -> None:
        self._past = past
        self._configs = configs
        self._frame = frame
        self._of_frame = rows_about(frame)
        self._settings = settings
        self._config = settings_id(settings.model_dump_json(exclude_unset=True))
        self._engine = Engine(frame, settings.model_copy(update={"results": "off"}))
        self._memories: dict[int, MemoryStore] = {}
        self._sources: dict[int, Mapping[int, bytes]] = {}
        self._shard: int | None = None
        self._decisions: list[tuple[str, int, str, str]] = []
        """Each has an entity, a time, a decision, which is empty for none, and a status."""
        self._count = 0
        self._where = self._of_frame
        self.reports = self.rejected = 0

    def run(self, since_us: int, until_us: int, ttl_seconds: float) -> None:
        past = self._past
        epochs = past.fetch(
            f"SELECT batch, shard, shards FROM {past.rows('epochs')} "
            f"WHERE {self._of_frame} ORDER BY batch"
        )
        starts = _starts(epochs, int(max(0, since_us - 1e6 * ttl_seconds)))
        first = min(starts.values(), default=0)
        cases = " ".join(f"WHEN {shard} THEN {batch}" for shard, batch in starts.items())
        is_started = f"batch >= CASE shard {cases} ELSE {max(starts.values())} END"
        self._where = f"{self._of_frame} AND {is_started}"
        self._find_run_starts(first, until_us)
        epochs = [one for one in epochs if one[0] >= starts.get(one[1], first) - 1]
        # An era is a run of epochs that have the same shard count.
        eras = [list(own) for _, own in groupby(epochs, itemgetter(2))] or [[(first, 0, 1)]]
        edges = [first, *(era[0][0] for era in eras[1:]), ALL_BATCHES[1]]
        for era, (start, end) in zip(eras, pairwise(edges), strict=True):
            self._reshard(era)
            for window in self._windows(start, end):
                self._run_window(window, since_us, until_us)
        for shard, memory in self._memories.items():
            self._switch_to(shard)
            entities = list(memory.states)
            for at in range(0, len(entities), _STEP_SIZE):
                self._keep(
                    self._engine.wake(entities[at : at + _STEP_SIZE], memory.states, until_us)
                )
        self._insert_decisions()

    def _find_run_starts(self, first: int, until_us: int) -> None:
        rows = self._past.rows("snapshots", 0, until_us, (first, ALL_BATCHES[1]))
        self._past.database.execute(
            f"""
            INSERT INTO run_starts SELECT frame, entity, min(batch), min(epoch_us(time)) FROM {rows}
            WHERE {self._where} AND epoch_us(time) <= {until_us} GROUP BY ALL
            """
        )

    def _reshard(self, epochs: list[Any]) -> None:
        """Share out the states among the shards of these epochs, as each was at its first."""
        shards = epochs[0][2]
        before = self._memories
        self._memories = {shard: MemoryStore(self._engine) for shard in range(shards)}
        self._engine.read_pages = blank_pages
        for memory in before.values():
            for entity, state in memory.states.items():
                self._memories[shard_of(entity, shards)].states[entity] = state
        self._shard = None
        self._sources = {}
        for shard, batch in {shard: batch for batch, shard, _ in reversed(epochs)}.items():
            rows = self._past.rows_between("epochs", (batch, batch))
            where = f"{self._of_frame} AND shard = {shard}"
            for (packed,) in self._past.fetch(f"SELECT shared FROM {rows} WHERE {where}"):
                shared = msgspec.msgpack.decode(packed, type=Shared)
                self._sources[shard] = shared.sources
                self._memories[shard].troubles.set_mutes(dict(shared.mutes), 0)

    def _windows(self, start: int, end: int) -> Iterator[Batches]:
        """Ranges of positions, each with about one segment's reports."""
        numbered = "SELECT batch, row_number() OVER (ORDER BY batch) AS number FROM reports"
        tail = self._past.fetch(f"FROM ({numbered}) WHERE number % {_WINDOW_REPORTS} = 0")
        inner = {one.last_batch + 1 for one in self._past.segments} | {row[0] for row in tail}
        edges = sorted({start, end, *(edge for edge in inner if start < edge < end)})
        return ((first, after - 1) for first, after in pairwise(edges))

    def _run_window(self, window: Batches, since_us: int, until_us: int) -> None:
        past = self._past
        self._seed(past.rows_between("snapshots", window, until_us))
        rows = past.database.execute(
            f"""
            SELECT shard, epoch_us(arrived) AS arrived_us, report, is_mute FROM (
                SELECT frame, shard, batch, "row", arrived, {WITHOUT_DUPLICATES} AS report,
                    false AS is_mute
                FROM {past.rows_between("reports", window, until_us)}
                UNION ALL SELECT frame, shard, batch, "row", arrived, mute, true
                FROM {past.rows_between("mutes", window, until_us)}
            ) WHERE {self._where} AND arrived_us <= {until_us} AND report IS NOT NULL
            ORDER BY shard, batch, "row"
            """
        ).fetchnumpy()
        shards, arrivals_us, reports, is_mute = map(np.asarray, rows.values())
        mutes = np.flatnonzero(is_mute)
        breaks = [*np.flatnonzero(np.diff(shards)) + 1, *mutes, *mutes + 1, len(reports)]
        for start, end in pairwise(sorted({*range(0, len(reports), _STEP_SIZE), *breaks})):
            if int(shards[start]) not in self._memories:  # its epoch was lost in a gap
                self._memories[int(shards[start])] = MemoryStore(self._engine)
                self._engine.read_pages = blank_pages
            memory = self._switch_to(int(shards[start]))
            if is_mute[start]:
                mute = msgspec.json.decode(reports[start], type=Mute)
                self._keep(memory.mute(mute, int(arrivals_us[start])))
            else:
                self._step(memory, reports[start:end], arrivals_us[start:end], since_us)
        self._expire(window[1], until_us)
        self._insert_decisions()

    def _step(self, memory: MemoryStore, reports: Any, arrivals_us: Any, since_us: int) -> None:
        events = self._engine.read(list(map(_read_report, reports)))
        step = self._engine.step(
            events, memory.states, arrivals_us.copy(), b"null\n" * len(reports)
        )
        self._keep(memory.keep(step))
        self.reports += int(np.count_nonzero(arrivals_us >= since_us))
        self.rejected += sum(int(arrivals_us[index]) >= since_us for index in step.errors)

    def _seed(self, snapshots: str) -> None:
        """Give their real states to the entities whose run starts at one of these snapshots."""
        rows = self._past.fetch(
            f"""
            SELECT shard, config, entity, state FROM {snapshots}
            JOIN run_starts USING (frame, entity, batch)
            WHERE {self._of_frame} AND state != ''::BLOB
            ORDER BY shard, config
            """
        )
        for (shard, config), own in groupby(rows, itemgetter(0, 1)):
            if shard not in self._memories or not self._configs.text(config):
                continue
            memory = self._switch_to(shard)
            old = self._configs.settings(config)
            adapt = adapter(old, self._settings)
            self._insert_decisions()
            states = {}
            for _, _, entity, state in own:
                states[entity] = adapt(state)
                head = read_head(state)
                published = _decision(old, head.decision), STATUSES[head.status]
                verdict = published if states[entity] else ("", "unknown")
                self._decisions.append((entity, head.time_us, *verdict))
            self._insert_decisions(are_published=True)
            memory.states.update(states)
            if config != self._config:
                self._keep(memory.keep(self._engine.rejudge(states, 0)))

    def _expire(self, last_batch: int, until_us: int) -> None:
        """Run the timers that no later report can come before, which frees memory."""
        later = (one.since_us for one in self._past.segments if one.last_batch > last_batch)
        [(in_tail,)] = self._past.fetch(
            f"SELECT epoch_us(min(arrived)) FROM reports WHERE batch > {last_batch}"
        )
        safe_us = min(until_us, in_tail or NEVER, *later)
        for shard in self._memories:
            memory = self._switch_to(shard)
            self._keep(memory.wake(safe_us))
            memory.take_health()

    def _switch_to(self, shard: int) -> MemoryStore:
        """One engine serves all shards, so it is given each one's sources and mutes in turn."""
        memory = self._memories[shard]
        if shard != self._shard:
            if self._shard is not None:
                self._sources[self._shard] = self._engine.source_stats.saved()
            self._engine.source_stats.restore(self._sources.get(shard, {}))
            self._engine.set_mutes(memory.troubles.mute_ends)
            self._shard = shard
        return memory

    def _keep(self, step: Step) -> None:
        self._decisions += [
            (one.entity, round(1e6 * one.time), one.decision or "", one.status)
            for one in map(read_change, step.results.lines(TO_CHANGES))
        ]

    def _insert_decisions(self, are_published: bool = False) -> None:
        if not self._decisions:
            return
        entities, times_us, decisions, statuses = zip(*self._decisions, strict=True)
        columns = {
            "entity": np.array(entities, object),
            "time_us": np.array(times_us),
            "number": self._count + np.arange(len(entities)),
            "decision": np.array(decisions, object),
            "status": np.array(statuses, object),
        }
        self._past.database.register("decided", columns)
        self._past.database.execute(
            "INSERT INTO other_decisions "
            f"SELECT {text(self._frame)}, *, {are_published} FROM decided"
        )
        self._count += len(entities)
        self._decisions = []


def _decision(settings: FrameSettings, index: int) -> str:
    return settings.frame.hypotheses[index] if 0 <= index < len(settings.frame) else ""


def _starts(epochs: list[Any], time_us: int) -> dict[int, int]:
    """For each shard, the position after the start of its last epoch before a time."""
    earlier = [one for one in epochs if time_at(one[0]) <= time_us]
    if not earlier:
        return {0: 0}
    shards = earlier[-1][2]
    last = {shard: batch + 1 for batch, shard, its_shards in earlier if its_shards == shards}
    return {shard: last.get(shard, max(last.values())) for shard in range(shards)}

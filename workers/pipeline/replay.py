"""The worker's pipeline over a file, with state in memory and time taken from the reports."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import msgspec
import numpy as np

from fusion.engine.core import Step
from fusion.engine.memory_store import MemoryStore
from fusion.engine.results import ResultBuffer
from fusion.errors import InputError
from fusion.limits import REJECTED, TO_CHANGES, TO_RESULTS
from fusion.report import parse_time
from workers.config import Config
from workers.pipeline.core import EntryBatch, Output, Pipeline
from workers.pipeline.entries import Entries
from workers.pipeline.ordering import time_order
from workers.wire import Reject, encode


@dataclass(slots=True)
class Replayed:
    """What one batch would have put in each stream. A reject's id is its line number."""

    buffer: ResultBuffer
    rejects: list[Reject]
    health: list[bytes]

    @property
    def results(self) -> list[bytes]:
        return self.buffer.lines(TO_RESULTS)

    @property
    def changes(self) -> list[bytes]:
        return self.buffer.lines(TO_CHANGES)


class _Timed(msgspec.Struct, gc=False):
    """The one field of a report that sorting needs."""

    time: float | str | None = None


_decode_time = msgspec.json.Decoder(_Timed).decode


def replay(
    config: Config, lines: Iterable[tuple[int, bytes]], until: float | None = None
) -> Iterator[Replayed]:
    """Fuse (line number, JSON) pairs in order of time. Each report arrives at its own time.

    Timers run up to the last report, or on to `until`, in Unix seconds.
    """
    pipeline = Pipeline(config, None)
    memories = {name: MemoryStore(engine) for name, engine in pipeline.engines.items()}
    now_us = 0
    for entries in _sorted_batches(lines, config.worker.batch_size):
        batch = pipeline.read(entries)
        output = apply_in_memory(pipeline, batch, memories)
        now_us = max([now_us, *map(_last_accepted_us, output.steps.values())])
        yield _with_timers(output, memories, now_us)
    if until is not None:
        yield _with_timers(Output(), memories, max(now_us, parse_time(until)))


def apply_in_memory(
    pipeline: Pipeline, batch: EntryBatch, memories: dict[str, MemoryStore]
) -> Output:
    """Apply a batch of reports or a mute, and keep its states."""
    if batch.mute:
        try:
            step = memories[str(batch.mute.frame)].mute(
                batch.mute, int(batch.entries.arrivals_us[0])
            )
        except InputError as error:
            return Output(rejects=batch.rejects({0: error.bare()}, {}), batch=batch)
        return Output(results=step.results, batch=batch)
    output = pipeline.apply(batch, {name: memory.states for name, memory in memories.items()})
    for name, step in output.steps.items():
        memories[name].keep(step)
    return output


def _sorted_batches(lines: Iterable[tuple[int, bytes]], size: int) -> Iterator[Entries]:
    numbers, data = [], []
    for number, line in lines:
        numbers.append(number)
        data.append(line)
    order, times_us = time_order(map(_own_time_us, data))
    mutes = {index for index, line in enumerate(data) if b'"mute"' in line and _is_mute(line)}
    at_mutes = np.flatnonzero(np.isin(order, list(mutes))).tolist()
    edges = {*range(0, len(order), size), *at_mutes, *(at + 1 for at in at_mutes), len(order)}
    for start, end in pairwise(sorted(edges)):
        indexes = order[start:end].tolist()
        ids = [b"%d" % numbers[index] for index in indexes]
        entries = Entries(ids, [data[index] for index in indexes], times_us[start:end])
        if indexes[0] in mutes:
            entries.mutes.add(0)
        yield entries


def _is_mute(line: bytes) -> bool:
    """A report may have a field `mute` of its own, but it also has an entity."""
    try:
        fields = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
    except (ValueError, RecursionError):
        return False
    return "mute" in fields and "entity" not in fields


def _own_time_us(line: bytes) -> int | None:
    try:
        time = _decode_time(line).time
        return None if time is None else parse_time(time)
    except (ValueError, RecursionError):
        return None  # the pipeline rejects it, and says why


def _last_accepted_us(step: Step) -> int:
    """The time of its last good reading. A rejected one must not move the clock."""
    accepted = step.readings["event"][step.outcomes < REJECTED]
    return int(step.arrivals_us[accepted].max(initial=0))


def _with_timers(output: Output, memories: dict[str, MemoryStore], now_us: int) -> Replayed:
    """A batch's results and those of the timers due by then, in order of time."""
    woken = (memory.wake(now_us).results for memory in memories.values())
    results = ResultBuffer.join([output.results, *woken])
    events = (event for memory in memories.values() for event in memory.take_health())
    health = [encode(event) for event in sorted(events, key=lambda event: event.time)]
    return Replayed(results.sorted(results.rows["time_us"]), output.rejects, health)

"""The worker's pipeline over a file, with state in memory and time taken from the reports."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from tempfile import SpooledTemporaryFile

import msgspec
import numpy as np
from numpy.typing import NDArray

from fusion.engine.memory_store import MemoryStore
from fusion.engine.results import ResultBuffer
from fusion.engine.step import Step
from fusion.errors import InputError
from fusion.limits import REJECTED, TO_CHANGES, TO_RESULTS
from fusion.report import parse_time
from workers.config import Config
from workers.pipeline.core import EntryBatch, Output, Pipeline
from workers.pipeline.entries import Entries
from workers.pipeline.ordering import SortedReports
from workers.pipeline.timing_notes import timing_notes
from workers.wire import Reject, encode

_SPOOL_MEMORY_BYTES = 32 << 20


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


def replay(
    config: Config,
    lines: Iterable[tuple[int, bytes]],
    until: float | None = None,
    note: Callable[[str], None] | None = None,
) -> Iterator[Replayed]:
    """Fuse (line number, JSON) pairs in order of time. Each report arrives at its own time.

    One that `export` wrote arrives when it did, and keeps its place among the others of its kind.
    Timers run up to the last report, or on to `until`, in Unix seconds. `note` is told of
    times that are probably a mistake.
    """
    pipeline = Pipeline(config, None)
    memories = {name: MemoryStore(engine) for name, engine in pipeline.engines.items()}
    now_us = 0
    for batch in _one_ahead(map(pipeline.read, _sorted_batches(config, lines, note))):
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


def _one_ahead(batches: Iterator[EntryBatch]) -> Iterator[EntryBatch]:
    """Decode each batch in another thread, while the kernels step the one before."""
    batch = next(batches, None)  # this reads the whole file, which Ctrl-C must be able to stop
    with ThreadPoolExecutor(1, "decode") as decoder:
        while batch:
            coming = decoder.submit(next, batches, None)
            yield batch
            batch = coming.result()


def _sorted_batches(
    config: Config, lines: Iterable[tuple[int, bytes]], note: Callable[[str], None] | None
) -> Iterator[Entries]:
    with SpooledTemporaryFile(_SPOOL_MEMORY_BYTES) as spool:
        reports = SortedReports(lines, spool)
        if note:
            for message in timing_notes(config, reports):
                note(message)
        size = config.worker.batch_size
        for start in range(0, len(reports), size):
            numbers, data = reports.read(start, start + size)
            ids = [b"%d" % number for number in numbers]
            yield from _split_at_mutes(ids, data, reports.arrivals_us[start : start + size])


def _split_at_mutes(
    ids: list[bytes], data: list[bytes], times_us: NDArray[np.int64]
) -> Iterator[Entries]:
    """A mute is a batch of its own."""
    if b'"mute"' not in b"".join(data):
        yield Entries(ids, data, times_us)
        return
    mutes = {index for index, line in enumerate(data) if b'"mute"' in line and _is_mute(line)}
    for start, end in pairwise(sorted({0, *mutes, *(index + 1 for index in mutes), len(data)})):
        entries = Entries(ids[start:end], data[start:end], times_us[start:end])
        if start in mutes:
            entries.mutes.add(0)
        yield entries


def _is_mute(line: bytes) -> bool:
    """A report may have a field `mute` of its own, but it also has an entity."""
    try:
        fields = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
    except (ValueError, RecursionError):
        return False
    return "mute" in fields and "entity" not in fields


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

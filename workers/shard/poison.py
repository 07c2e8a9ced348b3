"""Finds what crashes the engine, by an exception or by killing the process, and sets it aside.

A worker records in Redis what it is about to try. If it dies, the next worker finds that record.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import islice, takewhile

import msgspec

from fusion.engine.core import Engine, IsEnough
from fusion.engine.rejections import unreadable
from fusion.engine.state import is_set_aside, toggle_set_aside
from fusion.engine.step import Step
from fusion.errors import InputError
from fusion.limits import DAMAGED
from workers.pipeline.budget import Budget
from workers.pipeline.core import EntryBatch, Output
from workers.pipeline.entries import Entries
from workers.storage.connection import FAILURES
from workers.storage.link import WHEN_FULL
from workers.storage.store import Store, process_name
from workers.wire import Reject, encode

MAX_DEATHS = 3
"""An entry or an entity is poison once this many processes have died on it alone."""
_ENTITIES_PER_STEP = 256
_MAX_SUSPECTS = 4 * _ENTITIES_PER_STEP
_ATTEMPT_LOCK = threading.Lock()
"""One attempt at a time in a process. Otherwise a death would count against two shards."""

EntityWork = Callable[[dict[str, bytes], IsEnough], Step]
"""Steps some entities from their states, with one event for each."""

log = logging.getLogger(__name__)


class PipelineCrash(Exception):
    """The pipeline failed in an unexpected way."""


@contextmanager
def catch_crash() -> Iterator[None]:
    try:
        yield
    except FAILURES:  # in reading pages of receipts
        raise
    except Exception as error:
        raise PipelineCrash(type(error).__name__) from error


@contextmanager
def entry_attempt(store: Store) -> Iterator[None]:
    """If the process dies in this block, the next one counts that death against the next entry."""
    with _ATTEMPT_LOCK:
        if store.begin_attempt() >= MAX_DEATHS:
            raise PipelineCrash(f"the worker died on it {MAX_DEATHS} times")
        with catch_crash():
            yield
        store.end_attempt()


def reject_entry(entries: Entries, crash: PipelineCrash) -> Output:
    error = InputError(
        f"data: this entry crashed the engine ({crash}); see the worker's log, report the fault, "
        "and once it is fixed run `dsfusion rejected --redrive`",
        "poison",
    )
    batch = EntryBatch(entries, {}, {0: error}, {})
    return Output(rejects=batch.rejects(batch.errors, {}), batch=batch)


class Suspects(msgspec.Struct, omit_defaults=True):
    """The meta field `suspects`. An entity is named as its frame, a newline and itself."""

    process: bytes = b""
    trying: list[str] = []
    """The entities that the process is stepping."""
    deaths: dict[str, int] = {}
    """The entities to step alone, and how many processes have died on each, in a group at first."""


class EntityGuard:
    """Steps entities that have no entry to blame, as timers do, and sets aside any that crashes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        last = msgspec.json.decode(store.meta.get("suspects", b"{}"), type=Suspects)
        if last.process != process_name():
            for name in last.trying:
                last.deaths[name] = last.deaths.pop(name, 0) + 1
        self._deaths = dict(list(last.deaths.items())[-_MAX_SUSPECTS:])

    def run(
        self, engine: Engine, states: Mapping[str, bytes], work: EntityWork
    ) -> Iterator[Output]:
        """Do the work for each entity, a budget's worth at a time. Commit each output in turn."""
        waiting = {entity: state for entity, state in states.items() if not is_set_aside(state)}
        while waiting:
            names = [f"{engine.name}\n{entity}" for entity in islice(waiting, _ENTITIES_PER_STEP)]
            names = list(takewhile(lambda name: name not in self._deaths, names)) or names[:1]
            part = dict(islice(waiting.items(), len(names)))
            try:
                with self._attempt(names):
                    step = work(part, Budget().is_spent)
            except PipelineCrash:
                if len(part) > 1:
                    self._deaths |= dict.fromkeys(names, 0)
                    continue
                entity, state = part.popitem()
                del waiting[entity]
                yield self._set_aside(engine, entity, state)
                self._deaths.pop(names[0], None)
                self._record([])
                continue
            done = list(part)[: len(step.events)]
            damaged = [done[index] for index in (step.outcomes == DAMAGED).nonzero()[0]]
            rejects = [self._report_damage(engine.name, one, part[one]) for one in damaged]
            waiting |= step.states  # the last one may be only partly done
            for entity in done:
                del waiting[entity]
            yield Output({engine.name: step}, step.results, rejects)

    @contextmanager
    def _attempt(self, names: list[str]) -> Iterator[None]:
        deaths = self._deaths.get(names[0])
        if deaths and deaths > MAX_DEATHS:
            raise PipelineCrash(f"the worker died on it {MAX_DEATHS} times")
        with nullcontext() if deaths is None else _ATTEMPT_LOCK:
            self._record(names)()
            with catch_crash():
                yield
            self._deaths.pop(names[0], None)
            self._record([])

    def _record(self, trying: list[str]) -> Callable[[], object]:
        link = self._store.link
        suspects = encode(Suspects(process_name(), trying, self._deaths))
        reply = link.run(WHEN_FULL, [self._store.keys.meta], ["HSET", "suspects", suspects])
        link.flush()
        return reply

    def _set_aside(self, engine: Engine, entity: str, state: bytes) -> Output:
        about = {"shard": self._store.keys.shard, "frame": engine.name, "entity": entity}
        log.exception("set an entity aside, because it crashed the engine", extra=about)
        if not state:
            return Output()
        state = toggle_set_aside(state)
        step = replace(engine.wake([], {}, 0), states={entity: state})
        return Output({engine.name: step}, rejects=[_reject_entity(engine.name, entity, state)])

    def _report_damage(self, frame: str, entity: str, state: bytes) -> Reject:
        about = {"shard": self._store.keys.shard, "frame": frame, "entity": entity}
        log.error("an entity's stored state is damaged; `dsfusion forget` removes it", extra=about)
        return _reject_entity(frame, entity, state)


def _reject_entity(frame: str, entity: str, state: bytes) -> Reject:
    """It has no id, because it was never an entry."""
    error = unreadable(entity, state)
    return Reject(error.reason, error.args[0], b"", encode({"frame": frame, "entity": entity}))

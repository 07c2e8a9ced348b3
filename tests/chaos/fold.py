"""What a shard must have published: the engine, folded in memory over its entries and records.

The records are the entries of the shard's `configs` and `arrivals` streams, as dicts of fields.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from functools import partial
from operator import itemgetter

from fusion.engine.adapter import Adapter
from fusion.engine.memory_store import MemoryStore
from fusion.engine.state import layout_tag
from fusion.limits import NEVER, TO_CHANGES, TO_RESULTS
from workers.pipeline.core import Pipeline
from workers.pipeline.entries import Entries
from workers.pipeline.replay import apply_in_memory
from workers.storage.replies import id_order

_BEFORE, _AT, _AFTER = range(3)
"""With an id, these give a position among the entries."""
_BATCH = 1000
_position = itemgetter(0)


class ShardFold:
    """Folds one shard's input, a part at a time. `configs` has each one used, by its digest.

    `on_batch` is called with the pipeline's output for each batch of entries.
    """

    def __init__(self, configs, on_batch=lambda output: None):
        self.results, self.changes = [], []
        self.rejudged = 0
        """How many results came from judging entities again."""
        self.memories = {}
        self._configs = configs
        self._on_batch = on_batch
        self._pipeline = None
        self._frames = {}
        self._source_stats = defaultdict(dict)
        self._clock_us = NEVER
        self._entries = []
        self._events = []
        """What the records call for: each a position and a function, in order."""

    def add_entries(self, replies):
        """Take the next evidence entries, each an id and a list of fields and values."""
        self._entries += replies

    def add_switches(self, records):
        for record in records:
            self._schedule(record[b"cursor"], _AFTER, partial(self._switch, record))

    def add_arrivals(self, records):
        for record in records:
            self._schedule(record[b"first"], _BEFORE, partial(self._start_batch, record))
            self._schedule(record[b"last"], _AFTER, self._end_batch)

    def advance(self, cursor, woken_ms):
        """Fold up to these fields of the meta hash. Read them before the entries and records."""
        end = id_order(cursor), _AFTER
        while self._events and _position(self._events[0]) <= end:
            position, happen = self._events.pop(0)
            self._apply_up_to(position)
            happen()
        self._apply_up_to(end)
        self.wake(woken_ms)

    def wake(self, time_ms):
        for name in self._frames:
            self._collect(self.memories[name].wake(1000 * int(time_ms)).results)

    def take_health(self):
        """As they happened, which is not in order of time if the clock was set back."""
        return [event for one in self.memories.values() for event in one.troubles.take_events()]

    def _schedule(self, entry_id, side, happen):
        insort(self._events, ((id_order(entry_id), side), happen), key=_position)

    def _apply_up_to(self, position):
        count = bisect_left(self._entries, position, key=lambda entry: (id_order(entry[0]), _AT))
        while count:
            entries = Entries.from_stream(self._entries[: min(count, _BATCH)], self._clock_us)
            output = apply_in_memory(self._pipeline, self._pipeline.read(entries), self.memories)
            del self._entries[: output.consumed]
            count -= output.consumed
            self._collect(output.results)
            self._on_batch(output)

    def _start_batch(self, record):
        self.wake(record[b"woken"])
        self._clock_us = 1000 * int(record[b"clock"])

    def _end_batch(self):
        self._clock_us = NEVER

    def _switch(self, record):
        self.wake(record[b"woken"])
        config = self._configs[record[b"digest"].decode()]
        self._pipeline = Pipeline(config, None)
        engines = self._pipeline.engines
        for name, engine in engines.items():
            if self._frames.get(name) == engine.settings:
                engines[name] = self.memories[name].engine
            else:
                self._rejudge(engine, 1000 * int(record[b"time"]))
        self._frames = config.frames

    def _rejudge(self, engine, time_us):
        """Give a frame's states, timers and learned statistics to an engine with other settings."""
        if engine.name not in self.memories:
            self.memories[engine.name] = MemoryStore(engine)
            return
        memory = self.memories[engine.name]
        old = memory.engine
        memory.engine = engine
        engine.read_pages = old.read_pages
        engine.set_mutes(memory.troubles.mute_ends)
        self._source_stats[engine.name] |= old.source_stats.changes()
        engine.source_stats.restore(self._source_stats[engine.name])
        if layout_tag(old.settings) != layout_tag(engine.settings):
            adapt = Adapter(engine.settings, old.settings.frame.hypotheses).adapt
            memory.states = {entity: adapt(state) for entity, state in memory.states.items()}
        results = memory.keep(engine.rejudge(memory.states, time_us)).results
        self.rejudged += len(results.lines(TO_RESULTS))
        self._collect(results)

    def _collect(self, buffer):
        self.results += buffer.lines(TO_RESULTS)
        self.changes += buffer.lines(TO_CHANGES)


def fold_shard(redis, keys, configs, replies):
    """The fold of all the entries that an idle shard has had."""
    fold = ShardFold({config.digest(): config for config in configs})
    cursor, woken_ms = redis.hmget(keys.meta, "cursor", "woken")
    fold.add_entries(replies)
    fold.add_switches(fields for _, fields in redis.xrange(keys.configs))
    fold.add_arrivals(fields for _, fields in redis.xrange(keys.arrivals))
    fold.advance(cursor, woken_ms or 0)
    return fold

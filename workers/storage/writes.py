"""The writes of one commit, laid out as the arguments of `lua/commit.lua`."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import msgspec

from workers.keys import Keys
from workers.storage.link import Packed
from workers.storage.paging import MAX_ARGUMENTS
from workers.storage.replies import id_after
from workers.wire import Reject

_ENTITIES_PER_TIMER = 32
_MANY_FIELDS = 32

read_timer = msgspec.json.Decoder(tuple[int, list[str]]).decode
"""A member of the timers' sorted set, as the millisecond that it is due and its entities."""


class Writes:
    """Collects what one commit will write. Nothing is sent until `Store.commit`."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self.key_indexes = {keys.meta: 1, keys.results: 2, keys.changes: 3, keys.undo: 4}
        """Each key's index in the script's KEYS."""
        self.routes = b""
        self.results = Packed(0, b"")
        self._packed: list[Packed] = []
        self._loose: list[Any] = []
        """The arguments after those. Packing them in one call saves time on a small commit."""
        self.meta: dict[str, bytes | str | int] = {}
        """The fields to set in the meta hash."""

    def commands(self) -> list[Packed]:
        """The arguments of all the commands so far."""
        if self._loose:
            self._packed.append(Packed.of(self._loose))
            self._loose = []
        return self._packed

    def add(self, command: str, key: str, arguments: Sequence[Any]) -> None:
        """Add a command. It is split if it has too many arguments, and left out if it has none."""
        for start in range(0, len(arguments), MAX_ARGUMENTS):
            part = arguments[start : start + MAX_ARGUMENTS]
            self._loose += (command, self._key_index(key), len(part), *part)

    def publish(self, routes: bytes, results: Packed) -> None:
        """Set the results. `routes` has one byte for each, which names its streams."""
        self.routes, self.results = routes, results

    def put(self, key: str, values: Mapping[str, bytes]) -> None:
        """Set fields of a hash. An empty value deletes its field."""
        if not all(values.values()):
            self.add("HDEL", key, [field for field, value in values.items() if not value])
            values = {field: value for field, value in values.items() if value}
        if len(values) < _MANY_FIELDS:
            self.add("HSET", key, list(chain.from_iterable(values.items())))
            return
        fields, data = list(values), list(values.values())
        for start in range(0, len(fields), MAX_ARGUMENTS // 2):
            part = slice(start, start + MAX_ARGUMENTS // 2)
            packed = Packed.of_fields(fields[part], data[part])
            self._loose += "HSET", self._key_index(key), packed.size
            self._packed = [*self.commands(), packed]

    def put_states(self, frame: str, states: Mapping[str, bytes]) -> None:
        self.put(self._keys.states(frame), states)

    def set_timers(self, frame: str, timers: Mapping[int, list[str]]) -> None:
        """Entities that are due together share a member of the sorted set, which is far cheaper."""
        pairs: list[int | bytes] = []
        for due_ms, entities in timers.items():
            for start in range(0, len(entities), _ENTITIES_PER_TIMER):
                timer = due_ms, entities[start : start + _ENTITIES_PER_TIMER]
                pairs += due_ms, msgspec.json.encode(timer)
        self.add("ZADD", self._keys.timers(frame), pairs)

    def drop_timers(self, frame: str, members: list[bytes]) -> None:
        self.add("ZREM", self._keys.timers(frame), members)

    def put_sources(self, frame: str, stats: Mapping[int, bytes]) -> None:
        """Store source statistics, by each source's slot."""
        self.add("HSET", self._keys.sources(frame), list(chain.from_iterable(stats.items())))

    def reject(self, rejects: list[Reject]) -> None:
        if rejects:
            self._add_entries(self._keys.rejected, Reject._fields, rejects)

    def announce(self, events: list[bytes]) -> None:
        """Add events to the health stream."""
        if events:
            self._add_entries(self._keys.health, ("data",), [(event,) for event in events])

    def forward(self, forwards: list[tuple[int, bytes, bytes]]) -> None:
        if forwards:
            self._add_entries(self._keys.outbox, ("shard", "arrived", "data"), forwards)

    def consume(self, last_id: bytes) -> None:
        """Remove the evidence up to and including an entry.

        The cursor is stored only for operators to read. The other two fields belong to
        `lua/attempt.lua`, and are reset because they were about an entry that is now consumed.
        """
        self.meta |= {"cursor": last_id, "strikes": 0, "trying": ""}
        self.add("XTRIM", self._keys.evidence, ("MINID", id_after(last_id)))

    def _add_entries(
        self, key: str, fields: Sequence[str], entries: Sequence[Sequence[Any]]
    ) -> None:
        """Add stream entries that all have the same fields. The names are sent only once."""
        argument_count = 1 + len(fields) * (1 + len(entries))
        self._loose += ("ENTRIES", self._key_index(key), argument_count, len(fields), *fields)
        self._loose += chain.from_iterable(entries)

    def _key_index(self, key: str) -> int:
        return self.key_indexes.setdefault(key, len(self.key_indexes) + 1)

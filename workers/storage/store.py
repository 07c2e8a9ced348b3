"""One shard's data in Redis: how it is read, and the commit that is its only way to change."""

import os
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import msgspec
import redis

from workers.config import RedisSettings
from workers.keys import Keys
from workers.storage.connection import AnyRedis
from workers.storage.link import Link, Packed, Reply, Script
from workers.storage.replies import as_dict, id_after, time_us
from workers.wire import Reject

START = b"0-0"
"""Processed evidence is trimmed by the commit, so what is unprocessed always starts here."""

_COMMIT, _TRIAL = Script("commit"), Script("trial")
_MAX_ARGUMENTS = 7000
"""Lua's `unpack` fails at 8,000."""
_ENTITIES_PER_TIMER = 32
_TIMERS_PER_TURN = 64
read_timer = msgspec.json.Decoder(tuple[int, list[str]]).decode
_NONCE = os.urandom(8).hex().encode()


class Overtaken(Exception):
    """The shard is not as this worker left it, so nothing was written. Start again from Redis."""


class Writes:
    """The contents of one commit."""

    def __init__(self, keys: Keys, settings: RedisSettings) -> None:
        self._keys, self._settings = keys, settings
        self.key_places = {keys.meta: 1, keys.results: 2, keys.changes: 3}
        self.routes = b""
        self.results = Packed(0, b"")
        self.commands: list[Any] = []
        self.meta: dict[str, bytes | str | int] = {}

    def add(self, command: str, key: str, arguments: Sequence[Any]) -> None:
        """A command, split into several if it has too many arguments."""
        for start in range(0, len(arguments), _MAX_ARGUMENTS):
            part = arguments[start : start + _MAX_ARGUMENTS]
            self.commands += (command, self._place(key), len(part))
            self.commands += part

    def publish(self, routes: bytes, results: Packed) -> None:
        self.routes, self.results = routes, results

    def put_states(self, frame: str, states: Mapping[str, bytes]) -> None:
        """An empty state deletes its entity."""
        key, items = self._keys.states(frame), states.items()
        if not all(states.values()):
            self.add("HDEL", key, [entity for entity, state in items if not state])
            items = {entity: state for entity, state in items if state}.items()
        self.add("HSET", key, list(chain.from_iterable(items)))

    def set_timers(self, frame: str, timers: Mapping[int, list[str]]) -> None:
        """Entities share a member of the sorted set, which costs far less than one each."""
        pairs: list[int | bytes] = []
        for due_ms, entities in timers.items():
            for start in range(0, len(entities), _ENTITIES_PER_TIMER):
                timer = due_ms, entities[start : start + _ENTITIES_PER_TIMER]
                pairs += due_ms, msgspec.json.encode(timer)
        self.add("ZADD", self._keys.timers(frame), pairs)

    def drop_timers(self, frame: str, members: list[bytes]) -> None:
        self.add("ZREM", self._keys.timers(frame), members)

    def put_sources(self, frame: str, accounts: Mapping[int, bytes]) -> None:
        self.add("HSET", self._keys.sources(frame), list(chain.from_iterable(accounts.items())))

    def reject(self, rejects: list[Reject]) -> None:
        if rejects:
            self._append(self._keys.rejected, Reject._fields, rejects)
            self.add("XTRIM", self._keys.rejected, ("MAXLEN", self._settings.rejected_retention))

    def forward(self, forwards: list[tuple[int, bytes, bytes]]) -> None:
        if forwards:
            self._append(self._keys.outbox, ("shard", "arrived", "data"), forwards)

    def _append(self, key: str, fields: Sequence[str], entries: Sequence[Sequence[Any]]) -> None:
        size = 1 + len(fields) * (1 + len(entries))
        self.commands += ("ENTRIES", self._place(key), size, len(fields), *fields)
        self.commands += chain.from_iterable(entries)

    def _place(self, key: str) -> int:
        return self.key_places.setdefault(key, len(self.key_places) + 1)

    def consume(self, last_id: bytes) -> None:
        """Trim the evidence up to an entry. The cursor shows operators how far that is."""
        self.meta |= {"cursor": last_id, "strikes": 0, "trying": ""}
        self.add("XTRIM", self._keys.evidence, ("MINID", id_after(last_id)))


class Store:
    """A shard as of one commit id. Reads and commits are queued on one connection, in order."""

    def __init__(self, client: AnyRedis, settings: RedisSettings, shard: int) -> None:
        self.keys, self._settings = Keys(settings.namespace, shard), settings
        self.link = Link(client, self.keys.meta, settings.wait_replicas)
        self.meta: dict[str, bytes] = {}
        """As it was when the shard was opened."""
        self._commit_id, self._random = b"", random.Random()

    def __enter__(self) -> "Store":
        try:
            fields = self._hash(self.keys.meta)
        except BaseException:
            self.link.close()
            raise
        self.meta = {name.decode(): value for name, value in fields.items()}
        self._commit_id = self.meta.get("commit", b"")
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.link.close()
        if isinstance(error, redis.ResponseError) and "OVERTAKEN" in str(error):
            raise Overtaken from None

    def writes(self) -> Writes:
        return Writes(self.keys, self._settings)

    def commit(self, writes: Writes, regardless: bool = False) -> Reply:
        """Queue a commit. It lands only if each one before it has, and nobody else's since.

        Ids are random because a counter can repeat after a failover. Writes that depend on nothing
        stored can land `regardless`, and overtake the worker.
        """
        expected, self._commit_id = self._commit_id, b"%x" % self._random.getrandbits(64)
        meta = chain.from_iterable(writes.meta.items())
        writes.add("HSET", self.keys.meta, ("commit", self._commit_id, *meta))
        head = ["any" if regardless else expected, self._settings.retention, writes.routes]
        tail = writes.results, Packed.of(writes.commands)
        return self.link.replicate(self.link.run(_COMMIT, list(writes.key_places), head, *tail))

    def check_ownership(self) -> None:
        if self.link.ask("HGET", self.keys.meta, "commit")() != self._commit_id:
            raise Overtaken

    def sign_in(self) -> bool:
        """Note that this process runs the shard. True if another did, and never signed out."""
        writes = self.writes()
        writes.meta["running"] = _process()
        self.commit(writes)()
        return self.meta.get("running", b"") not in (b"", _process())

    def begin_trial(self) -> int:
        """Note that this process tries the next entry. Returns how many others never ended."""
        return int(self.link.run(_TRIAL, [self.keys.meta], [_process()])())

    def end_trial(self) -> None:
        self.link.ask("HDEL", self.keys.meta, "trying")()

    def read(self, after: bytes, count: int, wait_ms: int = 0) -> "Reading":
        block = ("BLOCK", wait_ms) if wait_ms > 0 else ()
        stream = ("STREAMS", self.keys.evidence, after)
        return Reading(
            self.link.ask("TIME"), self.link.ask("XREAD", "COUNT", count, *block, *stream)
        )

    def states(self, frame: str, entities: list[str]) -> Reply:
        return self.link.ask("HMGET", self.keys.states(frame), *entities)

    def scan_states(self, frame: str) -> Iterator[dict[str, bytes]]:
        """Every entity's state at least once, a page at a time."""
        cursor = None
        while cursor != b"0":
            cursor, flat = self.link.ask(
                "HSCAN", self.keys.states(frame), cursor or 0, "COUNT", 1000
            )()
            yield dict(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True))

    def entity_count(self, frame: str) -> Reply:
        return self.link.ask("HLEN", self.keys.states(frame))

    def due_timers(self, frame: str, now_ms: int) -> tuple[list[bytes], list[str]]:
        """Some of the timers that are due, and their entities."""
        limit = ("BYSCORE", "LIMIT", 0, _TIMERS_PER_TURN)
        members = self.link.ask("ZRANGE", self.keys.timers(frame), 0, now_ms, *limit)()
        return members, [entity for member in members for entity in read_timer(member)[1]]

    def next_timer_ms(self, frame: str) -> float:
        first = self.link.ask("ZRANGE", self.keys.timers(frame), 0, 0, "WITHSCORES")()
        return float(first[1] if first else "inf")

    def sources(self, frame: str) -> dict[int, bytes]:
        return {int(place): data for place, data in self._hash(self.keys.sources(frame)).items()}

    def evidence_removed(self) -> int:
        """How many entries have ever left the evidence stream, by anyone's doing."""
        if not self.link.ask("EXISTS", self.keys.evidence)():
            return 0
        facts = as_dict(self.link.ask("XINFO", "STREAM", self.keys.evidence)())
        return int(facts[b"entries-added"] - facts[b"length"])

    def _hash(self, key: str) -> dict[bytes, bytes]:
        return as_dict(self.link.ask("HGETALL", key)())


class Reading:
    """Entries on their way, and Redis's time from just before they were read."""

    def __init__(self, clock: Reply, streams: Reply) -> None:
        self._clock, self._streams = clock, streams
        self.asked_at = time.monotonic()

    def __call__(self) -> tuple[int, list[Any]]:
        streams = self._streams()
        return time_us(self._clock()) // 1000, streams[0][1] if streams else []


def _process() -> bytes:
    """A name that no other process has had: a pid alone repeats in every container."""
    return b"%d-%b" % (os.getpid(), _NONCE)

"""Reads one shard's data in Redis, and commits changes to it."""

import os
import random
from collections.abc import Iterator, Mapping
from itertools import chain

import redis

from workers.config import RedisSettings
from workers.keys import Keys
from workers.storage.connection import AnyRedis
from workers.storage.link import Link, Packed, Reply, Script
from workers.storage.paging import MAX_ARGUMENTS, split_by_bytes
from workers.storage.replies import as_dict
from workers.storage.writes import Writes, read_timer

START = b"0-0"
"""A commit removes the evidence that it processed, so unprocessed evidence always starts here."""

_COMMIT = Script("commit")
_ATTEMPT = Script("attempt")
_TIMERS_PER_READ = 64
_NONCE = os.urandom(8).hex().encode()


class Overtaken(Exception):
    """Someone else has committed to the shard, so our commit wrote nothing. Reload from Redis."""


class Store:
    """One shard, as of one commit id. Reads and commits are queued in order on one connection.

    Use it in a `with` block, which turns a refused commit into `Overtaken`.
    """

    def __init__(self, client: AnyRedis, settings: RedisSettings, shard: int) -> None:
        self.keys = Keys(settings.namespace, shard)
        self.link = Link(client, self.keys.meta, settings.wait_replicas)
        self.meta: dict[str, bytes] = {}
        """The meta hash as it was when the store was opened. Commits do not update this copy."""
        self._commit_id = b""
        self._random = random.Random()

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
        return Writes(self.keys)

    def commit(self, writes: Writes, force: bool = False) -> Reply:
        """Queue a commit. It is written only if the shard still has our last commit id.

        Ids are random, because a counter can repeat after a failover. `force` skips the check. It
        is for writes that depend on nothing stored, and it makes the shard's worker reload.
        """
        expected_id = "any" if force else self._commit_id
        self._commit_id = b"%x" % self._random.getrandbits(64)
        meta = chain.from_iterable(writes.meta.items())
        writes.add("HSET", self.keys.meta, ("commit", self._commit_id, *meta))
        head = [expected_id, writes.routes]
        tail = [writes.results, *writes.commands()]
        if len(writes.key_indexes) + sum(part.size for part in tail) > MAX_ARGUMENTS:
            tail = [Packed.of([b"".join(part.data for part in tail)])]
        return self.link.replicate(self.link.run(_COMMIT, list(writes.key_indexes), head, *tail))

    def set_meta(self, fields: Mapping[str, bytes | str | int]) -> None:
        """Commit some fields of the meta hash, and wait for the reply."""
        writes = self.writes()
        writes.meta |= fields
        self.commit(writes)()

    def check_ownership(self) -> None:
        """Raise `Overtaken` if the last commit was not ours."""
        if self.link.ask("HGET", self.keys.meta, "commit")() != self._commit_id:
            raise Overtaken

    def mark_running(self) -> bool:
        """Record that this process runs the shard. True if the last one did not stop cleanly."""
        self.set_meta({"running": process_name()})
        return self.meta.get("running", b"") not in (b"", process_name())

    def mark_stopped(self) -> None:
        self.set_meta({"running": ""})

    def begin_attempt(self) -> int:
        """Record that this process is trying the next entry. Returns how many have died on it."""
        return int(self.link.run(_ATTEMPT, [self.keys.meta], [process_name()])())

    def end_attempt(self) -> None:
        self.link.ask("HDEL", self.keys.meta, "trying")()

    def values(self, key: str, fields: list[str]) -> Reply:
        return self.link.ask("HMGET", key, *fields)

    def length(self, key: str) -> Reply:
        return self.link.ask("HLEN", key)

    def scan(self, key: str) -> Iterator[dict[str, bytes]]:
        """Every field of a hash at least once, a page at a time."""
        for flat in self._scan("HSCAN", key, 1000):
            pairs = list(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True))
            yield from map(dict, split_by_bytes(pairs, map(len, flat[1::2])))

    def scan_states(self, frame: str, entity: str | None = None) -> Iterator[dict[str, bytes]]:
        """All of a frame's states, a page at a time, or only one entity's."""
        key = self.keys.states(frame)
        if entity is None:
            yield from self.scan(key)
        elif state := self.values(key, [entity])()[0]:
            yield {entity: state}

    def entity_count(self, frame: str) -> Reply:
        return self.length(self.keys.states(frame))

    def scan_timers(self, frame: str) -> Iterator[list[bytes]]:
        """Every member of the timers' sorted set at least once, a page at a time."""
        for flat in self._scan("ZSCAN", self.keys.timers(frame), 100):
            yield flat[::2]

    def due_timers(self, frame: str, now_ms: int) -> tuple[list[bytes], list[str]]:
        """The earliest timers that are due: their members of the sorted set, and their entities."""
        limit = ("BYSCORE", "LIMIT", 0, _TIMERS_PER_READ)
        members = self.link.ask("ZRANGE", self.keys.timers(frame), 0, now_ms, *limit)()
        return members, [entity for member in members for entity in read_timer(member)[1]]

    def next_timer_ms(self, frame: str, skipped: int = 0) -> float:
        """When the first timer is due, after some that are skipped. Infinity if there is none."""
        first = self.link.ask("ZRANGE", self.keys.timers(frame), skipped, skipped, "WITHSCORES")()
        return float(first[1] if first else "inf")

    def sources(self, frame: str) -> dict[int, bytes]:
        """The stored source statistics, by each source's slot."""
        return {int(slot): data for slot, data in self._hash(self.keys.sources(frame)).items()}

    def evidence_removed(self) -> int:
        """How many entries have ever been removed from the evidence stream, by us or by others."""
        if not self.link.ask("EXISTS", self.keys.evidence)():
            return 0
        info = as_dict(self.link.ask("XINFO", "STREAM", self.keys.evidence)())
        return int(info[b"entries-added"] - info[b"length"])

    def _hash(self, key: str) -> dict[bytes, bytes]:
        return as_dict(self.link.ask("HGETALL", key)())

    def _scan(self, command: str, key: str, count: int) -> Iterator[list[bytes]]:
        cursor = None
        while cursor != b"0":
            cursor, flat = self.link.ask(command, key, cursor or 0, "COUNT", count)()
            yield flat


def process_name() -> bytes:
    """A name that no other process has had. A pid alone repeats in every container."""
    return b"%d-%b" % (os.getpid(), _NONCE)

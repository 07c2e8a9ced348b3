"""Which worker serves which shard.

Leases only save wasted work: two workers on one shard still commit each entry once. Every worker
answers a roll call, and works out its own fair share from the same list of those present.
"""

import os
import socket
import time
import uuid
from collections.abc import Collection
from typing import Any

from workers.config import RedisSettings
from workers.keys import Keys
from workers.storage.connection import AnyRedis
from workers.storage.link import Script

LEASE_MS = 2000
"""How long a dead worker keeps its shards and its place on the roster."""
RENEW_SECONDS = 0.6

_LEASE = Script("lease").source
_ROSTER = Script("roster").source


def fair_share(shards: int, workers: int, rank: int) -> int:
    """What is left over goes to the senior workers, so a newcomer displaces nobody needlessly."""
    return shards // workers + (rank < shards % workers)


class Leases:
    """One worker's side of the sharing."""

    def __init__(self, client: AnyRedis, settings: RedisSettings) -> None:
        self.name = f"{socket.gethostname()}:{os.getpid()}:{uuid.uuid4().hex[:4]}"
        self.now_ms = 0
        """Redis's clock at the last roll call."""
        self._member = f"{time.time_ns():020} {self.name}".encode()  # sorts by seniority
        self._client = client
        self._roster = Keys(settings.namespace, 0).roster
        self._keys = [Keys(settings.namespace, shard).lease for shard in range(settings.shards)]

    def share(self) -> int:
        """Answer the roll call, and return how many shards this worker should hold."""
        present = sorted(self._answer(LEASE_MS))
        return fair_share(len(self._keys), len(present), present.index(self._member))

    def claim(self, count: int, held: Collection[int]) -> set[int]:
        """Take up to `count` more shards, of those that no other worker holds."""
        others = [shard for shard in range(len(self._keys)) if shard not in held]
        pipeline = self._client.pipeline(transaction=False)
        for shard in others:
            pipeline.get(self._keys[shard])
        holders = zip(others, _replies(pipeline), strict=True)
        # Our own name is there when the reply to an earlier claim was lost.
        free = [shard for shard, holder in holders if holder in (None, self.name.encode())]
        return self.renew(free[:count])

    def renew(self, shards: Collection[int]) -> set[int]:
        """Return those that are still ours."""
        return self._hold(shards, LEASE_MS)

    def release(self, shards: Collection[int]) -> None:
        self._hold(shards, 0)

    def leave(self) -> None:
        """Let the others share out this worker's shards now, not when its place expires."""
        self._answer(0)

    def _answer(self, stay_ms: int) -> list[bytes]:
        self.now_ms, present = self._client.execute_command(  # type: ignore[no-untyped-call]
            "EVAL", _ROSTER, 1, self._roster, self._member, stay_ms
        )
        return list(present)

    def _hold(self, shards: Collection[int], hold_ms: int) -> set[int]:
        if not shards:
            return set()
        pipeline = self._client.pipeline(transaction=False)
        for shard in shards:
            pipeline.execute_command("EVAL", _LEASE, 1, self._keys[shard], self.name, hold_ms)
        return {shard for shard, ours in zip(shards, _replies(pipeline), strict=True) if ours}


def _replies(pipeline: Any) -> list[Any]:
    """Raises an error as Redis worded it, where redis-py would quote the whole script."""
    replies: list[Any] = pipeline.execute(raise_on_error=False)
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies

"""Which worker serves which shard.

Leases only avoid wasted work: two workers on one shard still commit each entry once. Every worker
sends a heartbeat, gets back the list of live workers, and computes its own fair share from that.
"""

import os
import socket
import time
import uuid
from collections.abc import Collection
from typing import Any, NamedTuple

from workers.config import RedisSettings
from workers.keys import Keys
from workers.storage.connection import AnyRedis
from workers.storage.link import Link, Script
from workers.storage.replies import time_us

LEASE_MS = 2000
"""How long a lease or a heartbeat lasts, and so how long a dead worker keeps its shards."""
RENEW_SECONDS = 0.6

_LEASE = Script("lease").source
_HEARTBEAT = Script("heartbeat").source


def fair_share(shards: int, workers: int, rank: int) -> int:
    """How many shards a worker should hold. The longest-running worker has rank 0.

    The remainder goes to the lowest ranks, so that a new worker takes over as little as possible.
    """
    share, remainder = divmod(shards, workers)
    return share + 1 if rank < remainder else share


class LiveWorker(NamedTuple):
    """A worker that has sent a recent heartbeat."""

    name: str
    reloads: bool
    """False for release 0.1.0, which keeps the config that it started with."""
    config_ids: list[bytes]
    """Of the configs that it has followed in the last `LEASE_MS`."""


def live_workers(client: AnyRedis, namespace: str) -> list[LiveWorker]:
    keys = Keys(namespace, 0)
    with Link(client, keys.meta) as link:
        now_ms = time_us(link.ask("TIME")()) // 1000
        beats, followers = (
            [member.split(b" ") for member in link.ask("ZRANGE", key, now_ms, "+inf", "BYSCORE")()]
            for key in (keys.heartbeats, keys.followers)
        )
    return [
        LiveWorker(name.decode(), bool(marks), [one[-1] for one in followers if one[0] == name])
        for _, name, *marks in beats
    ]


class Leases:
    """One worker's heartbeat, and its leases on shards."""

    def __init__(self, client: AnyRedis, settings: RedisSettings) -> None:
        self.name = f"{socket.gethostname()}:{os.getpid()}:{uuid.uuid4().hex[:4]}"
        self.now_ms = 0
        """Redis's clock at the last heartbeat."""
        self._member = f"{time.time_ns():020} {self.name} reloads".encode()  # sorts by start time
        self._client: Any = client
        self._heartbeats = Keys(settings.namespace, 0).heartbeats
        self._followers = Keys(settings.namespace, 0).followers
        self._keys = [Keys(settings.namespace, shard).lease for shard in range(settings.shards)]

    def heartbeat(self) -> int:
        """Send a heartbeat, and return how many shards this worker should hold."""
        live = sorted(self._send_heartbeat(LEASE_MS))
        return fair_share(len(self._keys), len(live), live.index(self._member))

    def announce(self, config_id: bytes) -> None:
        """Say which config this worker follows, for a `reload` that waits for it."""
        member = b"%b %b" % (self.name.encode(), config_id)
        self._client.execute_command("EVAL", _HEARTBEAT, 1, self._followers, member, LEASE_MS)

    def claim(self, count: int, held: Collection[int]) -> set[int]:
        """Take up to `count` more shards, of those that no other worker holds."""
        others = [shard for shard in range(len(self._keys)) if shard not in held]
        pipeline = self._client.pipeline(transaction=False)
        for shard in others:
            pipeline.get(self._keys[shard])
        holders = zip(others, _replies(pipeline), strict=True)
        # Our own name is there when the reply to an earlier claim was lost.
        free = [shard for shard, holder in holders if holder in (None, self.name.encode())]
        # If Redis's clock was set back, a dead worker's lease would last that much longer.
        for shard in set(others).difference(free):
            pipeline.pexpire(self._keys[shard], LEASE_MS, lt=True)
        _replies(pipeline)
        return self.renew(free[:count])

    def renew(self, shards: Collection[int]) -> set[int]:
        """Extend the leases, and return the shards that are still ours."""
        return self._hold(shards, LEASE_MS)

    def release(self, shards: Collection[int]) -> None:
        self._hold(shards, 0)

    def leave(self) -> None:
        """Remove our heartbeat, so that the others need not wait for it to expire."""
        self._send_heartbeat(0)

    def _send_heartbeat(self, ttl_ms: int) -> list[bytes]:
        self.now_ms, live = self._client.execute_command(
            "EVAL", _HEARTBEAT, 1, self._heartbeats, self._member, ttl_ms
        )
        return list(live)

    def _hold(self, shards: Collection[int], hold_ms: int) -> set[int]:
        if not shards:
            return set()
        pipeline = self._client.pipeline(transaction=False)
        for shard in shards:
            pipeline.execute_command("EVAL", _LEASE, 1, self._keys[shard], self.name, hold_ms)
        return {shard for shard, ours in zip(shards, _replies(pipeline), strict=True) if ours}


def _replies(pipeline: Any) -> list[Any]:
    """Run a pipeline. Errors keep Redis's wording; redis-py's own would quote the whole script."""
    replies: list[Any] = pipeline.execute(raise_on_error=False)
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies

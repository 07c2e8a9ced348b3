"""`dsfusion reload`: puts a config in force, and waits until the workers follow it."""

import time
from typing import Any

from workers.client.core import REFRESH_SECONDS
from workers.config import Config, stored_id
from workers.daemon import reloading
from workers.daemon.leases import live_workers
from workers.errors import ConfigError, UnavailableError
from workers.keys import Keys
from workers.storage.address import redact
from workers.storage.connection import AnyRedis
from workers.storage.in_force import read_id

_POLL_SECONDS = 0.05


def reload(client: AnyRedis, config: Config, force: bool = False) -> reloading.Reloaded:
    """Raises `ConfigError` if the config is refused."""
    settings = config.redis
    found: Any = client.hmget(Keys(settings.namespace, 0).meta, ["shards", "config_id"])
    if not any(found):
        raise ConfigError(
            f'redis.namespace: no worker has run in "{settings.namespace}" at '
            f"{redact(settings.url)}; a reload cannot change the url or the namespace, so correct "
            "them, or start a worker with this file"
        )
    done = reloading.reload(client, config, force)
    time.sleep(REFRESH_SECONDS if done.is_new else 0)  # by then, clients check reports by it
    return done


def wait_for_workers(client: AnyRedis, config: Config, wait_seconds: float) -> int:
    """How many workers run, once all follow the config. Raises `UnavailableError` if it is late."""
    settings, config_id = config.redis, stored_id(config.stored_json())
    deadline = time.monotonic() + wait_seconds
    while True:
        workers = live_workers(client, settings.namespace)
        late = [f"the worker {one.name}" for one in workers if config_id not in one.config_ids]
        if workers and not late:
            late = _late_shards(client, config, config_id)
        if read_id(client, settings.namespace) != config_id:
            raise UnavailableError(
                "another reload, a worker's start or a failover has replaced this config "
                "meanwhile; run this again"
            )
        if not late:
            return len(workers)
        if time.monotonic() > deadline:
            raise UnavailableError(
                f"the config is in force, but after {wait_seconds:g} s {late[0]} does not yet "
                "follow it; see the workers' logs, or run this again to wait longer"
            )
        time.sleep(_POLL_SECONDS)


def _late_shards(client: AnyRedis, config: Config, config_id: bytes) -> list[str]:
    pipeline = client.pipeline(transaction=False)
    for shard in range(config.redis.shards):
        pipeline.hget(Keys(config.redis.namespace, shard).meta, "follows")
    followed = enumerate(pipeline.execute())
    return [f"shard {shard}" for shard, its_id in followed if its_id != config_id]

"""The constructor that `Client` and `AsyncClient` share."""

from pathlib import Path
from typing import Any, Generic, TypeVar

from workers.client.core import ClientCore
from workers.client.sockets import SocketPool
from workers.config import Config, WaitReplicas

Pool = TypeVar("Pool", bound=SocketPool[Any])


class BaseClient(Generic[Pool]):
    """A client's core, and the pool of sockets that runs its operations."""

    _pool_class: type[Pool]

    def __init__(
        self,
        url: str | None = None,
        *,
        config: Config | Path | str | None = None,
        namespace: str | None = None,
        wait_replicas: WaitReplicas | None = None,
        retry_seconds: float = 10.0,
        count_refusals: bool = True,
    ) -> None:
        self._core = ClientCore(
            url, config, namespace, wait_replicas, retry_seconds, count_refusals
        )
        self._sockets = self._pool_class(self._core.redis, self._core.wait_replicas)
        self.url = self._core.url
        self.namespace = self._core.namespace

"""Makes every connection to Redis, and explains why one failed.

Replies are always RESP2 and bytes. No command is ever sent twice: after a timeout the first try
may have been applied, and only the caller knows whether a second is safe.
"""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, cast

import redis
import redis.asyncio
from redis import exceptions
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError

from workers.errors import UnavailableError
from workers.storage.address import Address, parse_url, redact
from workers.storage.certificates import remedy_for
from workers.storage.open_files import out_of_files

AnyRedis = redis.Redis | redis.RedisCluster

FAILURES = (exceptions.RedisError, exceptions.RedisClusterException)
"""Everything redis-py raises: its Cluster errors have a separate base class."""

_DEFAULTS: dict[str, Any] = {
    "protocol": 2,
    "socket_connect_timeout": 2.0,
    "socket_timeout": 5.0,  # every blocking read must wait for less than this
    "driver_info": None,  # no CLIENT SETINFO, which fills the ACL log if the user may not run it
}

_PASSING_REFUSALS = {
    "BUSY": (
        "is busy with another client's long script; wait for it, or end it with SCRIPT KILL "
        "or FUNCTION KILL"
    ),
    "LOADING": "is still loading its data; try again shortly",
    "MASTERDOWN": "is a replica that has lost its primary; give the primary's URL, or redis+sentinel://",
    "NOREPLICAS": (
        "takes no writes, because it has fewer good replicas than min-replicas-to-write; "
        "bring them back, or lower that setting"
    ),
    "READONLY": "is a read-only replica; give the primary's URL, or redis+sentinel://",
    "TRYAGAIN": "is moving one of our slots; let that finish, or run `redis-cli --cluster fix`",
    "UNBLOCKED": "became a replica during a command; try again, on the new primary",
}
"""What to say for each error code that can end by itself."""


class NotReplicated(redis.RedisError):
    """The primary has a write, but too few of its replicas have confirmed it."""


def connect(url: str) -> AnyRedis:
    """A client for any form of URL. Only a Cluster is contacted before the first command."""
    address = parse_url(url)
    options = _DEFAULTS | address.options
    options["retry"] = Retry(NoBackoff(), 0)
    if options.get("ssl"):
        # Until a reply has been read, the pool takes TLS 1.3's session tickets for stray data.
        # So let redis-py send CLIENT SETINFO. It ignores a refusal of that.
        del options["driver_info"]
    if address.kind == "cluster":
        nodes = [ClusterNode(*node) for node in address.nodes]
        # Keep the URL's names, by which nodes are found again after they all change address.
        return _Cluster(
            startup_nodes=nodes, dynamic_startup_nodes=False, require_full_coverage=False, **options
        )
    if address.kind == "sentinel":
        sentinels = redis.Sentinel(address.nodes, sentinel_kwargs=_for_sentinels(options))
        primary = sentinels.master_for(address.service, redis.Redis, _SentinelPool, **options)
        return cast(redis.Redis, primary)
    return redis.Redis(*address.nodes[0], **options)


def _for_sentinels(options: dict[str, Any]) -> dict[str, Any]:
    """Move the Sentinels' login out of `options`. They share the primary's TLS and timeouts."""
    own = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    return options | own | {"db": 0}


class _Cluster(redis.RedisCluster):
    """A client that also closes its connections to the URL's nodes, which redis-py leaves open."""

    def close(self) -> None:
        super().close()
        for node in self.nodes_manager.startup_nodes.values():
            if node.redis_connection:
                node.redis_connection.close()


class _SentinelPool(redis.SentinelConnectionPool):
    """A pool that also closes its connections to the Sentinels, which redis-py leaves open."""

    def disconnect(self, inuse_connections: bool = True) -> None:
        super().disconnect(inuse_connections)
        if inuse_connections:
            self.sentinel_manager.close()


def open_socket(client: AnyRedis, key: str) -> redis.Connection:
    """A dedicated, open connection to the primary that serves `key` right now.

    Disconnect it after any error and ask again: the primary is looked up afresh each time.
    """
    kind, options = _locate(client, key)
    socket: redis.Connection = getattr(redis, kind)(**options)
    socket.connect()
    return socket


async def open_socket_async(client: AnyRedis, key: str) -> tuple[redis.asyncio.Connection, float]:
    """`open_socket` for asyncio, and the seconds of the `time_limit` that each use needs.

    The socket has no timeout of its own. redis-py would apply that with `asyncio.wait_for`, which
    on Python 3.11 can swallow a cancellation.
    """
    kind, options = await asyncio.to_thread(_locate, client, key)
    socket = getattr(redis.asyncio, kind)(**options | {"socket_timeout": None})
    async with time_limit(
        socket, options.get("socket_connect_timeout", 0) + options["socket_timeout"]
    ):
        await socket.connect()
    return socket, options["socket_timeout"]


@asynccontextmanager
async def time_limit(socket: Any, seconds: float) -> AsyncIterator[None]:
    """Limit a use of an asyncio socket. If it does not finish, drop whatever is still unsent."""
    writer = socket._writer
    try:
        async with asyncio.timeout(seconds):
            yield
    except BaseException as error:
        if writer:  # redis-py's close would keep it open until a frozen server has read it all
            writer.transport.abort()
        if isinstance(error, TimeoutError):
            raise exceptions.TimeoutError(f"Timeout after {seconds:g} s") from None
        raise


def _locate(client: AnyRedis, key: str) -> tuple[str, dict[str, Any]]:
    """The name of the connection class for `key`'s primary, and its arguments."""
    if isinstance(client, redis.RedisCluster):
        client.nodes_manager.initialize(disconnect_startup_nodes_pools=False)
        client = client.get_redis_connection(client.get_node_from_key(key))
    pool = client.connection_pool
    options = {
        name: value
        for name, value in pool.connection_kwargs.items()
        if name in (*_DEFAULTS, "host", "port", "path", "db", "username", "password", "client_name")
        or name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
        or name in ("ssl_cert_reqs", "ssl_check_hostname")
    }
    if isinstance(pool, redis.SentinelConnectionPool):
        options["host"], options["port"] = pool.get_master_address()
    if "path" in options:
        return "UnixDomainSocketConnection", options
    tls = issubclass(pool.connection_class, redis.SSLConnection)
    return "SSLConnection" if tls else "Connection", options


def _root_cause(error: BaseException) -> BaseException:
    """A Cluster client wraps what a node answered, and calls any refusal "not enabled"."""
    while isinstance(error, exceptions.RedisClusterException):
        is_refusal = str(error).startswith("Cluster mode is not enabled")
        if not (cause := error.__context__ if is_refusal else error.__cause__):
            break
        error = cause
    return error


def reply_code(error: BaseException) -> str:
    """The first word of Redis's error reply, such as BUSY. Empty if Redis did not reply."""
    error = _root_cause(error)
    if "WAIT cannot be used with" in str(error):
        return "UNBLOCKED"
    return getattr(error, "status_code", None) or ""


def is_transient(error: BaseException) -> bool:
    """Whether a restart, a failover, a moving Cluster slot or a busy server can be the cause."""
    error = _root_cause(error)
    if isinstance(error, exceptions.AuthenticationError):
        return False
    return reply_code(error) in _PASSING_REFUSALS or isinstance(
        error,
        exceptions.ConnectionError
        | exceptions.TimeoutError
        | exceptions.ClusterError
        | exceptions.RedisClusterException,
    )


def explain_failure(error: BaseException, url: str) -> UnavailableError:
    """Turn one of `FAILURES` into an error that gives the remedy and shows no password."""
    address = parse_url(url)
    error = _root_cause(error)
    if our_own := out_of_files(error):
        return our_own
    detail = " ".join(str(error).split()).rstrip(".")
    for name in ("password", "sentinel_password"):
        if secret := address.options.get(name):
            detail = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", detail)
    return UnavailableError(f"Redis at {redact(url)} {_diagnose(error, detail[:300], address)}")


def _diagnose(error: BaseException, detail: str, address: Address) -> str:
    match error:
        case exceptions.OutOfMemoryError():
            return (
                "is full (maxmemory) and takes no more reports; running workers drain the "
                "backlog and trim their outputs, so try again; if it stays full, raise maxmemory"
            )
        case exceptions.AuthenticationError() | exceptions.AuthenticationWrongNumberOfArgsError():
            return "refused the login; give the right one, as in redis://user:password@host:6379"
        case exceptions.NoPermissionError():
            return f"denied a command ({detail}); grant the user that right with ACL SETUSER"
        case exceptions.AskError() | exceptions.ClusterCrossSlotError() if address.kind == "single":
            return "is part of a Cluster; start the URL with redis+cluster://"
        case _ if "cluster support disabled" in detail or "mode is not enabled" in detail:
            return "is not a Cluster; start the URL with redis://"
        case _ if (code := reply_code(error)) in _PASSING_REFUSALS:
            return _PASSING_REFUSALS[code]
        case _ if code == "MISCONF":
            return (
                "takes no writes, because it cannot save to its disk; free space there or fix the "
                "folder's permissions, as its log says, and it goes on by itself"
            )
        case _ if code == "DENIED":
            return "is in protected mode; give it a password, and put that in the URL"
        case _ if "max number of clients" in detail:
            return "has too many connections; close some, or raise maxclients"
        case NotReplicated():
            return f"has a write that a failover could lose: {detail}"
        case MasterNotFoundError():
            return (
                f'has no Sentinel that knows a live primary of "{address.service}"; check the '
                "name, the Sentinels' addresses and any ?sentinel_password="
            )
        case exceptions.AskError() | exceptions.ClusterError() | exceptions.RedisClusterException():
            return f"is a Cluster that cannot serve this now ({detail}); check `CLUSTER INFO`"
        case _ if "CERTIFICATE_VERIFY_FAILED" in detail:
            remedy = remedy_for(detail, "?ssl_ca_certs=FILE")
            return f"has a certificate that is not trusted ({detail}); {remedy}"
        case exceptions.ConnectionError() | exceptions.TimeoutError() | OSError():
            if "refused" in detail or "Connect call failed" in detail:
                return "cannot be reached; start it (`dsfusion up` does), or correct the URL"
            return (
                f"does not answer ({detail}); check that it is up, and the URL: its host, "
                "rediss:// for TLS and only then, and any certificate files"
            )
        case _ if "WRONGTYPE" in detail:
            return "holds something else at one of our keys; delete it, or use another namespace"
        case _ if "unknown command" in detail or "unknown subcommand" in detail:
            return (
                f"lacks a command ({detail}); use Redis 7 or later, or Valkey, with that command "
                "neither renamed nor disabled"
            )
        case _:
            return f"refused a command ({detail}); see its log"

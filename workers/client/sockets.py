"""The pools of sockets that run operations.

Each call borrows a socket of its own, so threads or tasks can share a client.
"""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any, Generic, TypeVar

import redis
import redis.asyncio

from workers.client.operations import Call, Operation, Pause, Receive, Run, Send, T, pack
from workers.config import WaitReplicas
from workers.storage.connection import (
    FAILURES,
    AnyRedis,
    open_socket,
    open_socket_async,
    time_limit,
)
from workers.storage.replicas import Commands, Confirmation, Replicas, finish

Socket = TypeVar("Socket")


def _expect_replies(socket: Any, count: int) -> Any:
    """Hand the parser an array's header, so that it reads all the replies as one, in C.

    This uses redis-py's private parser, so pyproject.toml caps its version. Reading the replies one
    by one makes `publish_many` take a fifth more CPU time, or under asyncio over twice as much.
    """
    socket._parser._reader.feed(b"*%d\r\n" % count)
    return socket


class Channel(Generic[Socket]):
    """A socket, its primary's replicas, and what is awaited of the call that it carries."""

    def __init__(self, socket: Socket, client: AnyRedis, wait_replicas: WaitReplicas) -> None:
        self.socket = socket
        self.confirmation: Confirmation | None = None
        self.awaited = 0
        self._replicas = Replicas(wait_replicas, client, socket)

    def request(self, call: Call) -> bytes:
        """The bytes to send: the call's commands, and the first that confirm its writes."""
        self.awaited = call.count
        self.confirmation = self._replicas.confirm(call.confirm_ms) if call.confirm_ms else None
        if self.confirmation is None:
            return call.packed
        commands: Any = next(self.confirmation)
        self.awaited += len(commands)
        return call.packed + b"".join(map(pack, commands))

    def accept(self, call: Call, replies: list[Any]) -> list[Any]:
        """Give the call its replies, or raise their first error. Returns the confirmation's."""
        call.replies = replies[: call.count]
        for reply in call.replies:
            # XINFO's answer for a stream that does not exist yet is no failure.
            if isinstance(reply, Exception) and str(reply) != "no such key":
                raise reply
        return replies[call.count :]


class SocketPool(Generic[Socket]):
    """Keeps the idle channels, by process and by route. A forked child needs its own."""

    def __init__(self, client: Callable[[], AnyRedis], wait_replicas: WaitReplicas) -> None:
        self._client = client
        self._wait_replicas = wait_replicas
        self._idle: defaultdict[tuple[int, str], list[Channel[Socket]]] = defaultdict(list)

    def _idle_for(self, route: str) -> list[Channel[Socket]]:
        return self._idle[os.getpid(), route]

    def _borrow(self, route: str) -> Channel[Socket] | None:
        try:
            return self._idle_for(route).pop()
        except IndexError:
            return None

    def _take_all(self) -> list[Socket]:
        sockets = []
        for _, route in list(self._idle):
            sockets += [channel.socket for channel in iter(partial(self._borrow, route), None)]
        return sockets


class Sockets(SocketPool[redis.Connection]):
    """Runs operations with blocking I/O."""

    def run(self, operation: Operation[T]) -> T:
        busy: dict[Call, Channel[redis.Connection]] = {}
        try:
            with closing(operation):
                while True:
                    step = next(operation)
                    if isinstance(step, Pause):
                        time.sleep(step.seconds)
                    elif isinstance(step, Run):
                        step.function()
                    else:
                        try:
                            self._do(step, busy)
                        except FAILURES as error:
                            step.call.error = error
                            self.close()  # what broke one socket has likely broken the idle ones
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            for channel in busy.values():  # replies may still be on their way
                channel.socket.disconnect()

    def _do(self, step: Send | Receive, busy: dict[Call, Channel[redis.Connection]]) -> None:
        call = step.call
        if isinstance(step, Send):
            if call in busy:
                busy.pop(call).socket.disconnect()
            channel = busy[call] = self._borrow(call.route) or self._open(call.route)
            channel.socket.send_packed_command([channel.request(call)], check_health=False)
            return
        channel = busy[call]
        replies = _expect_replies(channel.socket, channel.awaited).read_response()
        answer = channel.accept(call, replies)
        if channel.confirmation:
            finish(channel.confirmation, answer, partial(self._exchange, channel.socket))
        self._idle_for(call.route).append(busy.pop(call))

    def _open(self, route: str) -> Channel[redis.Connection]:
        client = self._client()
        return Channel(open_socket(client, route), client, self._wait_replicas)

    def _exchange(self, socket: redis.Connection, commands: Commands) -> Any:
        socket.send_packed_command(list(map(pack, commands)), check_health=False)
        return _expect_replies(socket, len(commands)).read_response()

    def close(self) -> None:
        for socket in self._take_all():
            socket.disconnect()


class AsyncSockets(SocketPool[redis.asyncio.Connection]):
    """Runs operations under asyncio. One that is cancelled closes the sockets that it was using."""

    _timeout_seconds: float

    async def run(self, operation: Operation[T]) -> T:
        busy: dict[Call, Channel[redis.asyncio.Connection]] = {}
        try:
            with closing(operation):
                while True:
                    step = next(operation)
                    if isinstance(step, Pause):
                        await asyncio.sleep(step.seconds)
                    elif isinstance(step, Run):
                        await asyncio.to_thread(step.function)
                    else:
                        try:
                            await self._do(step, busy)
                        except FAILURES as error:
                            step.call.error = error
                            await self.aclose()
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            for channel in busy.values():
                await channel.socket.disconnect(nowait=True)

    async def _do(
        self, step: Send | Receive, busy: dict[Call, Channel[redis.asyncio.Connection]]
    ) -> None:
        call = step.call
        if isinstance(step, Send):
            if call in busy:
                await busy.pop(call).socket.disconnect(nowait=True)
            channel = busy[call] = self._borrow(call.route) or await self._open(call.route)
            await self._send(channel.socket, channel.request(call))
            return
        channel = busy[call]
        answer = channel.accept(call, await self._receive(channel.socket, channel.awaited))
        if channel.confirmation:
            await self._finish(channel.confirmation, answer, channel.socket)
        self._idle_for(call.route).append(busy.pop(call))

    async def _open(self, route: str) -> Channel[redis.asyncio.Connection]:
        client = await asyncio.to_thread(self._client)
        socket, self._timeout_seconds = await open_socket_async(client, route)
        return Channel(socket, client, self._wait_replicas)

    async def _finish(self, steps: Confirmation, answer: Any, socket: Any) -> None:
        with suppress(StopIteration):
            while True:
                step = steps.send(answer)
                if callable(step):
                    answer = await asyncio.to_thread(step)
                else:
                    await self._send(socket, b"".join(map(pack, step)))
                    answer = await self._receive(socket, len(step))

    async def _send(self, socket: Any, data: bytes) -> None:
        async with time_limit(socket, self._timeout_seconds):
            await socket.send_packed_command([data], check_health=False)

    async def _receive(self, socket: Any, count: int) -> Any:
        async with time_limit(socket, self._timeout_seconds):
            return await _expect_replies(socket, count).read_response()

    async def aclose(self) -> None:
        for socket in self._take_all():
            await socket.disconnect(nowait=True)

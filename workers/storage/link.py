"""A pipelined connection: commands are sent ahead, and their replies are read later."""

import hashlib
from collections import deque
from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import Any, NamedTuple, Self

import hiredis
import redis

from fusion.memo import Memo
from workers.config import WaitReplicas
from workers.storage.connection import AnyRedis, open_socket
from workers.storage.replicas import Commands, Replicas, finish

_WAIT_MS = 2000
"""How long replicas may take to confirm a write."""
_before_argument = Memo[int, bytes](b"\r\n$%d\r\n".__mod__).__getitem__
"""The end of one argument, and the head of the next, by its size."""


class Script:
    """A Lua script from `lua/`, by its file's name."""

    def __init__(self, name: str) -> None:
        self.source = (files("workers.storage") / "lua" / f"{name}.lua").read_bytes()
        self.sha = hashlib.sha1(self.source, usedforsecurity=False).hexdigest()


WHEN_FULL = Script("when_full")


class Packed(NamedTuple):
    """Arguments of a command, already encoded in Redis's protocol (RESP)."""

    size: int
    """How many arguments."""
    data: bytes | memoryview

    @classmethod
    def of(cls, arguments: Sequence[Any]) -> "Packed":
        command = hiredis.pack_command(tuple(arguments))
        return cls(len(arguments), memoryview(command)[command.index(b"\n") + 1 :])

    @classmethod
    def of_fields(cls, fields: Sequence[str], values: Sequence[bytes]) -> "Packed":
        """Each field and then its value. For many, this takes a quarter of the time of `of`."""
        names = list(map(str.encode, fields))
        parts = [b"\r\n"] * (4 * len(names) + 1)
        parts[0:-1:4] = map(_before_argument, map(len, names))
        parts[1::4] = names
        parts[2::4] = map(_before_argument, map(len, values))
        parts[3::4] = values
        return cls(2 * len(names), memoryview(b"".join(parts))[2:])


class Reply:
    """The future reply to a queued command. Call it to wait for the value.

    That first reads the replies to all earlier commands, and raises the first error among them.
    """

    __slots__ = ("_link", "arrived", "then", "value")

    def __init__(self, link: "Link") -> None:
        self._link = link
        self.arrived = False
        self.value: Any = None
        self.then: Callable[[], Any] | None = None
        """What remains to be done once it has arrived. That gives the value."""

    def __call__(self) -> Any:
        while not self.arrived:
            self._link.receive()
        if self.then:
            self.value = self.then()
            self.then = None
        return self.value


class Link:
    """A connection to the primary that serves a key. After a failure, close it and open another."""

    def __init__(self, client: AnyRedis, key: str, replicas: WaitReplicas = 0) -> None:
        self._socket = open_socket(client, key)
        self._replicas = Replicas(replicas, client, self._socket)
        self._unsent: list[bytes | memoryview] = []
        self._awaited: deque[tuple[Reply, bool]] = deque()
        """Each reply, and whether an error is raised rather than kept as its value."""
        self._loaded: set[Script] = set()

    def ask(self, *command: bytes | str | int) -> Reply:
        """Queue a command. It is sent by the next `flush`, or when any reply is waited for."""
        self._unsent.append(hiredis.pack_command(command))  # type: ignore[arg-type]
        return self._expect()

    def run(self, script: Script, keys: list[str], arguments: list[Any], *more: Packed) -> Reply:
        """Queue a script. The arguments in `more` follow the others."""
        if script not in self._loaded:
            self._loaded.add(script)
            self.ask("SCRIPT", "LOAD", script.source)
        parts = Packed.of(("EVALSHA", script.sha, len(keys), *keys, *arguments)), *more
        sizes, data = zip(*parts, strict=True)
        self._unsent += b"*%d\r\n" % sum(sizes), *data
        return self._expect()

    def _expect(self, raises: bool = True) -> Reply:
        reply = Reply(self)
        self._awaited.append((reply, raises))
        return reply

    def replicate(self, write: Reply) -> Reply:
        """The write's reply, once the required replicas, if any, have confirmed the write."""
        steps = self._replicas.confirm(_WAIT_MS)
        if steps is None:
            return write
        first: Any = next(steps)
        replies = self._ask_all(first)

        def confirm() -> Any:
            finish(steps, [reply.value for reply in replies], self._exchange)
            return write.value

        replies[-1].then = confirm
        return replies[-1]

    def _ask_all(self, commands: Commands) -> list[Reply]:
        self._unsent += map(hiredis.pack_command, commands)  # type: ignore[arg-type]
        return [self._expect(raises=False) for _ in commands]

    def _exchange(self, commands: Commands) -> list[Any]:
        return [reply() for reply in self._ask_all(commands)]

    def flush(self) -> None:
        if self._unsent:
            data = b"".join(self._unsent)
            self._unsent = []
            self._socket.send_packed_command([data], check_health=False)

    def receive(self) -> None:
        """Read the oldest outstanding reply."""
        self.flush()
        reply, raises = self._awaited.popleft()
        try:
            reply.value = self._socket.read_response()
        except redis.ResponseError as error:
            if raises:
                raise
            reply.value = error
        reply.arrived = True

    def close(self) -> None:
        self._socket.disconnect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

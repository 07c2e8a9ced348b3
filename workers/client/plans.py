"""Conversations with Redis, free of any I/O.

A plan is a generator that yields what it wants done and returns its answer. The runners in
sockets.py do the steps, blocking or under asyncio.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import hiredis

T = TypeVar("T")
Command = tuple[str | bytes | int, ...]
pack: Callable[[Command], bytes] = hiredis.pack_command  # type: ignore[assignment]


@dataclass(eq=False)
class Call:
    """Pipelined commands for the primary that serves the key `lane`. Each is safe to resend."""

    lane: str
    packed: bytes
    count: int
    replies: list[Any] = field(default_factory=list)
    error: Exception | None = None

    @classmethod
    def of(cls, lane: str, *commands: Command) -> "Call":
        return cls(lane, b"".join(map(pack, commands)), len(commands))


@dataclass
class Send:
    """Write the call's commands, or set its `error`."""

    call: Call


@dataclass
class Receive:
    """Set the call's `replies`, or its `error`."""

    call: Call


@dataclass
class Pause:
    seconds: float


Plan = Generator[Send | Receive | Pause, None, T]

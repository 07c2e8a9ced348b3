"""Parsers for parts of Redis's replies: flat maps, stream ids and the time."""

from collections.abc import Sequence
from typing import Any

_LAST_SEQUENCE = (1 << 64) - 1


def as_dict(flat: Sequence[Any]) -> dict[bytes, Any]:
    """A reply that alternates names and values."""
    return dict(zip(flat[::2], flat[1::2], strict=True))


def id_order(entry_id: bytes | str) -> tuple[int, int]:
    """A stream entry's id as (milliseconds, sequence number)."""
    text = entry_id.decode() if isinstance(entry_id, bytes) else entry_id
    milliseconds, _, sequence = text.partition("-")
    return int(milliseconds), min(int(sequence), _LAST_SEQUENCE)


def id_after(entry_id: bytes) -> bytes:
    """The smallest id that is greater than this one."""
    milliseconds, sequence = id_order(entry_id)
    return b"%d-%d" % divmod((milliseconds << 64) + sequence + 1, 1 << 64)


def id_before(entry_id: bytes) -> bytes:
    """The greatest id that is smaller than this one."""
    milliseconds, sequence = id_order(entry_id)
    return b"%d-%d" % divmod((milliseconds << 64) + sequence - 1, 1 << 64)


def time_us(reply: Sequence[Any]) -> int:
    """The reply to TIME, in Unix microseconds."""
    return int(reply[0]) * 1_000_000 + int(reply[1])

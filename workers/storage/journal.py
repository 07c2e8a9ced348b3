"""The entries of a shard's `journal` stream: what one commit consumed, and what came of it.

An entry has these fields:

number      it is one more than that of the entry before, so a reader can tell that one is missing
consumed    how many evidence entries the shard had consumed before this commit
journaled   how many of those were consumed with history on
data        a `CommitRecord`, as MessagePack in a Zstandard frame

A result depends on all that its entity has had, so a record also holds some entities' whole states.
From such a *snapshot* and the reports after it, the engine gives each later result again.
"""

import threading
import zlib

import msgspec
import zstandard

from fusion.mute import Mute
from workers.errors import ConfigError
from workers.storage.replies import id_order

JOURNAL_FORMAT = 1
_SEQUENCE_BITS = 20


class FrameRecord(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """One frame's part of a commit."""

    frame: str
    config: int
    """The `settings_id` of the settings that it ran under."""
    time_us: int
    """No snapshot holds for an earlier time than this."""
    snapshots: dict[str, bytes]
    """States before the reports below; empty for an entity that had none."""
    ids: list[bytes] = []
    data: list[bytes] = []
    arrivals_us: bytes = b""
    """An i64 for each report."""
    outcomes: bytes = b""
    """For each report, the least of its readings' indexes of OUTCOMES. Above those is rejected."""
    first_row: int = 0
    """Under `learn`: how many reports the epoch has had before, which shows if any is missing."""
    reading_outcomes: dict[int, bytes] = {}
    """By a report's index, the outcome of each of its `values`, if they are not all the same."""


class EpochRecord(msgspec.Struct, array_like=True, gc=False):
    """The start of an *epoch* of a frame, in which each entity's first report has a snapshot."""

    frame: str
    settings: str
    """As JSON."""
    digest: str
    """Of the whole config."""
    shards: int
    switched_us: int
    """When the shard last switched to another config."""
    woken_us: int
    """The time that timers had run to."""
    shared: bytes
    """A `Shared`, as MessagePack."""
    follows_verdict: bool = False
    """Whether this commit changed the verdict on a source across entities."""


class Shared(msgspec.Struct, array_like=True):
    """What results depend on besides an entity's own state and reports."""

    sources: dict[int, bytes] = {}
    """The frame's source statistics."""
    mutes: list[tuple[tuple[str | None, str], int]] = []
    """The items of its `MuteEnds`."""


class CommitRecord(msgspec.Struct, array_like=True, gc=False):
    """What history keeps of one commit. New fields go at the end, with a default."""

    format: int
    consumed: int
    """Evidence entries, including those that were forwarded or reached no frame."""
    since_us: int
    until_us: int
    """With `since_us`, the bounds of its arrivals and of its results' times."""
    clock_us: int
    """Redis's time after its entries were read."""
    frames: list[FrameRecord]
    changes: list[bytes]
    health: list[bytes]
    epochs: list[EpochRecord]
    """Those that start after this commit."""
    mute: Mute | None = None
    """The one that it consumed, which arrived at `since_us`."""


pack_record = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(CommitRecord).decode


class _Compressors(threading.local):
    """One for each thread, since making one takes longer than a small record does."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1).compress


_compressors = _Compressors()


def compress(packed: bytes) -> bytes:
    return _compressors.compress(packed)


def read_record(data: bytes) -> CommitRecord:
    record = _unpack(zstandard.decompress(data))
    if record.format > JOURNAL_FORMAT:
        raise ConfigError(
            f"Redis holds journal format {record.format}, and this release reads up to "
            f"{JOURNAL_FORMAT}; upgrade dsfusion"
        )
    return record


def settings_id(settings_json: str) -> int:
    return zlib.crc32(settings_json.encode())


def position_of(entry_id: bytes | str) -> int:
    """A stream id as one number, in the same order. It is the `batch` column of history."""
    milliseconds, sequence = id_order(entry_id)
    return milliseconds << _SEQUENCE_BITS | min(sequence, (1 << _SEQUENCE_BITS) - 1)


def id_at(position: int) -> str:
    return "{}-{}".format(*divmod(position, 1 << _SEQUENCE_BITS))


def time_at(position: int) -> int:
    """When the entry was added, in microseconds."""
    return 1000 * (position >> _SEQUENCE_BITS)

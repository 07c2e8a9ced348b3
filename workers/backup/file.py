"""A backup file: the Redis commands that build a namespace again, whatever its name or server.

It has a first line with the format, then blocks, then the SHA-256 of all that. A block is its size
in four bytes, and a Zstandard frame of MessagePack. Each is a `Change`, except the last, which
is the `BackupSummary`.
"""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

import msgspec
import zstandard

from fusion.errors import InputError
from workers.files import put_in_place

_NAME = b"dsfusion backup "
_FIRST_LINE = _NAME + b"1\n"
_DIGEST_BYTES = 32

Command = Literal[
    "SET", "RPUSH", "SADD", "HSET", "HDEL", "ZADD", "XADD", "XTRIM", "XSETID", "XGROUP CREATE"
]


class Change(msgspec.Struct, array_like=True, tag=True):
    """Some calls of one command, on one key."""

    shard: int
    name: bytes
    """The key, without its namespace and shard."""
    command: Command
    calls: list[list[bytes]]
    """The arguments after the key, for each call."""


class BackupSummary(msgspec.Struct, array_like=True, tag=True):
    """What a backup holds."""

    time_us: int = 0
    shards: int = 0
    entities: int = 0
    unread: int = 0


_decode = msgspec.msgpack.Decoder(Change | BackupSummary).decode


def is_backup(path: Path) -> bool:
    """Whether a file starts as a backup does."""
    with path.open("rb") as file:
        return file.read(len(_NAME)) == _NAME


class BackupWriter:
    """Adds blocks to a file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.digest = hashlib.sha256(_FIRST_LINE)
        file.write(_FIRST_LINE)

    def add(self, block: Change | BackupSummary) -> None:
        frame = zstandard.compress(msgspec.msgpack.encode(block), 1)
        data = len(frame).to_bytes(4) + frame
        self.digest.update(data)
        self._file.write(data)


@contextmanager
def writing(path: Path) -> Iterator[BackupWriter]:
    """The file gets its name, and replaces an older backup, only once it is whole and on disk."""
    if path.exists() and not (path.is_file() and (is_backup(path) or not path.stat().st_size)):
        raise InputError(f"FILE: {path} exists and is not a backup; give another name")
    target = path.resolve()
    try:
        descriptor, draft = tempfile.mkstemp(".part", f"{target.name}.", target.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                yield (writer := BackupWriter(file))
                file.write(writer.digest.digest())
            put_in_place(Path(draft), target)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"FILE: cannot write {path} ({error.strerror}); make room, or give another folder"
        ) from None


class BackupReader:
    """An open file, all of which has been checked. Raises `InputError` if it is not whole."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._end = os.fstat(file.fileno()).st_size - _DIGEST_BYTES
        first_line = file.readline(64)
        if not first_line.startswith(_NAME):
            raise InputError(
                f"FILE: {file.name} is not a backup; give a file that `dsfusion backup` wrote"
            )
        digest = hashlib.sha256(first_line)
        while file.tell() < self._end:
            digest.update(file.read(min(1 << 20, self._end - file.tell())))
        if file.read() != digest.digest():
            raise InputError(
                f"FILE: {file.name} is damaged or was cut short, so nothing was restored; "
                "copy it again, or give another backup"
            )
        if first_line != _FIRST_LINE:
            raise InputError(f"FILE: a later release wrote {file.name}; upgrade dsfusion")
        self.id = digest.hexdigest().encode()
        *_, last = self._starts()
        self.summary: BackupSummary = self._block(last)

    def changes(self) -> Iterator[Change]:
        return (one for one in map(self._block, self._starts()) if isinstance(one, Change))

    def _starts(self) -> Iterator[int]:
        start = len(_FIRST_LINE)
        while start < self._end:
            yield start
            start += 4 + self._size_at(start)

    def _size_at(self, start: int) -> int:
        self._file.seek(start)
        return int.from_bytes(self._file.read(4))

    def _block(self, start: int) -> Any:
        return _decode(zstandard.decompress(self._file.read(self._size_at(start))))

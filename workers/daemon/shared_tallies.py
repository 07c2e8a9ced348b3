"""Tallies in a file that a supervisor and its children all map, so that they outlive a child.

The file has a part for each set of names: the sizes of a config's JSON and of its records, that
JSON, and a record for each shard. Parts are only ever added, under a lock.
"""

import fcntl
import mmap
import os
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from workers.config import Config
from workers.shard.tally import Tallies, Tally, names_of, tally_dtype

_SIZES = struct.Struct("qq")


class SharedTallies(Tallies):
    """The tallies in the file `fd`. `config` gives the settings that no reload can change."""

    def __init__(self, config: Config, fd: int) -> None:
        super().__init__()
        self._config = config
        self._fd = fd
        self._end = 0
        """Where the parts end that have been read."""
        self._lock = threading.Lock()

    def of(self, config: Config) -> list[Tally]:
        if names_of(config) not in self._by_names:
            with self._locked():
                self._read_parts()
                if names_of(config) not in self._by_names:
                    self._add_part(config)
                    self._read_parts()
        return super().of(config)

    def others(self, config: Config) -> list[tuple[Config, list[Tally]]]:
        with self._lock:
            self._read_parts()
        return super().others(config)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._lock:
            fcntl.lockf(self._fd, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.lockf(self._fd, fcntl.LOCK_UN)

    def _sizes(self) -> tuple[int, ...]:
        """The two sizes of the next part, or zeros if there is none."""
        return _SIZES.unpack(os.pread(self._fd, _SIZES.size, self._end).ljust(_SIZES.size, b"\0"))

    def _add_part(self, config: Config) -> None:
        """The sizes are written last, so a part does not exist if its writer is killed."""
        text = config.stored_json()
        text += b" " * (-len(text) % 8)
        size = tally_dtype(config).itemsize * config.redis.shards
        os.ftruncate(self._fd, self._end)
        os.ftruncate(self._fd, self._end + _SIZES.size + len(text) + size)
        os.pwrite(self._fd, text, self._end + _SIZES.size)
        os.pwrite(self._fd, _SIZES.pack(len(text), size), self._end)

    def _read_parts(self) -> None:
        while True:
            text_size, size = self._sizes()
            if not text_size:
                return
            start = self._end + _SIZES.size + text_size
            config = self._config.with_stored(os.pread(self._fd, text_size, start - text_size))
            skipped = start % mmap.ALLOCATIONGRANULARITY
            memory = mmap.mmap(self._fd, skipped + size, offset=start - skipped)
            records = np.frombuffer(memory, tally_dtype(config), offset=skipped)
            self._by_names[names_of(config)] = config, [Tally(config, one) for one in records]
            self._end = start + size

"""Follows edits of a config file, for the tables that are not stored in Redis."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path

from workers.config import Config, ConfigFile
from workers.errors import ConfigError

POLL_SECONDS = 0.25

log = logging.getLogger(__name__)


class FileEdits:
    """Tells when a file is to be read: once it has stayed the same for one poll, not mid-write."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._applied: tuple[int, ...] | None = None
        self._seen: tuple[int, ...] | None = None

    def poll(self) -> bool:
        """True once for the file as it is at first, and once after each edit."""
        before = self._seen
        try:
            found = self._path.stat()
            self._seen = found.st_ino, found.st_size, found.st_ctime_ns
        except OSError:
            self._seen = ()
        is_new = self._seen == before != self._applied
        if is_new:
            self._applied = self._seen
        return is_new


async def follow_edits(file: ConfigFile, apply: Callable[[Config], Awaitable[None]]) -> None:
    """Apply the file, and again after each edit. Never returns. `apply` may raise `ConfigError`."""
    edits = FileEdits(file.path)
    while True:
        if edits.poll():
            try:
                await apply(await asyncio.to_thread(file.load))
            except ConfigError as error:
                log.error("the edited config file is not used", extra={"cause": str(error)})
        await asyncio.sleep(POLL_SECONDS)

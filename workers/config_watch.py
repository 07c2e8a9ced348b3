"""Follows edits of a config file, for the tables that are not stored in Redis."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from workers.config import Config, ConfigFile
from workers.errors import ConfigError

POLL_SECONDS = 0.25

log = logging.getLogger(__name__)


async def follow_edits(file: ConfigFile, apply: Callable[[Config], Awaitable[None]]) -> None:
    """Apply the file, and again after each edit. Never returns. `apply` may raise `ConfigError`.

    A file is read once it has stayed the same for one poll, so not while it is being written.
    """
    applied = seen = None
    while True:
        before = seen
        seen = _version(file)
        if seen == before != applied:
            applied = seen
            try:
                await apply(await asyncio.to_thread(file.load))
            except ConfigError as error:
                log.error("the edited config file is not used", extra={"cause": str(error)})
        await asyncio.sleep(POLL_SECONDS)


def _version(file: ConfigFile) -> tuple[int, ...]:
    try:
        found = file.path.stat()
    except OSError:
        return ()
    return found.st_ino, found.st_size, found.st_ctime_ns

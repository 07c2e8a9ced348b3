"""Locks files, and replaces them so that a crash leaves the old one or the whole new one."""

import fcntl
import os
import time
from pathlib import Path
from typing import IO


def try_lock(file: IO[str], wait_seconds: float = 0) -> bool:
    """Take an exclusive lock until the file is closed. False if another holds it for that long."""
    deadline = time.monotonic() + wait_seconds
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.02)


def put_in_place(draft: Path, path: Path) -> None:
    """Give a finished file its name. Both are on disk when this returns."""
    _sync(draft)
    draft.replace(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

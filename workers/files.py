"""Writes files so that a crash leaves either the old one or the whole new one."""

import os
from pathlib import Path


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

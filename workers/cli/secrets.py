"""Secrets come from the environment or a file: a flag would show in the list of processes."""

import os
from pathlib import Path


def read_secret(file: Path | None, variable: str) -> str | None:
    """The file's text if there is a file, else the variable's, without its line end."""
    if file:
        return file.read_text(encoding="utf-8-sig").strip("\r\n")
    return os.environ.get(variable, "").strip("\r\n") or None

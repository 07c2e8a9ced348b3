"""What a user can say about a table, where the file itself does not."""

from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase

Note = Callable[[str], None]
"""Tells the user of a choice that was made, in one line."""


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to read a table. Name a column by its header, in any case, or its number from 1."""

    time: str | None = None
    entity: str | None = None
    ignore: tuple[str, ...] = ()
    header: bool | None = None
    encoding: str = "utf-8-sig"
    timezone: str | None = None
    sheet: str | None = None
    day_first: bool | None = None
    source: str | None = None
    value: str | None = None
    as_entity: str | None = None

    def ignores(self, source: str) -> bool:
        """Whether `ignore` names a source of a long table, or has a glob that matches it."""
        globs = (glob.strip().casefold() for given in self.ignore for glob in given.split(","))
        return source in self.ignore or any(fnmatchcase(source.casefold(), glob) for glob in globs)

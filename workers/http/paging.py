"""The filter of a list of entities, and the cursor from which a page of it starts."""

import base64
from contextlib import suppress
from typing import NamedTuple

import msgspec

from fusion.errors import InputError, show


class Filter(NamedTuple):
    """Which entities a listing wants."""

    status: str | None = None
    decisions: tuple[str | None, ...] = ()
    """Empty for any."""
    search: str = ""


class Cursor(NamedTuple):
    """A point in a listing. When the order is by name, every rank is 0."""

    rank: int
    entity: str

    def text(self, order: str) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode((order, *self))).decode().strip("=")


def read_cursor(text: str, order: str) -> Cursor | None:
    """None for the first page."""
    if not text:
        return None
    with suppress(ValueError):
        data = base64.urlsafe_b64decode(text + "==")
        its_order, rank, entity = msgspec.json.decode(data, type=tuple[str, int, str])
        if its_order == order and 0 <= rank < 1 << 16:
            return Cursor(rank, entity)
    detail = f"after: {show(text)} is not a cursor for this order; give the `next` of a page"
    raise InputError(detail, "bad_query")

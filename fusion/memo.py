"""A bounded memo whose hits cost one dict lookup, for `map(memo.__getitem__, column)`."""

from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Memo(dict[K, V]):
    """Remembers `compute(key)`, and starts afresh when it holds `limit` keys."""

    def __init__(self, compute: Callable[[K], V], limit: int = 1 << 14) -> None:
        self._compute = compute
        self._limit = limit

    def __missing__(self, key: K) -> V:
        if len(self) >= self._limit:
            self.clear()
        value = self[key] = self._compute(key)
        return value

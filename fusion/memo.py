"""A bounded memo whose hits cost one dict lookup, for `map(memo.__getitem__, column)`."""

from collections.abc import Callable
from typing import TypeVar

from fusion.errors import InputError

K = TypeVar("K")
V = TypeVar("V")


class Memo(dict[K, V]):
    """Remembers `compute(key)` or its `InputError`, and forgets everything at `limit` keys.

    A key longer than `longest_key` is computed each time, so that what is remembered stays small.
    """

    def __init__(
        self, compute: Callable[[K], V], limit: int = 1 << 14, longest_key: int = 2048
    ) -> None:
        self._longest_key = longest_key
        self._compute = compute
        self._limit = limit
        self._errors: dict[K, tuple[str, str]] = {}

    def __missing__(self, key: K) -> V:
        if key in self._errors:
            raise InputError(*self._errors[key])
        if len(str(key)) > self._longest_key:
            return self._compute(key)
        if len(self) + len(self._errors) >= self._limit:
            self.clear()
            self._errors.clear()
        try:
            value = self[key] = self._compute(key)
        except InputError as error:
            self._errors[key] = str(error), error.reason
            raise
        return value

"""A short text in Redis, such as a position, that can be saved even when Redis is full."""

from typing import Any

from redis.exceptions import OutOfMemoryError

from workers.storage.link import WHEN_FULL


class SavedText:
    """One string key that has one writer."""

    def __init__(self, redis: Any, key: str) -> None:
        self._redis = redis
        self._key = key
        self._text: str = (redis.get(key) or b"").decode()

    def get(self) -> str:
        """Empty if none was ever saved."""
        return self._text

    def set(self, text: str) -> None:
        if text == self._text:
            return
        try:
            self._redis.set(self._key, text)
        except OutOfMemoryError:  # only then does the user need the right to run scripts
            self._redis.eval(WHEN_FULL.source, 1, self._key, "SET", text)
        self._text = text

    def setdefault(self, text: str) -> str:
        self.set(self._text or text)
        return self._text

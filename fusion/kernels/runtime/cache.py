"""The cache of compiled kernels on disk. It only saves time, so no fault in it is an error."""

import hashlib
import pickle
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache
from numba.core.serialize import dumps

from fusion import limits

SOURCE_FILES = [Path(limits.__file__), *sorted(Path(__file__).parents[1].rglob("*.py"))]
"""Every file that compiled code can come from."""
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in SOURCE_FILES)).hexdigest()

_has_warned = False


def open_cache(function: Callable[..., Any]) -> Any:
    """The cache for one function, in the first of numba's folders that can be written."""
    try:
        return _DiskCache(function)
    except RuntimeError:
        return _NoCache()


def _warn_once(message: str) -> None:
    """Python's own filter would repeat it, because numba resets that in each compile."""
    global _has_warned
    if not _has_warned:
        _has_warned = True
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def _warn_unsaved(cause: str) -> None:
    _warn_once(
        f"compiled kernels cannot be saved ({cause}), so each start compiles them again; "
        "set NUMBA_CACHE_DIR to a writable folder with free space"
    )


class _NoCache(NullCache):  # type: ignore[misc]
    """Stands in when no folder can be written."""

    def save_overload(self, signature: Any, compiled: Any) -> None:
        _warn_unsaved("no cache folder is writable")


class _DiskCache(FunctionCache):  # type: ignore[misc]
    """numba's cache notices a change to a function's own file only. This one notices any."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, _DIGEST)
        self._is_damaged = False

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), numba.config.BOUNDSCHECK

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # Not `load_overload`: it first imports all that a compile needs, for half a second.
            return self._load_overload(signature, context)
        except Exception:  # a damaged pickle can raise anything
            self._is_damaged = True
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception as error:  # it reads the index first, which may still be damaged
            _warn_unsaved(f"{self.cache_path}: {getattr(error, 'strerror', error)}")
        if self._is_damaged:
            _warn_once(
                f"a compiled kernel in {self.cache_path} could not be read, and was replaced; "
                "if this happens again, set NUMBA_CACHE_DIR to a folder on another disk"
            )


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Stores machine code with a checksum and its key, so that wrong code is never run.

    numba writes its index first and reuses file names. After a failed write, the index can
    therefore name a file that holds older code.
    """

    def save(self, key: Any, code: Any) -> None:
        data = dumps((_DIGEST, key, code))
        super().save(key, (hashlib.sha256(data).digest(), data))

    def load(self, key: Any) -> Any:
        if not (found := super().load(key)):
            return None
        checksum, data = found
        if hashlib.sha256(data).digest() != checksum:
            raise ValueError("the checksum is wrong")
        digest, its_key, code = pickle.loads(data)
        return code if (digest, its_key) == (_DIGEST, key) else None

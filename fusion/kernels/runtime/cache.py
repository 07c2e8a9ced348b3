"""The cache of compiled kernels on disk. It only saves time, so no fault in it is an error."""

import hashlib
import os
import pickle
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Event
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps

from fusion import limits

SOURCE_FILES = [Path(limits.__file__), *sorted(Path(__file__).parents[1].rglob("*.py"))]
"""Every file that compiled code can come from."""
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in SOURCE_FILES)).hexdigest()

PREBUILT = "DSFUSION_PREBUILT_KERNELS"
"""The variable that names a cache folder which is only read, such as that of an image."""
_LONGEST_WAIT_SECONDS = 120
"""For another process's compile. That process may have been stopped."""
_TRIES_PER_SECOND = 20

_has_warned = False


def use_cache(compiled: Any, function: Callable[..., Any]) -> None:
    """Give what compiles a function its cache, in the first of numba's folders that is writable."""
    try:
        cache = compiled._cache = _DiskCache(function)
    except RuntimeError:
        compiled._cache = _NoCache()
        return
    load_or_compile = compiled.compile

    def compile_in_turn(*signature: Any) -> Any:
        with global_compiler_lock, cache.turn:
            return load_or_compile(*signature)

    compiled.compile = compile_in_turn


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
        self._prebuilt = None
        if folder := os.environ.get(PREBUILT):
            own = self._impl.locator.get_suitable_cache_subpath(function.__code__.co_filename)
            self._prebuilt = _CheckedFiles(Path(folder, own), self._impl.filename_base, _DIGEST)
        self.turn = ExitStack()
        """Holds the right to compile, so that processes that start together compile once."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), numba.config.BOUNDSCHECK

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba's own first imports all that a compile needs, which takes half a second."""
        if self._prebuilt:
            with suppress(Exception):
                if code := self._prebuilt.load(self._index_key(signature, context.codegen())):
                    return self._impl.rebuild(context, code)
        if loaded := self._load_saved(signature, context):
            return loaded
        with suppress(OSError):
            self._wait_for_turn()
        return self._load_saved(signature, context)

    def _wait_for_turn(self) -> None:
        if sys.platform == "win32":
            return
        import fcntl

        path = Path(self.cache_path, f"{self._impl.filename_base}.lock")
        file = self.turn.enter_context(path.open("w"))
        for _ in range(_TRIES_PER_SECOND * _LONGEST_WAIT_SECONDS):
            with suppress(BlockingIOError, PermissionError):
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            Event().wait(1 / _TRIES_PER_SECOND)

    def _load_saved(self, signature: Any, context: Any) -> Any:
        try:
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

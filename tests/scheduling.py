"""A pytest plugin that keeps the cores busy, with no work done twice."""

import fcntl
import gc
from pathlib import Path

from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher

FIRST = [
    "tests/faults/test_upgrade.py",
    "tests/engine/test_oracle.py",
    "tests/test_docs.py",
    "tests/client/test_embedded.py",
    "tests/engine/test_random_traffic.py",
    "tests/faults/test_limits.py",
    "tests/sensing/test_fit_quality.py",
    "tests/deploy/test_tutorial.py",
]
"""Files that compile or install something of their own, or that are long enough to end last."""


def pytest_collection_modifyitems(items):
    ranks = {path: rank for rank, path in enumerate(FIRST)}
    items.sort(key=lambda item: ranks.get(item.nodeid.partition("::")[0], len(FIRST)))


def in_turn(compile):
    """A process waits for any other that is compiling the same kernel, and then loads it."""

    def compile_in_turn(kernel, *arguments):
        if not (folder := kernel._cache.cache_path):
            return compile(kernel, *arguments)
        with global_compiler_lock, Path(folder, f"{kernel.__name__}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return compile(kernel, *arguments)

    return compile_in_turn


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk every module and test


def pytest_configure():
    gc.set_threshold(20_000)  # as in a worker
    Dispatcher.compile = in_turn(Dispatcher.compile)
    CFunc.compile = in_turn(CFunc.compile)

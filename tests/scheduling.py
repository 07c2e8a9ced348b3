"""A pytest plugin that keeps the cores busy."""

import gc

FIRST = [
    "tests/faults/test_upgrade.py",
    "tests/engine/test_oracle.py",
    "tests/docs/test_examples.py",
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


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk every module and test


def pytest_configure():
    gc.set_threshold(20_000)  # as in a worker

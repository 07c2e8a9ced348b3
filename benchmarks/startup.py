"""How long each way in takes to start."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import (
    FIRST_VERSION,
    Row,
    best_seconds,
    dsfusion,
    first_release,
    progress,
    python,
)
from benchmarks.traffic import KEYS, Shape, load, server, write_config
from tests import releases
from workers.storage.connection import connect

SHAPE = Shape(1)


def first_result_seconds(url: str, config: Path, tree: Path, **variables: str) -> float:
    """From starting a worker to the result of a waiting report."""
    load(url, SHAPE.entries())
    command = [sys.executable, "-m", "workers", "worker", "--metrics-port", "0", "-c", config]
    environment, start = os.environ | variables, time.perf_counter()
    with (
        subprocess.Popen(command, cwd=tree, env=environment, stderr=subprocess.DEVNULL) as worker,
        connect(url) as redis,
    ):
        try:
            while not redis.xread({KEYS.results: 0}, block=1000):
                assert worker.poll() is None, "the worker ended"
            return time.perf_counter() - start
        finally:
            worker.terminate()


def in_container(url: str, config: Path, folder: Path) -> Iterator[Row]:
    """Kernels are compiled and found as in deploy/Dockerfile, with an empty cache at each start."""
    progress("compiling as the image does")
    built, image = str(folder / "image"), {"NUMBA_CPU_NAME": "generic"}
    python("-m", "workers.daemon.precompile", **image, NUMBA_CACHE_DIR=built)
    image["DSFUSION_PREBUILT_KERNELS"] = built
    seconds = first_result_seconds(
        url, config, releases.ROOT, **image, NUMBA_CACHE_DIR=str(folder / "worker")
    )
    yield Row("First result, container", "s", seconds, target="<2")
    used = dsfusion(
        "explain", "track-0", "-c", config, **image, NUMBA_CACHE_DIR=str(folder / "lookup")
    )
    yield Row("First `explain`, container", "s", used.seconds, target="<2")


def run() -> Iterator[Row]:
    floor, helping = best_seconds(
        partial(python, "-c", "import click, redis, pydantic"), partial(dsfusion, "--help")
    )
    yield Row("`--help`", "ms", 1000 * helping, "importing its libraries", 1000 * floor, "≤2x")
    with tempfile.TemporaryDirectory() as name, server() as url:
        folder = Path(name)
        config = write_config(folder, url, SHAPE.frames())
        ours, theirs = (
            first_result_seconds(url, config, tree, NUMBA_CACHE_DIR=str(folder / "empty"))
            for tree in (releases.ROOT, first_release())
        )
        yield Row("First result after installing", "s", ours, FIRST_VERSION, theirs, "≤1x")
        yield from in_container(url, config, folder)

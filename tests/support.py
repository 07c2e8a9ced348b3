"""Helpers that tests share. The fixtures built on them are in conftest.py."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from click.testing import CliRunner

from workers.cli import main
from workers.config import load_config
from workers.keys import Keys

ROOT = Path(__file__).parent.parent
DSFUSION = [sys.executable, "-m", "workers"]

VEHICLE = """
[frames.vehicle]
hypotheses = ["car", "truck", "bus"]
ttl = "1h"
"""


def write_config(path, frames=VEHICLE, **redis):
    """Write `frames` (TOML) under a [redis] table made of the keywords, and return the path."""
    settings = "".join(f"{name} = {json.dumps(value)}\n" for name, value in redis.items())
    path.write_text(f"[redis]\n{settings}\n{frames}", encoding="utf-8")
    return path


def cli(*arguments, input=None, env=None):
    """Run a command in this process. The result has `exit_code`, `stdout` and `stderr`."""
    return CliRunner().invoke(
        main,
        [str(argument) for argument in arguments],
        input=input,
        env={"COLUMNS": "160", **(env or {})},
        catch_exceptions=False,
    )


@contextmanager
def cli_process(*arguments, env=None, **popen):
    """Run a command as a process, which gets SIGTERM at the end if it is still there."""
    command = [*DSFUSION, *map(str, arguments)]
    with subprocess.Popen(command, env=os.environ | (env or {}), **popen) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(15)
            finally:
                process.kill()


def worker_process(config_path, *arguments, **popen):
    """A worker as a process, with no metrics port unless `arguments` name one."""
    return cli_process("worker", "--config", config_path, "--metrics-port", 0, *arguments, **popen)


def _worker(config, **options):
    from workers.daemon.worker import Worker

    return Worker(load_config(config) if isinstance(config, Path) else config, **options)


@contextmanager
def worker_thread(config):
    """A worker in this process, which saves loading the kernels again. Takes a path or a Config."""
    from workers.shard.loop import warm

    worker = _worker(config)
    warm(worker.config)  # so that no deadline of the test has to allow for a compile
    thread = threading.Thread(target=worker.run, daemon=True)
    thread.start()
    try:
        yield worker
    finally:
        worker.stop()
        thread.join(120)
        assert not thread.is_alive(), "the worker did not stop"


def drain(config):
    """Process all waiting input in this process. Takes a path or a Config."""
    _worker(config, drain=True).run()


def wait_for(condition, seconds=90):
    """The first true value of `condition()`. The default allows for a first compile."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.02)
    return value


def send(redis, namespace, *reports, shard=0):
    """Add reports (dicts, or raw bytes) as any producer would, and return the entries' ids."""
    key = Keys(namespace, shard).evidence
    entries = [report if isinstance(report, bytes) else json.dumps(report) for report in reports]
    return [redis.xadd(key, {"data": entry}).decode() for entry in entries]


def read_stream(redis, key):
    """The JSON in the `data` field of each entry."""
    return [json.loads(fields[b"data"]) for _, fields in redis.xrange(key)]

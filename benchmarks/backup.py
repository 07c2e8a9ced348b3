"""`backup` beside a worker at full speed, and `restore`: time, memory, and how long Redis waits."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import tomli_w

from benchmarks.traffic import KEYS, Shape, load, server
from workers.storage.connection import connect

DSFUSION = [sys.executable, "-m", "workers"]


def measured(url: str, *arguments: str | Path) -> str:
    """Run a command, and give its cells. Redis times its own commands, and the worker's too."""
    with connect(url) as redis:
        redis.config_set("slowlog-log-slower-than", 1000, "slowlog-max-len", 100_000)
        redis.slowlog_reset()
        start = time.perf_counter()
        process = subprocess.Popen([*DSFUSION, *arguments], stdout=subprocess.DEVNULL)
        peak_kb = 0
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak_kb = max(peak_kb, int((status.partition("VmHWM:")[2] or "0").split()[0]))
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        assert ended[1] == 0
        longest_us = max([1000, *(one["duration"] for one in redis.slowlog_get(-1))])
    cpu_seconds = ended[2].ru_utime + ended[2].ru_stime
    return f"{seconds:.1f} s | {cpu_seconds:.1f} s | {peak_kb >> 10} MB | {longest_us // 1000} ms"


def run(scale: float = 1.0) -> Iterator[str]:
    entities = int(500_000 * scale)
    shape = Shape(4 * entities, entities=entities, frame={"results": "off"})
    with server() as url, tempfile.TemporaryDirectory() as folder, connect(url) as redis:
        config, file = Path(folder, "dsfusion.toml"), Path(folder, "backup")
        frame = {"hypotheses": shape.names, "ttl": shape.ttl} | shape.frame
        config.write_text(tomli_w.dumps({"redis": {"url": url}, "frames": {"bench": frame}}))
        load(url, shape.entries())
        command = [*DSFUSION, "worker", "-c", config, "--metrics-port", "0", "--drain"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL):
            while redis.xlen(KEYS.evidence) > entities:
                time.sleep(0.01)
            saved = measured(url, "backup", file, "-c", config)
        redis.flushall()
        restored = measured(url, "restore", file, "-c", config)
        megabytes = file.stat().st_size >> 20
    yield "| Command | Time | Its CPU | Its memory | Longest command in Redis | File |"
    yield "|---|--:|--:|--:|--:|--:|"
    yield f"| `backup` | {saved} | {megabytes} MB |"
    yield f"| `restore` | {restored} | |"

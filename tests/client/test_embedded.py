import os
import signal
import socket
import subprocess
import sys

import pytest

from workers import UnavailableError
from workers.local.packages import install
from workers.local.server import VALKEY, find_server, free_port, run_server
from workers.storage.connection import connect


def test_the_server_is_private_durable_and_stopped(tmp_path):
    with run_server(tmp_path) as server, connect(server.url) as redis:
        assert redis.config_get("bind", "appendonly", "maxmemory-policy") == {
            "bind": "127.0.0.1",
            "appendonly": "yes",
            "maxmemory-policy": "noeviction",
        }
        server.process.send_signal(signal.SIGINT)  # Ctrl-C is for its owner to act on
        redis.set("kept", "yes")
    assert server.process.returncode == 0
    with run_server(tmp_path) as server, connect(server.url) as redis:
        assert redis.get("kept") == b"yes"


def test_a_port_in_use_is_reported_and_never_mistaken_for_ours(tmp_path):
    with (
        run_server(tmp_path / "a") as first,
        pytest.raises(UnavailableError, match="already in use"),
        run_server(tmp_path / "b", port=first.port),
    ):
        pass


def test_a_free_port_is_given_to_nobody_else_before_its_server_starts():
    ports = [free_port() for _ in range(100)]
    for _ in range(5000):
        with socket.create_server(("127.0.0.1", 0)) as other:
            assert other.getsockname()[1] not in ports
    socket.create_server(("127.0.0.1", ports[0])).close()


@pytest.mark.parametrize(("version", "is_used"), [("6.2.14", False), ("7.0.15", True)])
def test_a_server_on_the_path_is_used_if_new_enough(tmp_path, monkeypatch, version, is_used):
    pinned, program = install(VALKEY) / "valkey-server", tmp_path / "redis-server"
    program.write_text(f"#!/bin/sh\necho Redis server v={version} sha=0\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_server() == (program if is_used else pinned)


def test_two_processes_can_install_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    script = (
        "import subprocess; from workers.local.server import *;"
        "subprocess.run([install(VALKEY) / 'valkey-server', '--version'], check=True)"
    )
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command) as first, subprocess.Popen(command) as second:
        assert (first.wait(), second.wait()) == (0, 0)


def test_with_no_cache_folder_the_server_is_installed_for_one_run(tmp_path):
    nowhere = {"HOME": f"{os.devnull}/home", "XDG_CACHE_HOME": "", "TMPDIR": str(tmp_path)}
    script = (
        "from workers.local.server import *; print(release_of(install(VALKEY) / 'valkey-server'))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | nowhere, capture_output=True, text=True
    )
    assert done.stdout == "valkey 9.1.0\n", done.stderr
    assert done.stderr.count("set XDG_CACHE_HOME") == 1
    assert list(tmp_path.iterdir()) == []

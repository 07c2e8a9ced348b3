"""`up`'s data folder has one server at a time, of a kind that can read it."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from tests.faults.servers import BUILDS
from tests.support import cli, write_config
from workers.backup.file import writing
from workers.errors import ConfigError, UnavailableError
from workers.local.data_folder import ensure_server
from workers.local.packages import install
from workers.local.server import free_port, release_of, run_server
from workers.storage.connection import connect

VALKEY_9, REDIS_7, REDIS_8 = "valkey", "redis7", "redis8"


def program(build):
    return install(BUILDS[build]) / "redis-server"


@contextmanager
def opened(folder, port=0):
    url = f"redis://127.0.0.1:{port or free_port()}"
    with ExitStack() as running:
        assert ensure_server(url, folder, running)
        yield running.enter_context(connect(url))


def running_release(redis):
    return release_of(redis.info()["executable"])


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize(
    ("writer", "on_path"), [(VALKEY_9, REDIS_8), (REDIS_8, VALKEY_9), (REDIS_8, REDIS_7)]
)
def test_a_folder_opens_whatever_is_on_the_path(tmp_path, monkeypatch, writer, on_path, has_record):
    monkeypatch.setenv("PATH", str(program(writer).parent))
    with opened(tmp_path) as redis:
        redis.set("kept", "yes")
    if not has_record:  # as 0.1.0 left it
        (tmp_path / "server.version").unlink()
    monkeypatch.setenv("PATH", str(program(on_path).parent))
    with opened(tmp_path) as redis:
        assert redis.get("kept") == b"yes"
        assert running_release(redis) == release_of(program(writer))


def test_a_later_version_takes_a_folder_over_for_good(tmp_path, monkeypatch):
    for on_path, expected in [(REDIS_7, REDIS_7), (REDIS_8, REDIS_8), (REDIS_7, REDIS_8)]:
        monkeypatch.setenv("PATH", str(program(on_path).parent))
        with opened(tmp_path) as redis:
            assert running_release(redis) == release_of(program(expected))


def test_restored_files_count_for_more_than_the_record(tmp_path, monkeypatch):
    with (
        run_server(tmp_path / "backup", program=program(REDIS_8)) as old,
        connect(old.url) as redis,
    ):
        redis.set("kept", "yes")
    monkeypatch.setenv("PATH", str(program(VALKEY_9).parent))
    with opened(tmp_path / "data"):
        shutil.rmtree(tmp_path / "data/appendonlydir")
    shutil.copytree(tmp_path / "backup/appendonlydir", tmp_path / "data/appendonlydir")
    with opened(tmp_path / "data") as redis:
        assert redis.get("kept") == b"yes"


@pytest.mark.parametrize("writer", [VALKEY_9, REDIS_8])
def test_a_dump_is_loaded_into_a_new_folder_and_never_over_data(tmp_path, writer):
    with run_server(tmp_path / "old", program=program(writer)) as old, connect(old.url) as redis:
        redis.set("kept", "yes")
        redis.save()
    dump = (tmp_path / "old/dump.rdb").read_bytes()
    (tmp_path / "dump.rdb").write_bytes(dump[:-12])
    with pytest.raises(UnavailableError), opened(tmp_path):
        pass
    (tmp_path / "dump.rdb").write_bytes(dump)
    with opened(tmp_path) as redis:
        assert redis.getset("kept", "changed") == b"yes"
        redis.save()  # the server's own dump is in nobody's way
    assert (tmp_path / "dump.rdb.loaded").read_bytes() == dump
    (tmp_path / "dump.rdb").write_bytes(dump)
    with pytest.raises(ConfigError, match="move the dump away"), opened(tmp_path):
        pass
    (tmp_path / "dump.rdb").unlink()
    with opened(tmp_path) as redis:
        assert redis.get("kept") == b"changed"


def test_a_folder_with_only_history_gets_no_server_in_place_of_one_that_is_down(tmp_path):
    config = write_config(tmp_path / "c.toml", url=f"redis://127.0.0.1:{free_port()}")
    (tmp_path / ".dsfusion/history").mkdir(parents=True)
    assert "cannot be reached" in cli("reshard", "--shards", 2, "-c", config).stderr


def test_a_server_does_not_start_empty_beside_a_backup(tmp_path):
    with writing(tmp_path / "monday"):
        pass
    with pytest.raises(ConfigError, match=r"dsfusion restore .*monday"), opened(tmp_path):
        pass


OWNER = """
import contextlib, pathlib, sys
from workers.local.data_folder import ensure_server
with contextlib.ExitStack() as running:
    print(bool(ensure_server(sys.argv[1], pathlib.Path(sys.argv[2]), running)), flush=True)
    sys.stdin.read()
"""


def test_the_folder_stays_locked_until_a_killed_owners_server_has_stopped(tmp_path, monkeypatch):
    port = free_port()
    url = f"redis://127.0.0.1:{port}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OWNER, url, tmp_path], **pipes) as owner:
        assert owner.stdout.readline() == b"True\n"
        with pytest.raises(ConfigError, match=f"process {owner.pid}"), opened(tmp_path):
            pass
        with connect(url) as redis:
            redis.set("kept", "yes")
            server = redis.info()["process_id"]
        os.kill(server, signal.SIGSTOP)  # it is slow to stop
        owner.kill()
    try:
        with monkeypatch.context() as impatient:
            impatient.setattr("workers.local.data_folder.WAIT_SECONDS", 0.1)
            for asked in (port, free_port()):
                with pytest.raises(ConfigError, match=f"process {server}"), opened(tmp_path, asked):
                    pass
    finally:
        os.kill(server, signal.SIGCONT)
    with opened(tmp_path, port) as redis:
        assert redis.get("kept") == b"yes"

"""The folder in which `up` keeps its server's data, and starting a server on it."""

import logging
import os
import re
from contextlib import ExitStack
from pathlib import Path

from workers.config import HOST
from workers.errors import ConfigError
from workers.files import try_lock
from workers.local.dumps import AOF_FOLDER, MANIFEST, loading_dump, refuse_to_ignore_backup
from workers.local.server import (
    EmbeddedServer,
    Release,
    find_server,
    is_free,
    release_of,
    run_server,
)
from workers.storage.address import parse_url

DATA_FOLDER = ".dsfusion"
"""The default, beside the config file."""
WAIT_SECONDS = 30.0
"""How long to wait for the server of a killed command to stop."""

_OWNER_LOCK = "owner.lock"
"""Held by the command that starts the server."""
_SERVER_LOCK = "lock"
"""Held by the server too, for as long as it runs. Two servers would ruin the append-only file."""
_VERSION_FILE = "server.version"
_OWN_DUMP = "server.dump"
"""Where SAVE writes. It must not be taken for a dump that the user wants loaded."""

log = logging.getLogger(__name__)


def ensure_server(
    url: str, folder: Path, running: ExitStack, is_restoring: bool = False
) -> EmbeddedServer | None:
    """Start a server on `folder` and return it, if the URL is local and has none."""
    port = _local_port(url)
    # A server whose owner was killed still listens, but is about to stop.
    if not port or not (_is_abandoned(folder) or is_free(port)):
        return None
    lock = _lock(folder, running)
    if not is_restoring:
        refuse_to_ignore_backup(folder)
    with loading_dump(folder):
        program = find_server(_written_by(folder))
        server = running.enter_context(
            run_server(folder, "--dbfilename", _OWN_DUMP, port=port, program=program, lock=lock)
        )
    (folder / _SERVER_LOCK).write_text(f"process {server.process.pid}, port {port}")
    draft = folder / f"{_VERSION_FILE}.new"
    draft.write_text(f"{release_of(program)}\n")
    draft.replace(folder / _VERSION_FILE)
    return server


def _local_port(url: str) -> int | None:
    """The port of a loopback URL. With TLS or a login, the server is not ours."""
    address = parse_url(url)
    host, port = address.nodes[0]
    is_plain = address.kind == "single" and not any(
        address.options.get(name) for name in ("ssl", "unix_socket_path", "username", "password")
    )
    return port if is_plain and host in (HOST, "localhost") else None


def _lock(folder: Path, running: ExitStack) -> int:
    """Take both locks, and return the descriptor that the server must inherit."""
    folder.mkdir(parents=True, exist_ok=True)
    owner = folder / _OWNER_LOCK
    if not try_lock(running.enter_context(owner.open("a"))):
        raise ConfigError(
            f"another `dsfusion up` uses {folder}, or another command does ({owner.read_text()}); "
            "stop it, or give --data"
        )
    owner.write_text(f"process {os.getpid()}")

    path = folder / _SERVER_LOCK
    lock = running.enter_context(path.open("a"))
    if not try_lock(lock):
        log.info("waiting for the last server on the data folder to stop")
    if not try_lock(lock, WAIT_SECONDS):
        holder = path.read_text() or "that of another `dsfusion up`"
        raise ConfigError(f"a server still uses {folder} ({holder}); stop it, or give --data")
    return lock.fileno()


def _is_abandoned(folder: Path) -> bool:
    try:
        with (folder / _OWNER_LOCK).open() as owner, (folder / _SERVER_LOCK).open() as server:
            return try_lock(owner) and not try_lock(server)
    except OSError:
        return False


def _written_by(folder: Path) -> Release | None:
    """The newest server that has written to the folder, by our record and by the files.

    The files name only the server of their last rewrite. But they are right about the kind even
    with no record, or after a backup was copied in.
    """
    record = folder / _VERSION_FILE
    recorded = Release.parse(record.read_text(errors="replace")) if record.exists() else None
    in_files = _snapshot_writer(folder / AOF_FOLDER)
    if recorded and in_files and recorded.kind == in_files.kind:
        return max(recorded, in_files)
    return in_files or recorded


def _snapshot_writer(files: Path) -> Release | None:
    """The append-only file starts with a snapshot, whose first field is its writer's version."""
    manifest = files / MANIFEST
    listed = manifest.read_text(errors="replace") if manifest.exists() else ""
    if not (base := re.search(r"^file (\S+) .*type b", listed, re.MULTILINE)):
        return None
    with (files / base[1]).open("rb") as snapshot:
        head = snapshot.read(256).decode("latin-1")
    for kind in ("valkey", "redis"):
        if field := re.search(rf"{kind}-ver.([\d.]+)", head, re.DOTALL):
            return Release.parse(f"{kind} {field[1]}")
    return None

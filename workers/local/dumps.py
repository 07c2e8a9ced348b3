"""Copies of data that a user has put in `up`'s data folder. A server alone would ignore them."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from workers.backup.file import is_backup
from workers.errors import ConfigError

AOF_FOLDER = "appendonlydir"
MANIFEST = "appendonly.aof.manifest"
_BASE = "appendonly.aof.1.base.rdb"

log = logging.getLogger(__name__)


def refuse_to_ignore_backup(folder: Path) -> None:
    """Raise `ConfigError` if a server would start empty beside a backup."""
    if (folder / AOF_FOLDER).exists():
        return
    for path in sorted(folder.iterdir()):
        if path.is_file() and is_backup(path):
            raise ConfigError(
                f"{path} is a backup, and its folder has no data; run `dsfusion restore {path}`, "
                "or move the file away to start empty"
            )


@contextmanager
def loading_dump(folder: Path) -> Iterator[None]:
    """Make a Redis dump the data of a folder that has none. Start the server inside this."""
    dumps = sorted(folder.glob("*.rdb"))
    files = folder / AOF_FOLDER
    if not dumps:
        yield
        return
    if files.exists():
        raise ConfigError(
            f"{dumps[0]} cannot be loaded, because its folder already has data; move the dump "
            f"away to go on with that data, or move {files} away to load the dump in its place"
        )
    if len(dumps) > 1:
        names = ", ".join(dump.name for dump in dumps)
        raise ConfigError(f"{folder} has several dumps ({names}); leave only the one to load")
    # An append-only file starts with a dump.
    draft = folder / f"{AOF_FOLDER}.new"
    draft.mkdir(exist_ok=True)
    shutil.copyfile(dumps[0], draft / _BASE)
    (draft / MANIFEST).write_text(f"file {_BASE} seq 1 type b\n")
    draft.rename(files)
    try:
        yield
    except BaseException:
        shutil.rmtree(files)
        log.error(f"{dumps[0]} was not loaded; replace it, or move it away to start empty")
        raise
    loaded = dumps[0].rename(f"{dumps[0]}.loaded")
    log.warning(f"loaded {dumps[0]}, and renamed it to {loaded.name}")

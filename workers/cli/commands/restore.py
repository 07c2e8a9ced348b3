"""`dsfusion restore`."""

from contextlib import ExitStack
from pathlib import Path

import click

from workers.cli.options import config_option, redis_option


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where `dsfusion up` keeps its server's data.  [default: .dsfusion by the config]",
)
@config_option
@redis_option
def command(file: Path, data: Path | None, config_path: Path | None, redis_url: str | None) -> None:
    """Load a backup into the namespace, which must be empty. Then start the workers.

    If the URL names this machine and nothing listens there, it goes into the data folder of
    `dsfusion up`. If it is cut short, run it again.
    """
    from workers.backup.file import BackupReader
    from workers.backup.restoring import restore
    from workers.cli.backups import data_folder, describe, find_settings
    from workers.local.data_folder import ensure_server
    from workers.storage.connection import connect

    settings = find_settings(config_path, redis_url)
    folder = data_folder(data, config_path)
    with ExitStack() as running:
        backup = BackupReader(running.enter_context(file.open("rb")))
        is_embedded = ensure_server(settings.url, folder, running, is_restoring=True)
        restore(running.enter_context(connect(settings.url)), settings, backup)
    click.echo(f"restored {describe(backup.summary)}")
    if is_embedded:
        click.echo(f"no server was running, so the data is in {folder}, for `dsfusion up`")
    if settings.shards != (shards := backup.summary.shards):
        click.echo(f"set `shards = {shards}` under [redis] in the config, then start the workers")

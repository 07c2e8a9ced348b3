"""`dsfusion restore`."""

from contextlib import ExitStack
from pathlib import Path

import click

from workers.backup.file import BackupReader
from workers.backup.restoring import restore
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.stored_data import data_folder, data_option, describe, remind_of_shards
from workers.local.data_folder import ensure_server


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@data_option
@deployment_options
def command(file: Path, data: Path | None, deployment: Deployment) -> None:
    """Load the backup FILE into the namespace, which must be empty. Then start the workers.

    If the URL names this machine and nothing listens there, it goes into the data folder of
    `dsfusion up`. If it is cut short, run it again.
    """
    folder = data_folder(deployment, data)
    with ExitStack() as running:
        backup = BackupReader(running.enter_context(file.open("rb")))
        server = ensure_server(deployment.settings.url, folder, running, is_restoring=True)
        restore(deployment.redis, deployment.settings, backup)
    click.echo(f"restored {describe(backup.summary)}")
    if server:
        click.echo(f"no server was running, so the data is in {folder}, for `dsfusion up`")
    remind_of_shards(deployment, backup.summary.shards)

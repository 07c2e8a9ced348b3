"""`dsfusion backup`."""

from pathlib import Path

import click

from workers.backup.saving import back_up
from workers.cli import output
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.stored_data import describe, existing_data_option, start_stopped_server


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@existing_data_option
@deployment_options
def command(file: Path, data: Path | None, deployment: Deployment) -> None:
    """Copy all that Redis holds of the namespace, as of one moment, to FILE.

    Workers and producers can go on. An older backup of that name is replaced only once the new one
    is complete. The history folder is not included: copy it as files.
    """
    start_stopped_server(deployment, data)
    if not (summary := back_up(deployment.redis, deployment.settings, file)):
        output.not_found(
            f'the namespace "{deployment.settings.namespace}" is empty, so no file was written; '
            "check the config and the URL"
        )
    click.echo(f"wrote {file}: {describe(summary)}")

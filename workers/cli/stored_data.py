"""What `backup`, `restore` and `reshard` share. They also work on the data of a stopped `up`."""

from contextlib import ExitStack
from pathlib import Path

import click

from workers.backup.file import BackupSummary
from workers.cli.deployment import Deployment
from workers.cli.options import Command
from workers.cli.output import counted
from workers.history.answers import utc
from workers.local.data_folder import DATA_FOLDER, ensure_server
from workers.local.dumps import AOF_FOLDER


def data_option(command: Command, must_exist: bool = False) -> Command:
    return click.option(
        "--data",
        type=click.Path(exists=must_exist, file_okay=False, path_type=Path),
        help="Where `dsfusion up` keeps its server's data.  "
        f"[default: {DATA_FOLDER} beside the config]",
    )(command)


def existing_data_option(command: Command) -> Command:
    return data_option(command, must_exist=True)


def data_folder(deployment: Deployment, data: Path | None) -> Path:
    return data or deployment.file.path.parent / DATA_FOLDER


def start_stopped_server(deployment: Deployment, data: Path | None) -> None:
    """If `up` has left data and is not running, run its server until the command ends."""
    folder = data_folder(deployment, data)
    if (folder / AOF_FOLDER).is_dir():  # the folder alone may hold only history
        running = click.get_current_context().with_resource(ExitStack())
        ensure_server(deployment.settings.url, folder, running)


def describe(summary: BackupSummary) -> str:
    return (
        f"{counted(summary.shards, 'shard')} as of {utc(summary.time_us)}; "
        f"entities: {summary.entities:,}; unread reports: {summary.unread:,}"
    )


def remind_of_shards(deployment: Deployment, shards: int) -> None:
    if deployment.settings.shards != shards:
        click.echo(f"set `shards = {shards}` under [redis] in the config, then start the workers")

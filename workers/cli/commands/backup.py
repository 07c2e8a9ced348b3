"""`dsfusion backup`."""

from contextlib import ExitStack
from pathlib import Path

import click

from workers.cli.options import Exit, config_option, data_option, redis_option


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@data_option
@config_option
@redis_option
def command(file: Path, data: Path | None, config_path: Path | None, redis_url: str | None) -> None:
    """Copy all that Redis holds of the namespace, as of one moment, to FILE.

    Workers and producers can go on. An older backup of that name is replaced once this is whole.
    """
    from workers.backup.saving import back_up
    from workers.cli.backups import data_folder, describe, find_settings
    from workers.local.data_folder import ensure_server
    from workers.local.dumps import AOF_FOLDER
    from workers.storage.connection import connect

    settings = find_settings(config_path, redis_url)
    folder = data_folder(data, config_path)
    with ExitStack() as running:
        if (folder / AOF_FOLDER).is_dir():
            ensure_server(settings.url, folder, running)
        summary = back_up(running.enter_context(connect(settings.url)), settings, file)
    if not summary:
        click.echo(
            f'the namespace "{settings.namespace}" is empty, so no file was written; '
            "check the config and the URL",
            err=True,
        )
        raise click.exceptions.Exit(Exit.NOT_FOUND)
    click.echo(f"wrote {file}: {describe(summary)}")

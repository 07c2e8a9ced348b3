"""`dsfusion reshard`."""

from contextlib import ExitStack
from pathlib import Path

import click

from workers.cli.options import (
    DEFAULT_CONFIG,
    config_option,
    data_option,
    need_config,
    redis_option,
)
from workers.cli.output import counted
from workers.local.data_folder import DATA_FOLDER, ensure_server


@click.command()
@click.option(
    "--shards", type=click.IntRange(1, 1024), required=True, metavar="N", help="The new count."
)
@data_option
@config_option
@redis_option
def command(
    shards: int, data: Path | None, config_path: Path | None, redis_url: str | None
) -> None:
    """Move stored state, timers and unread input to a new shard count.

    Stop the workers first; producers can go on. If it is cut short, run it again.
    """
    settings = need_config(config_path, redis_url).redis

    from workers.admin.reshard import reshard
    from workers.storage.connection import connect

    folder = data or (config_path or DEFAULT_CONFIG).parent / DATA_FOLDER
    with ExitStack() as running:
        # `dsfusion up` stops its server with its workers, so start that server again.
        if folder.is_dir():
            ensure_server(settings.url, folder, running)
        done = reshard(running.enter_context(connect(settings.url)), settings, shards)
    if done.old == done.new:
        click.echo(f"there is nothing to move: the count is {shards} already")
    else:
        click.echo(
            f"went from {done.old} to {counted(shards, 'shard')}; "
            f"entities moved: {done.entities:,}; unread reports sorted: {done.unread:,}"
        )
    if settings.shards != shards:
        click.echo(f"set `shards = {shards}` under [redis] in the config, then start the workers")

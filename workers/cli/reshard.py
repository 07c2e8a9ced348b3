"""`dsfusion reshard`."""

from pathlib import Path

import click

from workers.cli.options import config_option, need_config, redis_option
from workers.cli.output import counted


@click.command()
@click.option(
    "--shards", type=click.IntRange(1, 1024), required=True, metavar="N", help="The new count."
)
@config_option
@redis_option
def command(shards: int, config_path: Path | None, redis_url: str | None) -> None:
    """Move stored state, timers and unread input to a new shard count.

    Stop the workers first; producers can go on. If it is cut short, run it again.
    """
    settings = need_config(config_path, redis_url).redis

    from workers.connection import connect
    from workers.reshard import reshard

    with connect(settings.url) as client:
        done = reshard(client, settings, shards)
    if done.old == done.new:
        click.echo(f"there is nothing to move: the count is {shards} already")
    else:
        click.echo(
            f"went from {done.old} to {counted(shards, 'shard')}; "
            f"entities moved: {done.entities:,}; unread reports sorted: {done.unread:,}"
        )
    if settings.shards != shards:
        click.echo(f"set `shards = {shards}` under [redis] in the config, then start the workers")

"""`dsfusion reshard`."""

from pathlib import Path

import click

from workers.cli.deployment import Deployment, deployment_options
from workers.cli.output import counted
from workers.cli.stored_data import existing_data_option, remind_of_shards, start_stopped_server


@click.command()
@click.option(
    "--shards",
    type=click.IntRange(1, 1024),
    required=True,
    metavar="N",
    help="The new shard count.",
)
@existing_data_option
@deployment_options
def command(shards: int, data: Path | None, deployment: Deployment) -> None:
    """Move stored state, timers and unread input to a new shard count.

    Stop the workers first; producers can go on. If it is cut short, run it again. Afterwards,
    set the same count as redis.shards in the config.
    """
    from workers.admin.reshard import reshard

    settings = deployment.config.redis
    start_stopped_server(deployment, data)
    done = reshard(deployment.redis, settings, shards)
    if done.old == done.new:
        click.echo(f"there is nothing to move: the count is {shards} already")
    else:
        click.echo(
            f"went from {done.old} to {counted(shards, 'shard')}; "
            f"entities moved: {done.entities:,}; unread reports sorted: {done.unread:,}"
        )
    remind_of_shards(deployment, shards)

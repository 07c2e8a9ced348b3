"""`dsfusion status`."""

import click
from rich.text import Text

from workers.cli import output
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.options import json_option
from workers.client import ShardStatus

HEADINGS = [
    *(">shard", "worker", ">backlog", ">lag", ">entities", ">processed"),
    *(">results", ">changes", ">rejected", ">lost", ">unhealthy"),
]


@click.command()
@json_option
@deployment_options
def command(as_json: bool, deployment: Deployment) -> None:
    """Show each shard's worker, backlog, lag, entities and stream lengths, and the config in force.

    The backlog is how many reports wait for the worker, and the lag how long the oldest has waited.
    """
    shards = deployment.client.status()
    if as_json:
        output.print_json(shards)
        return
    output.display(output.table(HEADINGS, map(_row, shards)))
    if digest := shards[0].config_digest:
        late = sum(not shard.follows_config for shard in shards)
        followed = (
            f"not yet on {output.counted(late, 'shard')}" if late else "every shard follows it"
        )
        click.echo(f"config {digest} is in force; {followed}")
    if idle := sum(shard.worker is None for shard in shards):
        output.warn(f"no worker serves {output.counted(idle, 'shard')}; run `dsfusion worker`")
    if any(shard.rejected for shard in shards):
        output.warn("some reports were rejected; `dsfusion rejected` says why")
    if any(shard.unhealthy for shard in shards):
        output.warn("some sources are unhealthy or muted; `dsfusion health` says which")


def _row(shard: ShardStatus) -> list[object]:
    entities = sum(shard.entities.values())
    counts = (entities, shard.consumed, shard.results, shard.changes, shard.rejected)
    return [
        shard.shard,
        shard.worker or Text("none", "bold red"),
        f"{shard.backlog:,}",
        output.duration(shard.lag_seconds),
        *(f"{count:,}" for count in counts),
        Text(f"{shard.lost:,}", "bold red" if shard.lost else ""),
        Text(f"{shard.unhealthy:,}", "red" if shard.unhealthy else ""),
    ]

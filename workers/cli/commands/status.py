"""`dsfusion status`."""

from pathlib import Path

import click
from rich.text import Text

from workers.cli import output
from workers.cli.options import config_option, json_option, open_client, redis_option
from workers.client import ShardStatus

HEADINGS = [
    *(">shard", "worker", ">backlog", ">lag", ">entities", ">processed"),
    *(">results", ">changes", ">rejected", ">lost", ">unhealthy"),
]


@click.command()
@json_option
@config_option
@redis_option
def command(as_json: bool, config_path: Path | None, redis_url: str | None) -> None:
    """Show each shard's worker, backlog, lag, entities and stream lengths."""
    shards = open_client(config_path, redis_url).status()
    if as_json:
        output.print_json(shards)
        return
    output.display(output.table(HEADINGS, map(_row, shards)))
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

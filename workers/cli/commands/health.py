"""`dsfusion health`."""

import time
from pathlib import Path

import click

from workers.cli import output
from workers.cli.options import config_option, json_option, open_client, redis_option


@click.command()
@click.option("--frame", metavar="NAME", help="Only this frame's sources.")
@json_option
@config_option
@redis_option
def command(
    frame: str | None, as_json: bool, config_path: Path | None, redis_url: str | None
) -> None:
    """Show each source that is unhealthy or muted now, since when, and why.

    `dsfusion watch --health` follows the events as they come.
    """
    client = open_client(config_path, redis_url)
    wrong = client.health(frame)
    if as_json:
        output.print_json(wrong)
    elif wrong:
        rows = (
            [
                event.frame,
                event.source,
                output.entity_of(event),
                output.health(event.state),
                f"{output.duration(time.time() - event.time)} ago",
                event.detail,
            ]
            for event in wrong
        )
        output.display(output.table(["frame", "source", "entity", "state", ">since", ""], rows))
    else:
        click.echo("no source is unhealthy or muted")
    if any(shard.worker is None for shard in client.status()):
        output.warn("this may be out of date, since a shard has no worker; run `dsfusion worker`")

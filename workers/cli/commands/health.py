"""`dsfusion health`."""

import time

import click

from workers.cli import output
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.options import frame_filter_option, json_option


@click.command()
@frame_filter_option
@json_option
@deployment_options
def command(frame: str | None, as_json: bool, deployment: Deployment) -> None:
    """Show each source that is unhealthy or muted now, since when, and why.

    `dsfusion watch --health` follows the events as they come.
    """
    client = deployment.client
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

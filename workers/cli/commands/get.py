"""`dsfusion get`."""

import click

from workers.cli import output
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.options import frame_option, json_option


@click.command()
@click.argument("entity")
@frame_option
@json_option
@deployment_options
def command(entity: str, frame: str | None, as_json: bool, deployment: Deployment) -> None:
    """Show ENTITY's result as of now, with decay and expiry applied."""
    with output.loading():
        result = deployment.client.get(entity, frame)
    if result is None:
        output.no_entity(entity)
    if as_json:
        output.print_json(result)
    else:
        output.display(*output.describe(result))

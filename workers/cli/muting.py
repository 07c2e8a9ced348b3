"""What `mute` and `unmute` share."""

import click

from fusion.errors import show
from workers.cli import output
from workers.cli.deployment import deployment_options
from workers.cli.options import Command, entity_filter_option, frame_option


def mute_options(command: Command) -> Command:
    return click.argument("source")(entity_filter_option(frame_option(deployment_options(command))))


def confirm(verb: str, source: str, entity: str | None, is_applied: bool) -> None:
    click.echo(f"{verb} {show(source)} for {'every entity' if entity is None else show(entity)}")
    if not is_applied:
        output.warn("it takes effect when a worker reaches it; `dsfusion status` shows the backlog")

"""What `mute` and `unmute` share."""

import click

from fusion.errors import show
from workers.cli import output
from workers.cli.options import Command, config_option, frame_option, redis_option


def mute_options(command: Command) -> Command:
    entity = click.option("--entity", metavar="NAME", help="Only for this one.  [default: all]")
    return click.argument("source")(entity(frame_option(config_option(redis_option(command)))))


def confirm(verb: str, source: str, entity: str | None, is_applied: bool) -> None:
    click.echo(f"{verb} {show(source)} for {'every entity' if entity is None else show(entity)}")
    if not is_applied:
        output.warn("it takes effect when a worker reaches it; `dsfusion status` shows the backlog")

"""`dsfusion resume`."""

import click

from fusion.errors import show
from workers.admin.forget import resume_entity
from workers.cli import output
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.options import frame_option
from workers.wire import frame_of


@click.command()
@click.argument("entity")
@frame_option
@deployment_options
def command(entity: str, frame: str | None, deployment: Deployment) -> None:
    """Fuse an ENTITY again that was set aside because it crashed the engine.

    It goes on from the reports that it had. Run `dsfusion rejected --redrive` afterwards, for those
    that came while it was set aside.
    """
    frames = deployment.client.frames()
    redis, settings = deployment.redis, deployment.settings
    if not (frames and resume_entity(redis, settings, frame_of(frame, frames), entity)):
        output.not_found(f"{show(entity)} is not set aside")
    click.echo(f"resumed {show(entity)}")

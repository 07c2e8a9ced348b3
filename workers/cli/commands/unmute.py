"""`dsfusion unmute`."""

import click

from fusion.errors import show
from workers.cli import output
from workers.cli.deployment import Deployment
from workers.cli.muting import confirm, mute_options


@click.command()
@mute_options
def command(source: str, entity: str | None, frame: str | None, deployment: Deployment) -> None:
    """Let SOURCE count again. Without --entity, this ends all of its mutes."""
    client = deployment.client
    wrong = client.health(frame)
    muted = {one.entity for one in wrong if (one.source, one.state) == (source, "muted")}
    is_applied = client.unmute(source, entity, frame)
    if is_applied and entity is not None and None in muted:
        output.not_found(f"{show(source)} stays muted for every entity; unmute it without --entity")
    if is_applied and not (muted if entity is None else entity in muted):
        output.not_found(f"{show(source)} was not muted there; `dsfusion health` lists the mutes")
    confirm("unmuted", source, entity, is_applied)

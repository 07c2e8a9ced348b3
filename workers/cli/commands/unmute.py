"""`dsfusion unmute`."""

from pathlib import Path

import click

from fusion.errors import show
from workers.cli import output
from workers.cli.muting import confirm, mute_options
from workers.cli.options import Exit, open_client


@click.command()
@mute_options
def command(
    source: str,
    entity: str | None,
    frame: str | None,
    config_path: Path | None,
    redis_url: str | None,
) -> None:
    """Let SOURCE count again. Without --entity, this ends all of its mutes."""
    client = open_client(config_path, redis_url)
    wrong = client.health(frame)
    muted = {one.entity for one in wrong if (one.source, one.state) == (source, "muted")}
    is_applied = client.unmute(source, entity, frame)
    if is_applied and entity is not None and None in muted:
        output.warn(f"{show(source)} stays muted for every entity; unmute it without --entity")
        raise click.exceptions.Exit(Exit.NOT_FOUND)
    if is_applied and not (muted if entity is None else entity in muted):
        output.warn(f"{show(source)} was not muted there; `dsfusion health` lists the mutes")
        raise click.exceptions.Exit(Exit.NOT_FOUND)
    confirm("unmuted", source, entity, is_applied)

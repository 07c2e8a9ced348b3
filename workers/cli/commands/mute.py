"""`dsfusion mute`."""

from pathlib import Path

import click

from fusion.errors import show, suggest
from workers.cli import output
from workers.cli.muting import confirm, mute_options
from workers.cli.options import open_client


@click.command()
@click.option("--for", "duration", metavar="DURATION", help="Such as 1h.  [default: until unmute]")
@mute_options
def command(
    source: str,
    entity: str | None,
    duration: str | None,
    frame: str | None,
    config_path: Path | None,
    redis_url: str | None,
) -> None:
    """Leave SOURCE out of results, as while it is being repaired.

    Its entities are judged again at once. SOURCE is the exact name in its reports, not a glob.
    Muting it again sets a new end.
    """
    client = open_client(config_path, redis_url)
    confirm("muted", source, entity, client.mute(source, entity, frame, duration))
    known = [one.source for one in client.sources(frame)]
    if known and source not in known:
        remedy = suggest(source, known, "`dsfusion sources` lists those that have")
        output.warn(f"warning: no source named {show(source)} has reported yet; {remedy}")

"""`dsfusion mute`."""

import click

from fusion.errors import show, suggest
from workers.cli import output
from workers.cli.deployment import Deployment
from workers.cli.entity_names import suggest_entity
from workers.cli.muting import confirm, mute_options


@click.command()
@click.option(
    "--for", "duration", metavar="DURATION", help="How long, such as 1h.  [default: until unmute]"
)
@mute_options
def command(
    source: str, entity: str | None, duration: str | None, frame: str | None, deployment: Deployment
) -> None:
    """Leave SOURCE out of results, for example while it is being repaired.

    Its entities are judged again at once. SOURCE is the exact name in its reports, not a glob.
    Muting it again sets a new end.
    """
    client = deployment.client
    found = None if entity is None else client.explain(entity, frame)
    confirm("muted", source, entity, client.mute(source, entity, frame, duration))
    if entity is not None and not (found and found.parts):
        remedy = suggest_entity(deployment, entity, frame, "the mute holds once it reports")
        output.warn(f"warning: no report is stored for {show(entity)}; {remedy}")
    known = [one.source for one in client.sources(frame)]
    if known and source not in known:
        remedy = suggest(source, known, "`dsfusion sources` lists those that have")
        output.warn(f"warning: no source named {show(source)} has reported yet; {remedy}")

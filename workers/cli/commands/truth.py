"""`dsfusion truth`."""

from pathlib import Path

import click

from fusion.errors import show
from workers.cli import output
from workers.cli.options import entity_lookup_options, open_client
from workers.cli.past_options import period_options


@click.command()
@entity_lookup_options
@click.argument("hypothesis")
@period_options("From this time on, or else from now.")
def command(
    entity: str,
    hypothesis: str,
    since: str | None,
    until: str | None,
    frame: str | None,
    as_json: bool,
    config_path: Path | None,
    redis_url: str | None,
) -> None:
    """Record that HYPOTHESIS was really so for ENTITY. It changes no result.

    Without --until, it holds until the entity's next such truth. To correct one, record another
    over it. `compare`, `evaluate --since` and `fit --since` use the truths.
    """
    client = open_client(config_path, redis_url)
    truth = client.truth(entity, hypothesis, frame, since, until)
    page = client.history(entity, frame, limit=1)
    if not (page.results or page.next or client.get(entity, frame)):
        output.warn(
            f"nothing is known of {show(entity)} in {show(truth.frame)}, so this truth counts only "
            "once it reports; if the name is mistyped, `dsfusion forget` removes it"
        )
    if as_json:
        output.print_json(truth)
        return
    end = "its next truth" if truth.until is None else output.local_time(truth.until)
    start = output.local_time(truth.since)
    click.echo(f"recorded {show(entity)} as {show(truth.hypothesis)} from {start} until {end}")

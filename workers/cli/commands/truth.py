"""`dsfusion truth`."""

import click

from fusion.errors import show
from workers.cli import output
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.entity_names import suggest_entity
from workers.cli.history_options import period_options
from workers.cli.options import frame_option, json_option


@click.command()
@click.argument("entity")
@click.argument("hypothesis")
@period_options("From this time on, or else from now.")
@frame_option
@json_option
@deployment_options
def command(
    entity: str,
    hypothesis: str,
    since: str | None,
    until: str | None,
    frame: str | None,
    as_json: bool,
    deployment: Deployment,
) -> None:
    """Record that HYPOTHESIS was really so for ENTITY. It changes no result.

    Without --until, it holds until the entity's next truth that has no --until. To correct a
    truth, record another for the same time. `compare`, `evaluate --since` and `fit --since` use
    the truths.
    """
    client = deployment.client
    truth = client.truth(entity, hypothesis, frame, since, until)
    page = client.history(entity, frame, limit=1)
    if not (page.results or page.next or client.get(entity, frame)):
        remedy = suggest_entity(deployment, entity, truth.frame, "check the name.")
        output.warn(
            f"nothing is known of {show(entity)} in {show(truth.frame)}, so this truth counts only "
            f"once it reports; {remedy} If it is mistyped, `dsfusion forget` removes it"
        )
    if as_json:
        output.print_json(truth)
        return
    end = "its next truth" if truth.until is None else output.local_time(truth.until)
    start = output.local_time(truth.since)
    click.echo(f"recorded {show(entity)} as {show(truth.hypothesis)} from {start} until {end}")

"""`dsfusion sources`."""

import time

import click
from rich.text import Text

from fusion.result import SourceHealth
from workers.cli import output
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.options import frame_filter_option, json_option


@click.command()
@frame_filter_option
@json_option
@deployment_options
def command(frame: str | None, as_json: bool, deployment: Deployment) -> None:
    """Show each source's state, trust, last report and dissent, with the most dissenting first.

    Dissent is a source's recent mean conflict with the fusion of the others, from 0 to 1.
    """
    sources = deployment.client.sources(frame)
    if as_json:
        output.print_json(sources)
    elif sources:
        rows = (
            [
                health.frame,
                health.source,
                f"{health.reports:,}",
                f"{output.duration(time.time() - health.last_report)} ago",
                f"{health.dissent:.3f}",
                f"{health.trust:.3f}",
                _state(health),
            ]
            for health in sources
        )
        headings = ["frame", "source", ">reports", ">last report", ">dissent", ">trust", "state"]
        output.display(output.table(headings, rows))
    if not sources:
        output.not_found("no source has reported yet")


def _state(source: SourceHealth) -> Text:
    """Its state across entities if it has one, then each that it has for some of them."""
    states = [] if source.state in source.unhealthy else [output.health(source.state)]
    for state, count in source.unhealthy.items():
        states.append(
            output.health(state, f" for {count:,} {'entity' if count == 1 else 'entities'}")
        )
    return Text(", ").join(states)

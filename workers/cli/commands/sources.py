"""`dsfusion sources`."""

import time
from pathlib import Path

import click
from rich.text import Text

from fusion.result import SourceHealth
from workers.cli import output
from workers.cli.options import Exit, config_option, json_option, open_client, redis_option


@click.command()
@click.option("--frame", metavar="NAME", help="Only this frame's sources.")
@json_option
@config_option
@redis_option
def command(
    frame: str | None, as_json: bool, config_path: Path | None, redis_url: str | None
) -> None:
    """Show each source's state, trust, last report and dissent, with the most dissenting first.

    Dissent is a source's recent mean conflict with the fusion of the others, from 0 to 1.
    """
    sources = open_client(config_path, redis_url).sources(frame)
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
        output.warn("no source has reported yet")
        raise click.exceptions.Exit(Exit.NOT_FOUND)


def _state(source: SourceHealth) -> Text:
    """Its state across entities if it has one, then each that it has for some of them."""
    states = [] if source.state in source.unhealthy else [output.health(source.state)]
    for state, count in source.unhealthy.items():
        states.append(
            output.health(state, f" for {count:,} {'entity' if count == 1 else 'entities'}")
        )
    return Text(", ").join(states)

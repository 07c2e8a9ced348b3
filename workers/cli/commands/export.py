"""`dsfusion export`."""

import sys
from pathlib import Path

import click

from fusion.errors import InputError, show
from fusion.report import check_name
from workers.cli import output
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.history_options import open_history, period_options
from workers.cli.options import entity_filter_option, frame_filter_option
from workers.wire import frame_of

_SUFFIXES = (".parquet", ".csv", ".jsonl")


@click.command()
@click.argument("what", type=click.Choice(["reports", "changes", "health", "labelled"]))
@period_options()
@entity_filter_option
@frame_filter_option
@click.option(
    "--output",
    "-o",
    "destination",
    default="-",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="A .parquet, .csv or .jsonl file.  [default: JSON Lines on standard output]",
)
@deployment_options
def command(
    what: str,
    since: str | None,
    until: str | None,
    entity: str | None,
    frame: str | None,
    destination: str,
    deployment: Deployment,
) -> None:
    """Write part of history to a file.

    \b
    reports   What the workers consumed. `dsfusion replay` can read it.
              CSV and Parquet have a row for each reading, with its outcome.
    changes   The results whose decision or status changed.
    health    The start and the end of each source's trouble.
    labelled  The readings of times that have a truth. As CSV or Parquet,
              `dsfusion fit --target truth` can read it.
    """
    path = Path(destination)
    if destination != "-" and path.suffix.lower() not in _SUFFIXES:
        fault = f"{show(destination, 200)} has no known ending; use .parquet, .csv or .jsonl"
        raise click.BadParameter(fault, param_hint="--output")
    entity = None if entity is None else check_name("entity", entity)
    history = open_history(deployment, since, until, entity)
    past = history.past
    frame = frame and frame_of(frame, history.frames)

    from workers.history import exporting, labelling

    wanted = exporting.Selection(history.since_us, history.until_us, frame, entity)
    if what == "labelled":
        export = labelling.labelled(past, wanted, history.frames)
    else:
        export = getattr(exporting, what)(past, wanted)
    if destination == "-":
        count = exporting.write_lines(past, export, sys.stdout.buffer)
    else:
        try:
            count = exporting.write_file(past, export, path)
        except OSError as error:
            raise InputError(f"--output: {destination}: {error.strerror}; name another") from None
    history.warn_of_gaps()
    output.warn(f"exported {output.counted(count, 'row')}")

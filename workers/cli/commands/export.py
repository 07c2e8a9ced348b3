"""`dsfusion export`."""

import sys
import tempfile
from pathlib import Path

import click

from fusion.errors import InputError, show
from fusion.report import check_name
from workers.cli import output
from workers.cli.options import config_option, redis_option
from workers.cli.past_options import open_history, period_options
from workers.wire import frame_of

_SUFFIXES = (".parquet", ".csv", ".jsonl")


@click.command()
@click.argument("what", type=click.Choice(["reports", "changes", "health", "labelled"]))
@period_options()
@click.option("--entity", metavar="NAME", help="Only this entity's.")
@click.option("--frame", metavar="NAME", help="Only this frame's.")
@click.option(
    "--output",
    "-o",
    "destination",
    default="-",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="A .parquet, .csv or .jsonl file.  [default: JSON Lines on standard output]",
)
@config_option
@redis_option
def command(
    what: str,
    since: str | None,
    until: str | None,
    entity: str | None,
    frame: str | None,
    destination: str,
    config_path: Path | None,
    redis_url: str | None,
) -> None:
    """Write part of history to a file.

    `replay` takes the reports. The labelled readings are those of times that have a truth, and
    `fit --target truth` takes them as CSV or Parquet.
    """
    path = Path(destination)
    if destination != "-" and path.suffix.lower() not in _SUFFIXES:
        fault = f"{show(destination, 200)} has no known ending; use .parquet, .csv or .jsonl"
        raise click.BadParameter(fault, param_hint="--output")
    entity = None if entity is None else check_name("entity", entity)
    history = open_history(config_path, redis_url, since, until, entity)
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
        try:  # under another name first, so that a failure leaves no half of a file
            with tempfile.TemporaryDirectory(dir=path.parent, prefix=".export-") as folder:
                draft = Path(folder) / "draft"
                if path.suffix.lower() == ".parquet":
                    count = exporting.write_parquet(past, export, draft)
                else:
                    is_csv = path.suffix.lower() == ".csv"
                    write = exporting.write_csv if is_csv else exporting.write_lines
                    with draft.open("wb") as file:
                        count = write(past, export, file)
                draft.replace(path)
        except OSError as error:
            raise InputError(f"--output: {destination}: {error.strerror}; name another") from None
    history.warn_of_gaps()
    output.warn(f"exported {output.counted(count, 'row')}")

"""`dsfusion fit`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fusion.errors import InputError, show
from workers.cli import output
from workers.cli.fit_options import (
    accurate_option,
    files_argument,
    method_option,
    miss_cost_option,
    target_option,
)
from workers.cli.table_options import table_options
from workers.config import parse_config
from workers.inputs.tables.options import TableOptions

if TYPE_CHECKING:
    from fusion.fitting.methods import Method


@click.command()
@files_argument
@target_option
@click.option(
    "--output",
    "-o",
    "destination",
    default="-",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="The config to write.  [default: standard output]",
)
@click.option("--frame", metavar="NAME", help="The frame's name.  [default: the target's]")
@click.option("--config", "-c", hidden=True, expose_value=False)  # unused, but documented as shared
@method_option
@accurate_option
@miss_cost_option
@table_options()
def command(
    files: tuple[str, ...],
    target: str,
    destination: str,
    frame: str | None,
    method: "Method | None",
    accurate: bool,
    miss_cost: float | dict[str, float] | None,
    table: TableOptions,
) -> None:
    """Turn labelled tables or logs of events (- for standard input) into a config.

    Each value of the target becomes a hypothesis, and each other column a source with a fitted
    model. By default it is also fitted to survive one broken source.
    """
    if destination != "-" and Path(destination).resolve() in {Path(f).resolve() for f in files}:
        raise click.BadParameter("that is the table itself; name another", param_hint="--output")
    if not (folder := Path(destination).parent).is_dir():
        fault = f"there is no folder {show(str(folder), 200)}; create it, or name another"
        raise click.BadParameter(fault, param_hint="--output")

    from fusion.fitting.frame_settings import amend
    from fusion.fitting.methods import fit
    from fusion.fitting.toml import to_toml
    from workers.inputs.tables.labelled import read_labelled

    column, samples = read_labelled(files, target, table, output.warn)
    notes: list[str] = []
    try:
        with output.loading():
            settings = fit(samples, method or "scores", accurate, miss_cost, notes.append)
    finally:
        for note in notes:
            output.warn(note)
    if samples.weights is not None:
        # A log has the truth among its sources. It is accepted, and counts for nothing.
        truth = {"reliability": 0, "health": "off", "model": "label"}
        settings = amend(settings, {"sources": {column: truth}})
    name = frame or _frame_name(column)
    parse_config({"frames": {name: settings}}, "--frame")  # checks the name
    flags = f"--method {method or 'scores'}{' --accurate' if accurate else ''}"
    heading = f"# Fitted by dsfusion on {output.counted(len(samples), 'row')}, with {flags}.\n\n"
    text = heading + to_toml(settings, name)
    _write(destination, text)
    output.warn(
        f"fitted {output.counted(len(samples.sources), 'source')} and "
        f"{len(samples.hypotheses)} hypotheses on {output.counted(len(samples), 'row')}; "
        "`dsfusion evaluate` scores the config on another table"
    )


def _write(destination: str, text: str) -> None:
    replaces = destination != "-" and Path(destination).is_file()
    try:
        with click.open_file(destination, "w", encoding="utf-8") as config:
            config.write(text)
    except OSError as error:
        raise InputError(f"--output: {destination}: {error.strerror}; name another") from None
    if replaces:
        output.warn(f"replaced {destination}")


def _frame_name(column: str) -> str:
    name = re.sub(r"\W+", "_", column.lower()).strip("_")[:64]
    return name if name and not name.isdecimal() else "default"

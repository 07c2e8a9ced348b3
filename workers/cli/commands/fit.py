"""`dsfusion fit`."""

import re
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fusion.errors import InputError
from workers.cli import fit_options, output
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.history_options import open_history, period_options
from workers.cli.options import DEFAULT_CONFIG
from workers.cli.table_options import table_options
from workers.config import parse_config
from workers.inputs.tables.options import TableOptions
from workers.wire import frame_of

if TYPE_CHECKING:
    from fusion.fitting.methods import Method


@click.command()
@fit_options.files
@fit_options.target
@click.option(
    "--output",
    "-o",
    "destination",
    default="-",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="The config to write.  [default: standard output]",
)
@click.option("--frame", metavar="NAME", help="The frame's name.  [default: the target's]")
@period_options("In place of files: fit the recorded truths from this time on.")
@deployment_options
@fit_options.method
@fit_options.accurate
@fit_options.miss_cost
@table_options()
def command(
    files: tuple[str, ...],
    target: str | None,
    since: str | None,
    until: str | None,
    deployment: Deployment,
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

    With --since, it writes the config in force, with the frame's evidence fitted afresh.
    """
    fit_options.check_input(files, target, since, until)
    if destination != "-" and Path(destination).resolve() in {Path(f).resolve() for f in files}:
        raise click.BadParameter("that is the table itself; name another", param_hint="--output")
    fit_options.check_folder("--output", Path(destination))
    method = method or "scores"

    from fusion.fitting.methods import fit
    from fusion.fitting.refitting import in_place_of
    from fusion.fitting.toml import to_toml
    from workers.inputs.tables.labelled import read_labelled

    if target is not None:
        column, samples = read_labelled(files, target, table, output.warn)
        name = frame or _frame_name(column)
    else:
        history = open_history(deployment, since, until)
        name = frame_of(frame, history.frames)
        samples = history.samples(name, table)
    notes: list[str] = []
    try:
        with output.loading():
            settings = fit(samples, method, accurate, miss_cost, notes.append)
    finally:
        for note in notes:
            output.warn(note)
    others = None
    if target is None:
        settings = in_place_of(history.frames[name], settings, miss_cost is not None, output.warn)
        others = history.archive.tables_in_force(_file_tables(deployment.config_path))
    parse_config({"frames": {name: settings}}, "--frame")  # checks the name
    flags = f"--method {method}{' --accurate' if accurate else ''}"
    if samples.weights is None:
        size = output.counted(len(samples), "row")
    else:  # a log, to which rows were added in its silences
        size = output.counted(samples.reading_count(), "reading")
    heading = f"# Fitted by dsfusion on {size}, with {flags}.\n\n"
    text = heading + to_toml(settings, name, others)
    _write(destination, text)
    if others is None:
        hint = "`dsfusion evaluate` scores the config on another table"
    else:
        hint = "`dsfusion compare` shows what it would have decided"
    sources = output.counted(len(samples.sources), "source")
    output.warn(f"fitted {sources} and {len(samples.hypotheses)} hypotheses on {size}; {hint}")


def _file_tables(path: Path | None) -> dict[str, Any]:
    """The user's own config as it is written, for the settings that are not stored in Redis."""
    if not (path or DEFAULT_CONFIG.exists()):
        return {}
    return tomllib.loads((path or DEFAULT_CONFIG).read_text(encoding="utf-8-sig"))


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

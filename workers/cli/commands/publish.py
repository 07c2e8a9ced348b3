"""`dsfusion publish`."""

import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import click
import msgspec

from fusion.errors import InputError, show
from fusion.settings import FrameSettings
from workers.cli import output
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.options import Exit, as_value, frame_option, json_option
from workers.cli.sending import Line, as_of_now, send_lines
from workers.cli.table_options import table_options
from workers.inputs.files import read_reports
from workers.inputs.tables.options import TableOptions

_FLAGS = "--entity, --source and either --mass or --value; or --entity and --values"


@click.command()
@click.argument("file", required=False)
@click.option(
    "--mass",
    "masses",
    metavar="MASSES",
    multiple=True,
    help="One report's masses: 'car=0.5,truck|bus=0.3', or JSON. '{}' withdraws the "
    "source's last report.",
)
@click.option(
    "--values",
    "readings",
    metavar="READINGS",
    multiple=True,
    help="One report's readings by source: 'pir=true,lux=3', or JSON.",
)
@click.option(
    "--id",
    "report_id",
    metavar="ID",
    help="One report's id, so that it counts once if it is sent again.",
)
@click.option(
    "--now", is_flag=True, help="Send an old file's reports in order, without their times."
)
@frame_option
@table_options()
@json_option
@deployment_options
def command(
    file: str | None,
    masses: tuple[str, ...],
    readings: tuple[str, ...],
    report_id: str | None,
    now: bool,
    frame: str | None,
    table: TableOptions,
    as_json: bool,
    deployment: Deployment,
) -> None:
    """Send the reports in FILE (JSON Lines or a table), those on standard input, or one from flags.

    With no FILE, --entity, --source, --value and --time are the report's own, not columns.

    \b
      dsfusion publish --entity track-7 --source radar --mass 'car=0.5,truck|bus=0.3'
      dsfusion publish --entity track-7 --source camera --value car
      dsfusion publish --entity hall --values pir=true,lux=3
      tail -f reports.jsonl | dsfusion publish
    """
    has_source = file is None and (table.source or table.value)
    from_flags = bool(masses or readings or report_id or has_source)
    if from_flags and file is not None:
        raise click.UsageError("give a FILE, or one report as flags, not both")
    if file is None and not from_flags and sys.stdin.isatty():
        raise click.UsageError(f"give a FILE, or {_FLAGS}")
    client = deployment.client
    frames = client.frames()

    lines: Iterable[Line]
    if from_flags:
        lines = [(0, msgspec.json.encode(_from_flags(masses, readings, report_id, frame, table)))]
    else:
        lines = read_reports(file or "-", frames, frame=frame, table=table, note=output.warn)
    if now and not from_flags and (timed := _frames_that_follow_time(frames or {}, frame)):
        output.warn(
            f"--now sends all reports at once, but {show(timed)} has a `window` or `half_life`, "
            "so decisions will differ from those at the file's times; `dsfusion replay` gives those"
        )
    accepted, refusals = send_lines(client, as_of_now(lines) if now else lines, file)

    if as_json:
        output.print_json({"published": accepted, "refused": refusals.count})
    else:
        summary = f"published {output.counted(accepted, 'report')}"
        click.echo(summary + (f", refused {refusals.counted()}" if refusals.count else ""))
    raise click.exceptions.Exit(Exit.REJECTED if refusals.count else Exit.OK)


def _frames_that_follow_time(frames: Mapping[str, FrameSettings], only: str | None) -> list[str]:
    """Those whose evidence depends on the time between reports."""
    return [
        name
        for name, settings in frames.items()
        if only in (None, name)
        and any(
            (source.half_life or math.inf) < math.inf
            or (source.model and source.model.window_seconds)
            for source in settings.policies
        )
    ]


def _from_flags(
    masses: tuple[str, ...],
    readings: tuple[str, ...],
    report_id: str | None,
    frame: str | None,
    flags: TableOptions,
) -> dict[str, Any]:
    evidences = bool(masses) + bool(readings) + (flags.value is not None)
    if flags.entity is None or evidences != 1 or (flags.source is None) != bool(readings):
        raise click.UsageError(
            f"a report needs {_FLAGS} (to name the columns of standard input, give - as the FILE)"
        )
    report: dict[str, Any] = {"entity": flags.entity, "source": flags.source}
    report |= {"frame": frame, "id": report_id, "time": flags.time and as_value(flags.time)}
    if readings:
        pairs = (pair for text in readings for pair in _parse_readings(text).items())
        return report | {"values": dict(pairs)}
    if flags.value is not None:
        return report | {"value": as_value(flags.value)}
    return report | {"mass": _parse_masses(",".join(masses))}


def _parse_readings(text: str) -> dict[str, object]:
    if isinstance(values := as_value(text), dict):
        return values
    readings = {}
    for pair in text.split(","):
        source, is_pair, value = pair.partition("=")
        if not is_pair:
            raise InputError(
                f"--values: {show(pair)} is not a source and its reading, such as lux=3; "
                "for a reading with a comma, give JSON"
            )
        readings[source.strip()] = as_value(value)
    return readings


def _parse_masses(text: str) -> object:
    if isinstance(mass := as_value(text), dict):
        return mass
    shares: dict[str, float] = {}
    for pair in text.split(","):
        key, _, share = pair.rpartition("=")
        try:
            shares[key] = shares.get(key, 0.0) + float(share)
        except ValueError:
            key = ""
        if not key:
            raise InputError(f"--mass: {show(pair)} is not a set and its mass, such as car=0.5")
    return shares

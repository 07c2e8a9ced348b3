"""`dsfusion replay`."""

import sys
from heapq import merge
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fusion.report import parse_time
from workers.cli import output
from workers.cli.deployment import Deployment
from workers.cli.options import (
    Exit,
    as_value,
    changes_option,
    chosen_stream,
    config_option,
    frame_option,
    health_option,
    time_option,
)
from workers.cli.refusals import Refusals
from workers.cli.table_options import table_options
from workers.inputs.files import read_reports
from workers.inputs.tables.options import TableOptions
from workers.wire import decode_result

if TYPE_CHECKING:
    from workers.pipeline.replay import Replayed


@click.command()
@click.argument("file")
@changes_option
@health_option
@time_option("--until", "Let time run on to here, for decay and expiry.")
@click.option("--redis-url", hidden=True, expose_value=False)  # unused, but documented as shared
@frame_option
@table_options()
@config_option
def command(
    file: str,
    changes: bool,
    health: bool,
    until: str | None,
    frame: str | None,
    table: TableOptions,
    config_path: Path | None,
) -> None:
    """Fuse FILE (JSON Lines or a table; - for standard input) without Redis.

    Reports are sorted by time, and each arrives at its own time. Results are printed as JSON
    Lines, with the report's line number as their cause; rejected reports go to standard error.
    A frame with results = "off" gives only its changes.
    """
    stream = chosen_stream(changes, health)
    config = Deployment(config_path).config
    until_seconds = None if until is None else parse_time(as_value(until)) / 1e6
    lines = read_reports(file, config.frames, frame=frame, table=table, note=output.warn)
    refusals = Refusals()

    with output.loading():
        from workers.pipeline.replay import replay

        batches = replay(config, refusals.without_bad_rows(lines), until_seconds, output.warn)
        first = list(islice(batches, 1))

    quiet = {name for name, settings in config.frames.items() if settings.results == "off"}
    for batch in chain(first, batches):
        results = _with_changes_of(quiet, batch) if stream == "results" else getattr(batch, stream)
        if results:
            sys.stdout.buffer.write(b"\n".join(results) + b"\n")
        for reject in batch.rejects:
            refusals.add(int(reject.id), reject.reason, reject.detail)
    if refusals.count:
        refusals.summarise()
        output.warn(f"rejected {refusals.counted()}")
        raise click.exceptions.Exit(Exit.REJECTED)


def _with_changes_of(frames: set[str], batch: "Replayed") -> list[bytes]:
    """The results, merged by time with the changes of `frames`, which publish no results."""
    if not frames:
        return batch.results
    changes = (line for line in batch.changes if decode_result(line).frame in frames)
    return list(merge(batch.results, changes, key=lambda line: decode_result(line).time))

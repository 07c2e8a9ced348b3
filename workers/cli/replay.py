"""`dsfusion replay`."""

import sys
from itertools import chain, islice
from pathlib import Path

import click

from fusion.report import parse_time
from workers.cli import output
from workers.cli.options import (
    Exit,
    as_value,
    config_option,
    frame_option,
    need_config,
)
from workers.cli.table_options import table_options
from workers.files import read_reports
from workers.tables.options import TableOptions


@click.command()
@click.argument("file")
@click.option("--changes", is_flag=True, help="Only results whose decision or status changed.")
@click.option("--until", metavar="TIME", help="Let time run on to here, for decay and expiry.")
@click.option("--json", is_flag=True, hidden=True, expose_value=False)  # it prints nothing else
@frame_option
@table_options()
@config_option
def command(
    file: str,
    changes: bool,
    until: str | None,
    frame: str | None,
    table: TableOptions,
    config_path: Path | None,
) -> None:
    """Fuse FILE (JSON Lines or CSV; - for standard input) without Redis.

    Reports are sorted by time, and each arrives at its own. Results are printed as JSON Lines,
    with the report's line number as their cause; rejected reports go to standard error.
    """
    config = need_config(config_path)
    until_seconds = None if until is None else parse_time(as_value(until)) / 1e6
    lines = read_reports(file, config.frames, frame=frame, table=table, note=output.warn)

    with output.loading():
        from workers.replay import replay

        batches = replay(config, lines, until_seconds)
        first = list(islice(batches, 1))

    rejected = 0
    for batch in chain(first, batches):
        if results := batch.changes if changes else batch.results:
            sys.stdout.buffer.write(b"\n".join(results) + b"\n")
        for reject in batch.rejects:
            output.warn(f"line {reject.id.decode()}: {reject.reason}: {reject.detail}")
        rejected += len(batch.rejects)
    if rejected:
        output.warn(f"rejected {output.counted(rejected, 'report')}")
        raise click.exceptions.Exit(Exit.REJECTED)

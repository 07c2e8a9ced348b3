"""`dsfusion rejected`."""

from collections import Counter
from contextlib import suppress
from heapq import nlargest

import click
from msgspec.structs import asdict
from redis import ResponseError
from rich.text import Text

from workers.cli import output
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.options import json_option
from workers.keys import Keys
from workers.storage.refusals import RefusalCount, read_totals
from workers.storage.replies import id_order

SHOWN_CHARACTERS = 300


@click.command()
@click.option(
    "--limit", type=click.IntRange(1), default=20, metavar="N", help="How many.  [default: 20]"
)
@click.option("--reason", metavar="CODE", help="Only those with this reason, such as bad_json.")
@click.option("--refused", is_flag=True, help="List those that never reached a worker instead.")
@click.option("--redrive", is_flag=True, help="Send them all again, once their cause is fixed.")
@json_option
@deployment_options
def command(
    limit: int,
    reason: str | None,
    refused: bool,
    redrive: bool,
    as_json: bool,
    deployment: Deployment,
) -> None:
    """List the reports that workers rejected, newest first. With --json, one a line.

    The HTTP API, `publish` and the Python client refuse a bad report before it reaches a worker.
    Of those, only the counts and a few samples are kept, so they cannot be sent again.
    """
    source = click.get_current_context().get_parameter_source("limit")
    if redrive and source is click.core.ParameterSource.COMMANDLINE:
        raise click.UsageError("--redrive sends all entries; narrow it with --reason, not --limit")
    if redrive and refused:
        raise click.UsageError("refused reports are not kept, so their producer must resend them")
    if redrive:
        found = deployment.client.redrive(reason)
        if as_json:
            output.print_json({"redriven": found})
        elif found:
            click.echo(f"sent {output.counted(found, 'report')} again")
    elif refused:
        found = _list_refused(_refusals(deployment, reason), limit, as_json)
    else:
        found = _list_rejected(deployment, limit, reason, as_json)
    if not found:
        which = f"{'refused' if refused else 'rejected'} reports"
        output.not_found(f"there are no {which}" + (" with that reason" if reason else ""))


def _list_rejected(deployment: Deployment, limit: int, reason: str | None, as_json: bool) -> int:
    entries = deployment.client.rejected(limit, reason)
    for entry in entries:
        data = entry.data.decode(errors="backslashreplace")
        if as_json:
            output.print_json(vars(entry) | {"data": data})
        else:
            _display(id_order(entry.entry)[0] / 1000, entry.reason, entry.detail, data)
    if entries and not as_json:
        output.warn("once their cause is fixed, --redrive sends these again")
    with suppress(ResponseError):  # a user of Redis may have no right to these keys
        if totals := _refusals(deployment, reason):
            output.warn(f"{_summary(totals)}; --refused shows samples")
    return len(entries)


def _list_refused(totals: list[RefusalCount], limit: int, as_json: bool) -> int:
    samples = [(total, sample) for total in totals for sample in total.samples]
    for total, one in nlargest(limit, samples, key=lambda pair: pair[1].time):
        if as_json:
            output.print_json({"frame": total.frame, "reason": total.reason} | asdict(one))
        else:
            heading = f"{total.reason}, {output.counted(one.count, 'time')}"
            _display(one.time, heading, one.detail, one.data)
    if totals:
        output.warn(_summary(totals))
    return len(totals)


def _refusals(deployment: Deployment, reason: str | None) -> list[RefusalCount]:
    keys, frames = Keys(deployment.settings.namespace, 0), deployment.client.frames() or {}
    totals = read_totals(deployment.redis, keys, frames)
    return [total for total in totals if reason in (None, total.reason)]


def _summary(totals: list[RefusalCount]) -> str:
    by_reason = Counter[str]()
    for total in totals:
        by_reason[total.reason] += total.count
    counts = ", ".join(f"{reason} {count:,}" for reason, count in by_reason.most_common())
    return f"refused before they reached a worker: {counts}"


def _display(unix_seconds: float, heading: str, detail: str, data: str) -> None:
    shown = data[:SHOWN_CHARACTERS] + ("..." if len(data) > SHOWN_CHARACTERS else "")
    output.display(
        Text.assemble(
            output.local_time(unix_seconds),
            (f"  {output.plain(heading)}\n", "bold red"),
            f"  {output.plain(detail)}\n",
            (f"  {output.plain(shown)}", "dim"),
        )
    )

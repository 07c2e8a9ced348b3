"""`dsfusion rejected`."""

import click
from rich.text import Text

from workers.cli import output
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.options import json_option
from workers.client import Rejected
from workers.storage.replies import id_order

SHOWN_BYTES = 300


@click.command()
@click.option(
    "--limit", type=click.IntRange(1), default=20, show_default=True, help="How many to list."
)
@click.option("--reason", metavar="CODE", help="Only the entries with this reason.")
@click.option("--redrive", is_flag=True, help="Send them all again, once their cause is fixed.")
@json_option
@deployment_options
def command(
    limit: int, reason: str | None, redrive: bool, as_json: bool, deployment: Deployment
) -> None:
    """List the reports that workers refused, newest first. With --json, one a line."""
    source = click.get_current_context().get_parameter_source("limit")
    if redrive and source is click.core.ParameterSource.COMMANDLINE:
        raise click.UsageError("--redrive sends all entries; narrow it with --reason, not --limit")
    client = deployment.client
    if redrive:
        found = client.redrive(reason)
        if as_json:
            output.print_json({"redriven": found})
        elif found:
            click.echo(f"sent {output.counted(found, 'report')} again")
    else:
        entries = client.rejected(limit, reason)
        found = len(entries)
        for entry in entries:
            (_print_json if as_json else _display)(entry)
    if not found:
        output.not_found("there are no rejected reports" + (" with that reason" if reason else ""))


def _print_json(entry: Rejected) -> None:
    output.print_json(vars(entry) | {"data": entry.data.decode(errors="backslashreplace")})


def _display(entry: Rejected) -> None:
    data = entry.data[:SHOWN_BYTES].decode(errors="backslashreplace")
    output.display(
        Text.assemble(
            output.local_time(id_order(entry.entry)[0] / 1000),
            (f"  {output.plain(entry.reason)}\n", "bold red"),
            f"  {output.plain(entry.detail)}\n",
            (f"  {output.plain(data)}{'...' if len(entry.data) > SHOWN_BYTES else ''}", "dim"),
        )
    )

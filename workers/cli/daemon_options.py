"""The options for logs and metrics that the daemons share."""

from collections.abc import Callable

import click

from workers import logs
from workers.cli.options import Command
from workers.config import HOST

log_format_option = click.option(
    "--log-format",
    type=click.Choice(logs.FORMATS),
    default=logs.default_format,
    help="How to write the log.  [default: text on a terminal, else json]",
)


def metrics_options(default_port: int) -> Callable[[Command], Command]:
    host_option = click.option(
        "--metrics-host",
        default=HOST,
        show_default=True,
        metavar="HOST",
        help="The address for /metrics, /healthz and /readyz.",
    )
    port_option = click.option(
        "--metrics-port",
        type=click.IntRange(0, 65535),
        metavar="PORT",
        help=f"The port for those, or 0 to serve none.  [default: {default_port}, once it is free]",
    )
    return lambda command: host_option(port_option(command))

"""The ports of `up` and `demo`. They open each one themselves, so nobody can take it meanwhile."""

import socket
from collections.abc import Callable

import click

from workers.cli.options import Command
from workers.config import HOST
from workers.errors import ConfigError
from workers.listening import PAGE_PORT


def port_option(
    flag: str, purpose: str, default: int, lowest: int = 0
) -> Callable[[Command], Command]:
    text = f"{purpose}  [default: {default}, or any that is free]"
    return click.option(flag, type=click.IntRange(lowest, 65535), metavar="PORT", help=text)


page_port_option = port_option("--port", "For the live page and the HTTP API.", PAGE_PORT, lowest=1)


def open_port(asked: int | None, default: int) -> socket.socket:
    """Listen on the port asked for, or else on the default, until the command ends."""
    try:
        listener = socket.create_server((HOST, asked or default))
    except OSError:
        if asked:
            raise ConfigError(f"port {asked} is in use or not allowed; give another") from None
        listener = socket.create_server((HOST, 0))
    return click.get_current_context().with_resource(listener)


def port_of(listener: socket.socket) -> int:
    return int(listener.getsockname()[1])


def url_of(listener: socket.socket) -> str:
    return f"http://{HOST}:{port_of(listener)}"

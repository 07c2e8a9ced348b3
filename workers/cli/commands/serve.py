"""`dsfusion serve`."""

import logging
import os
import signal
from pathlib import Path

import click

from workers import logs
from workers.cli.options import (
    DEFAULT_CONFIG,
    config_option,
    find_config,
    open_client,
    redis_option,
)
from workers.cli.secrets import read_secret
from workers.config import HOST, ConfigFile
from workers.http.server import MAX_BACKLOG, HttpServer
from workers.local.processes import PAGE_PORT
from workers.signals import ignore_hangup

log = logging.getLogger(__name__)


@click.command()
@config_option
@redis_option
@click.option(
    "--host",
    default=HOST,
    show_default=True,
    metavar="HOST",
    help="Where to listen. Anywhere but loopback needs a token.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=PAGE_PORT,
    metavar="PORT",
    help=f"Or 0 for any that is free.  [default: {PAGE_PORT}]",
)
@click.option(
    "--token-file",
    type=click.Path(dir_okay=False, path_type=Path),
    envvar="DSFUSION_TOKEN_FILE",
    show_envvar=True,
    help="Holds a bearer token that may do everything. DSFUSION_TOKEN can hold it instead.",
)
@click.option(
    "--max-backlog",
    type=click.IntRange(0),
    default=MAX_BACKLOG,
    metavar="N",
    help=f"With more reports waiting, posts get 429.  [default: {MAX_BACKLOG:,}]",
)
def command(
    config_path: Path | None,
    redis_url: str | None,
    host: str,
    port: int,
    token_file: Path | None,
    max_backlog: int,
) -> None:
    """Run the HTTP API and the live page.

    It fuses nothing itself: that takes a worker. It answers by the config in force, and takes
    [[http.tokens]] from its own file, whose edits it follows.
    """
    ignore_hangup()  # it follows the config in force by itself
    token = read_secret(token_file, "DSFUSION_TOKEN")
    open_client(config_path, redis_url).backlog()  # fail now on a wrong URL, not on each request
    config = find_config(config_path, redis_url)
    file = ConfigFile(config_path or DEFAULT_CONFIG, redis_url) if config else None
    server = HttpServer(
        redis_url, config, file=file, host=host, port=port, token=token, max_backlog=max_backlog
    )

    logs.configure(logs.default_format())
    logging.getLogger("uvicorn").handlers = logging.getLogger("workers").handlers
    log.info("serving the API and the live page", extra={"url": server.url})
    for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises them again once it has stopped
        signal.signal(number, server.handle_exit)
    server.serve_until_stopped()
    if server.backend.is_loading:
        os._exit(0)  # a compile cannot be stopped

"""`dsfusion serve`."""

import logging
import os
import signal
from pathlib import Path

import click

from workers import logs
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.options import read_secret
from workers.config import HOST
from workers.http.server import MAX_BACKLOG, HttpServer
from workers.listening import PAGE_PORT
from workers.signals import ignore_hangup

log = logging.getLogger(__name__)


@click.command()
@deployment_options
@click.option(
    "--host",
    default=HOST,
    show_default=True,
    metavar="HOST",
    help="The address to listen on. Any but loopback needs a token.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=PAGE_PORT,
    metavar="PORT",
    help=f"The port to listen on, or 0 for any that is free.  [default: {PAGE_PORT}]",
)
@click.option(
    "--token-file",
    type=click.Path(dir_okay=False, path_type=Path),
    envvar="DSFUSION_TOKEN_FILE",
    show_envvar=True,
    help="A file with a token that may do everything. Or set DSFUSION_TOKEN to the token.",
)
@click.option(
    "--max-backlog",
    type=click.IntRange(0),
    default=MAX_BACKLOG,
    metavar="N",
    help=f"Posts get 429 while more reports wait for a worker.  [default: {MAX_BACKLOG:,}]",
)
def command(
    deployment: Deployment, host: str, port: int, token_file: Path | None, max_backlog: int
) -> None:
    """Run the HTTP API and the live page.

    It fuses nothing itself: that takes a worker. It answers by the config in force, but takes
    [[http.tokens]] from its own config file, which it reads again after each edit.
    """
    ignore_hangup()  # it follows the config in force by itself
    token = read_secret(token_file, "DSFUSION_TOKEN")
    deployment.client.backlog()  # fail now on a wrong URL, not on each request
    config = deployment.optional_config
    file = deployment.file if config else None
    server = HttpServer(
        deployment.redis_url,
        config,
        file=file,
        host=host,
        port=port,
        token=token,
        max_backlog=max_backlog,
    )

    logs.configure(logs.default_format())
    logging.getLogger("uvicorn").handlers = logging.getLogger("workers").handlers
    log.info("serving the API and the live page", extra={"url": server.url})
    for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises them again once it has stopped
        signal.signal(number, server.handle_exit)
    server.serve_until_stopped()
    if server.backend.is_loading:
        os._exit(0)  # a compile cannot be stopped

"""`dsfusion worker`."""

from contextlib import ExitStack
from pathlib import Path

import click

from workers import logs
from workers.cli.daemon_options import log_format_option, metrics_options
from workers.cli.options import (
    DEFAULT_CONFIG,
    Exit,
    config_option,
    need_config,
    processes_option,
    redis_option,
)
from workers.config import ConfigFile
from workers.local.processes import METRICS_PORT
from workers.signals import ignore_hangup


@click.command()
@config_option
@redis_option
@processes_option
@metrics_options(METRICS_PORT)
@click.option("--drain", is_flag=True, help="Exit once all input is processed.")
@log_format_option
def command(
    config_path: Path | None,
    redis_url: str | None,
    processes: int,
    metrics_host: str,
    metrics_port: int | None,
    drain: bool,
    log_format: str,
) -> None:
    """Run the fusion daemon.

    Workers with the same config share the shards fairly, and those left without one stand by.
    SIGTERM or Ctrl-C commits the batch in hand and hands the shards over. SIGHUP puts the
    config file in force again.
    """
    ignore_hangup()  # until the service exists; it reads its file again as it starts
    config = need_config(config_path, redis_url)
    file = ConfigFile(config_path or DEFAULT_CONFIG, redis_url)
    logs.configure(log_format)

    from workers.daemon.monitor import monitor
    from workers.daemon.service import Service

    service: Service
    if processes > 1:
        from workers.daemon.supervisor import Supervisor

        service = Supervisor(config, file, processes, drain=drain, log_format=log_format)
    else:
        from workers.daemon.worker import Worker

        service = Worker(config, file=file, drain=drain)

    stopped_code = Exit.INTERRUPTED if drain else Exit.OK
    with ExitStack() as stack:
        stack.enter_context(service.handling_signals(stopped_code))
        if metrics_port != 0:
            port = metrics_port or METRICS_PORT
            stack.enter_context(
                monitor(service, metrics_host, port, wait_for_port=not metrics_port)
            )
        service.run()
    click.get_current_context().exit(Exit.OK if service.drained else stopped_code)

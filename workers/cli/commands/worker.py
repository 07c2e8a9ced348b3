"""`dsfusion worker`."""

import click

from workers import logs
from workers.cli.daemon_options import log_format_option, metrics_options
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.options import Exit, processes_option
from workers.listening import METRICS_PORT
from workers.signals import ignore_hangup


@click.command()
@deployment_options
@processes_option
@metrics_options(METRICS_PORT)
@click.option("--drain", is_flag=True, help="Exit once all input is processed.")
@log_format_option
def command(
    deployment: Deployment,
    processes: int,
    metrics_host: str,
    metrics_port: int | None,
    drain: bool,
    log_format: str,
) -> None:
    """Run a worker: fuse the reports in Redis, and publish the results there.

    Workers with the same config share the shards fairly, and those left without one stand by.
    SIGTERM or Ctrl-C commits the current batch and hands the shards over. SIGHUP reloads
    the config file.
    """
    ignore_hangup()  # until the service exists; it reads its file again as it starts
    config = deployment.config
    file = deployment.file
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
    with service.handling_signals(stopped_code), monitor(service, metrics_host, metrics_port):
        service.run()
    click.get_current_context().exit(Exit.OK if service.drained else stopped_code)

"""`dsfusion record`."""

import logging

import click

from workers import logs
from workers.cli.daemon_options import log_format_option
from workers.cli.deployment import Deployment, deployment_options
from workers.signals import Wakeup, ignore_hangup, on_stop

log = logging.getLogger(__name__)


@click.command()
@deployment_options
@click.option("--drain", is_flag=True, help="Exit once all that Redis holds is recorded.")
@log_format_option
def command(deployment: Deployment, drain: bool, log_format: str) -> None:
    """Record history: move the journal from Redis into Parquet files under history.path.

    It writes every 10 s, sooner under load, and once more at SIGTERM or Ctrl-C. While Redis or
    the folder fails, it tries again. Workers never wait for it.
    """
    ignore_hangup()  # it follows the config in force by itself
    config = deployment.config
    logs.configure(log_format)
    stopped = Wakeup()
    if not drain:
        on_stop(stopped.wake)

    from workers.history.recorder import Recorder

    recorder = Recorder(deployment.redis, config)
    if drain:
        recorder.drain()
        return
    deployment.redis.time()  # fail now on a wrong URL
    log.info("recording history", extra={"folder": str(recorder.folder.root)})
    recorder.run(stopped.sleep)

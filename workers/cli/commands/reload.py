"""`dsfusion reload`."""

import click

from workers.cli import output
from workers.cli.deployment import Deployment, deployment_options


@click.command()
@deployment_options
@click.option(
    "--wait",
    "wait_seconds",
    type=click.FloatRange(0),
    default=300,
    metavar="SECONDS",
    help="How long to wait until all workers use it.  [default: 300]",
)
def command(deployment: Deployment, wait_seconds: float) -> None:
    """Check a config, and put it in force on the running workers.

    Stored entities are judged again, and those that change are published. A config that is wrong,
    or that the stored evidence does not fit, changes nothing.
    """
    from workers.admin.reload import reload

    config = deployment.config
    done = reload(deployment.redis, config, deployment.file.key, wait_seconds)
    state = "is in force" if done.is_new else "was in force already"
    if done.workers:
        workers = output.counted(done.workers, "worker")
        click.echo(f"config {config.digest()} {state} on {workers}; stored entities follow it")
    else:
        click.echo(f"config {config.digest()} {state}")
        output.warn("no worker is running; stored entities are judged again when one starts")

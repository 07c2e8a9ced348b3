"""`dsfusion reload`."""

import click

from workers.cli import output
from workers.cli.config_warnings import config_warnings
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
@click.option(
    "--force", is_flag=True, help="Go on even if it drops a frame or a model that is in use."
)
def command(deployment: Deployment, wait_seconds: float, force: bool) -> None:
    """Check a config, put it in force on the running workers, and list what it changes.

    Stored entities are judged again, and those that change are published. Nothing changes if the
    config is wrong, if the stored evidence does not fit it, or if it would reject live traffic.
    """
    from workers.admin.reload import reload, wait_for_workers

    config = deployment.config
    done = reload(deployment.redis, config, force)
    for change in done.changes:
        click.echo(change)
    for warning in (*done.warnings, *config_warnings(config)):
        output.warn(f"warning: {warning}")
    state = "is in force" if done.is_new else "was in force already"
    if count := wait_for_workers(deployment.redis, config, wait_seconds):
        workers = output.counted(count, "worker")
        click.echo(f"config {config.digest()} {state} on {workers}; stored entities follow it")
    else:
        click.echo(f"config {config.digest()} {state}")
        output.warn("no worker is running; stored entities are judged again when one starts")

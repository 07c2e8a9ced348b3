"""`dsfusion notify`."""

import asyncio
import logging
from collections import Counter

import click

from workers import logs
from workers.cli import output
from workers.cli.daemon_options import log_format_option, metrics_options
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.options import Exit
from workers.listening import NOTIFY_METRICS_PORT
from workers.signals import ignore_hangup, on_stop

log = logging.getLogger(__name__)


@click.command()
@deployment_options
@metrics_options(NOTIFY_METRICS_PORT)
@click.option(
    "--resend", is_flag=True, help="Only send the events again that a receiver would not accept."
)
@log_format_option
def command(
    deployment: Deployment,
    metrics_host: str,
    metrics_port: int | None,
    resend: bool,
    log_format: str,
) -> None:
    """Post changes and health events to the config's [[webhooks]].

    Each event is sent at least once, and in order for its entity. It follows edits of the file.
    If several notifiers have a webhook, one sends and the others stand by.
    """
    config = deployment.config

    from workers.daemon.monitor import serve_metrics
    from workers.notify.notifier import Notifier

    notifier = Notifier(config, deployment.file)
    if resend:
        _show_resent(asyncio.run(notifier.resend()))
        return
    ignore_hangup()  # it follows the file by itself
    logs.configure(log_format)
    on_stop(notifier.stop)
    deployment.redis.time()  # fail now on a wrong URL
    if not config.webhooks:
        log.info("the config file has no [[webhooks]]; waiting for one")
    with serve_metrics(notifier, notifier.health, metrics_host, metrics_port, NOTIFY_METRICS_PORT):
        asyncio.run(notifier.run())


def _show_resent(outcomes: dict[str, tuple[int, list[str]]]) -> None:
    for label, (accepted, causes) in outcomes.items():
        click.echo(f"{label}: sent {output.counted(accepted, 'event')}")
        for cause, count in Counter(causes).items():
            output.warn(f"{label}: {output.counted(count, 'event')} still set aside: {cause}")
    if any(causes for _, causes in outcomes.values()):
        click.get_current_context().exit(Exit.REJECTED)

"""`dsfusion notify`."""

import asyncio
import logging
import signal
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import click

from workers import logs
from workers.cli import output
from workers.cli.daemon_options import log_format_option, metrics_options
from workers.cli.options import DEFAULT_CONFIG, Exit, config_option, need_config, redis_option
from workers.config import ConfigFile
from workers.local.processes import NOTIFY_METRICS_PORT
from workers.signals import ignore_hangup
from workers.storage.connection import connect

log = logging.getLogger(__name__)


@click.command()
@config_option
@redis_option
@metrics_options(NOTIFY_METRICS_PORT)
@click.option("--resend", is_flag=True, help="Try once more the events that were set aside; exit.")
@log_format_option
def command(
    config_path: Path | None,
    redis_url: str | None,
    metrics_host: str,
    metrics_port: int | None,
    resend: bool,
    log_format: str,
) -> None:
    """Post changes and health events to the config's [[webhooks]].

    Each event is sent at least once, and in order for its entity. It follows edits of the file.
    If several notifiers have a webhook, one sends and the others stand by.
    """
    config = need_config(config_path, redis_url)

    from workers.daemon.monitor import serve_metrics
    from workers.notify.notifier import Notifier

    notifier = Notifier(config, ConfigFile(config_path or DEFAULT_CONFIG, redis_url))
    if resend:
        _show_resent(asyncio.run(notifier.resend()))
        return
    ignore_hangup()  # it follows the file by itself
    logs.configure(log_format)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: notifier.stop())
    with connect(config.redis.url) as redis:
        redis.time()  # fail now on a wrong URL
    if not config.webhooks:
        log.info("the config file has no [[webhooks]]; waiting for one")
    with ExitStack() as stack:
        if metrics_port != 0:
            address = metrics_host, metrics_port or NOTIFY_METRICS_PORT
            stack.enter_context(
                serve_metrics(notifier, notifier.health, *address, wait_for_port=not metrics_port)
            )
        asyncio.run(notifier.run())


def _show_resent(outcomes: dict[str, tuple[int, list[str]]]) -> None:
    for label, (accepted, causes) in outcomes.items():
        click.echo(f"{label}: sent {output.counted(accepted, 'event')}")
        for cause, count in Counter(causes).items():
            output.warn(f"{label}: {output.counted(count, 'event')} still set aside: {cause}")
    if any(causes for _, causes in outcomes.values()):
        click.get_current_context().exit(Exit.REJECTED)

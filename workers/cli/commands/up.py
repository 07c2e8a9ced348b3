"""`dsfusion up`."""

import logging
import socket
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from workers import logs
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.options import processes_option
from workers.cli.ports import open_port, page_port_option, port_of, port_option, url_of
from workers.cli.stored_data import data_folder, data_option
from workers.daemon.startup import check_redis
from workers.errors import ConfigError
from workers.listening import METRICS_PORT, NOTIFY_METRICS_PORT, PAGE_PORT
from workers.local.data_folder import ensure_server
from workers.local.processes import ChildProcesses, interruptible
from workers.signals import Wakeup
from workers.storage.address import redact

log = logging.getLogger(__name__)


@click.command()
@deployment_options
@data_option
@processes_option
@page_port_option
@port_option("--metrics-port", "For the workers' metrics, or 0 for none.", METRICS_PORT)
@port_option("--notify-metrics-port", "For webhooks' metrics, or 0 for none.", NOTIFY_METRICS_PORT)
def command(
    deployment: Deployment,
    data: Path | None,
    processes: int,
    port: int | None,
    metrics_port: int | None,
    notify_metrics_port: int | None,
) -> None:
    """Run the workers, the recorder, the notifier, the HTTP API and the live page until Ctrl-C.

    With an [mqtt] table in the config, the bridge runs too.

    If the URL names this machine and nothing listens there, a Redis server is started too. Its
    data is kept from one run to the next. SIGHUP reloads the config file. If any part stops, all
    the others are stopped, and the exit code is 2.
    """
    config = deployment.config
    url = config.redis.url
    folder = data_folder(deployment, data)
    if notify_metrics_port is None and (metrics_port == 0 or not config.webhooks):
        notify_metrics_port = 0
    logs.configure(logs.default_format())
    hangup = Wakeup()
    with (
        suppress(KeyboardInterrupt),
        interruptible(reload=hangup.wake),
        ExitStack() as running,
    ):
        server = ensure_server(url, folder, running)
        check_redis(config)
        page = open_port(port, PAGE_PORT)
        metrics = _open_unless_zero(metrics_port, METRICS_PORT)
        webhooks = _open_unless_zero(notify_metrics_port, NOTIFY_METRICS_PORT)

        children = ChildProcesses(deployment.file.path, url, server=server)
        running.enter_context(closing(children))
        # These two start before the worker and stop after it, so that they miss no change.
        _start_with_metrics(children, webhooks, "notify")
        children.start("record")
        _start_with_metrics(children, metrics, "worker", "--processes", processes)
        children.start("serve", listener=page)
        list(children.waiting_for(port_of(page), "/readyz"))
        if config.mqtt.has_work:
            _start_bridge(children)

        note = f" (started here, with its data in {folder})" if server else ""
        addresses = {
            "Live page": url_of(page),
            "Metrics": metrics and f"{url_of(metrics)}/metrics",
            "Webhooks": webhooks and f"{url_of(webhooks)}/metrics",
            "Redis": redact(url) + note,
        }
        lines = "".join(f"  {name:10} {where}\n" for name, where in addresses.items() if where)
        click.echo(f"\ndsfusion is up. Ctrl-C stops it.\n{lines}")
        while True:
            children.check()
            if hangup.sleep(0.5):
                _reload(deployment, children)


def _open_unless_zero(asked: int | None, default: int) -> socket.socket | None:
    return None if asked == 0 else open_port(asked, default)


def _start_with_metrics(
    children: ChildProcesses, listener: socket.socket | None, command: str, *arguments: object
) -> None:
    """Returns once it is ready, if it has a port on which to say so."""
    port = port_of(listener) if listener else 0
    children.start(command, *arguments, "--metrics-port", port, listener=listener)
    if listener:
        list(children.waiting_for(port, "/readyz"))


def _start_bridge(children: ChildProcesses) -> None:
    """Returns once it has subscribed: until then, the broker keeps no message for it."""
    with TemporaryDirectory(prefix="dsfusion-") as folder:
        starting = Path(folder, "starting")
        starting.touch()
        children.start("mqtt", "--starting-file", starting)
        while starting.exists():
            children.check()
            time.sleep(0.05)


def _reload(deployment: Deployment, children: ChildProcesses) -> None:
    """The file is checked here too: the worker is given its URL, and cannot see a new one."""
    try:
        edited = deployment.file.load_again(deployment.config)
    except ConfigError as error:
        log.error("the config was not reloaded", extra={"cause": str(error)})
        return
    children.reload()
    if edited.mqtt.has_work and "mqtt" not in children:
        children.start("mqtt")

"""`dsfusion up`."""

import logging
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory

import click

from workers import logs
from workers.cli.options import (
    DEFAULT_CONFIG,
    config_option,
    need_config,
    processes_option,
    redis_option,
)
from workers.cli.ports import choose_port, metrics_port_option, page_port_option
from workers.config import HOST, ConfigFile
from workers.daemon.startup import check_redis
from workers.errors import ConfigError
from workers.local.data_folder import DATA_FOLDER, ensure_server
from workers.local.processes import (
    METRICS_PORT,
    NOTIFY_METRICS_PORT,
    PAGE_PORT,
    ChildProcesses,
    interruptible,
)
from workers.storage.address import redact

log = logging.getLogger(__name__)


@click.command()
@config_option
@redis_option
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where a server that is started here keeps its data.  [default: .dsfusion by the config]",
)
@processes_option
@page_port_option
@metrics_port_option
@click.option(
    "--notify-metrics-port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="For the webhooks' /metrics, or 0 for none.  "
    f"[default: {NOTIFY_METRICS_PORT}, or any that is free]",
)
def command(
    config_path: Path | None,
    redis_url: str | None,
    data: Path | None,
    processes: int,
    port: int | None,
    metrics_port: int | None,
    notify_metrics_port: int | None,
) -> None:
    """Run the workers, the recorder, the notifier, the HTTP API and the live page until Ctrl-C.

    With an [mqtt] table in the config, the bridge runs too.

    If the URL names this machine and nothing listens there, a server is started there too. Its
    data is kept from one run to the next. SIGHUP puts the config file in force again.
    """
    config = need_config(config_path, redis_url)
    path = config_path or DEFAULT_CONFIG
    url = config.redis.url
    logs.configure(logs.default_format())
    hangups = SimpleQueue[None]()
    with (
        suppress(KeyboardInterrupt),
        interruptible(reload=lambda: hangups.put(None)),
        ExitStack() as running,
    ):
        addresses = {"Redis": redact(url)}
        folder = data or path.parent / DATA_FOLDER
        if ensure_server(url, folder, running):
            addresses["Redis"] += f" (started here, with its data in {folder})"
        check_redis(config)

        children = running.enter_context(closing(ChildProcesses(path, url)))
        port = choose_port(port, PAGE_PORT)
        metrics_port = choose_port(metrics_port, METRICS_PORT)
        if notify_metrics_port is None and not (config.webhooks and metrics_port):
            notify_metrics_port = 0
        addresses |= _start_notifier(
            children, choose_port(notify_metrics_port, NOTIFY_METRICS_PORT)
        )
        children.start("record")  # first, so that it stops after the worker
        children.start("worker", "--processes", processes, "--metrics-port", metrics_port)
        if metrics_port:
            addresses["Metrics"] = f"http://{HOST}:{metrics_port}/metrics"
            list(children.waiting_for(metrics_port, "/readyz"))
        children.start("serve", "--port", port)
        list(children.waiting_for(port, "/readyz"))
        addresses["Live page"] = f"http://{HOST}:{port}"
        if config.mqtt.has_work:
            _start_bridge(children)

        lines = "".join(f"  {name:10} {address}\n" for name, address in reversed(addresses.items()))
        click.echo(f"\ndsfusion is up. Ctrl-C stops it.\n{lines}")
        while True:
            children.check()
            try:
                hangups.get(timeout=0.5)
                # The worker cannot see a new URL.
                edited = ConfigFile(path, redis_url).load_again(config)
                children.reload()
                if edited.mqtt.has_work and "mqtt" not in children:
                    children.start("mqtt")
            except Empty:
                pass
            except ConfigError as error:
                log.error("the config was not reloaded", extra={"cause": str(error)})


def _start_bridge(children: ChildProcesses) -> None:
    """Returns once it has subscribed: until then, the broker keeps no message for it."""
    with TemporaryDirectory(prefix="dsfusion-") as folder:
        starting = Path(folder, "starting")
        starting.touch()
        children.start("mqtt", "--starting-file", starting)
        while starting.exists():
            children.check()
            time.sleep(0.05)


def _start_notifier(children: ChildProcesses, port: int) -> dict[str, str]:
    """It starts before the worker, so that a new webhook gets the very first change."""
    children.start("notify", "--metrics-port", port)
    if not port:
        return {}
    list(children.waiting_for(port, "/readyz"))
    return {"Webhooks": f"http://{HOST}:{port}/metrics"}

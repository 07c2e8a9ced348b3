"""`dsfusion demo`."""

import secrets
import socket
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import click
from rich.console import Console
from rich.live import Live
from rich.text import Text

from workers.cli import demo_view, output
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.options import URL_IN_USE
from workers.cli.ports import open_port, page_port_option, port_of, port_option, url_of
from workers.client import Client
from workers.keys import Keys
from workers.listening import METRICS_PORT, PAGE_PORT
from workers.local.cleanup import temporary_folder
from workers.local.demo import scene
from workers.local.demo.play import ScenePlayer
from workers.local.processes import ChildProcesses, interruptible
from workers.local.server import EmbeddedServer, run_server
from workers.storage.address import redact
from workers.storage.connection import FAILURES, AnyRedis, connect

STORY_SECONDS = 40.0
"""A longer demo tells the story again."""


@click.command()
@click.option(
    "--seconds",
    type=click.FloatRange(0, 1_000_000, min_open=True),
    default=STORY_SECONDS,
    metavar="N",
    help=f"How long the scene runs, once all has started.  [default: {STORY_SECONDS:g}]",
)
@page_port_option
@port_option("--metrics-port", "For the metrics, or 0 for any.", METRICS_PORT)
@deployment_options
def command(
    seconds: float, port: int | None, metrics_port: int | None, deployment: Deployment
) -> None:
    """Watch four sensors being fused, while one goes bad and is named, and another is muted.

    It starts its own Redis server, unless --redis-url or --config names one. On that server it uses
    a new namespace. Either way it leaves nothing behind.
    """
    url = deployment.redis_url
    if deployment.config_path and "url" in deployment.config.redis.model_fields_set:
        url = deployment.config.redis.url
    page = open_port(port, PAGE_PORT)
    metrics = open_port(metrics_port, 0 if metrics_port == 0 else METRICS_PORT)
    screen = output.console()
    acts = scene.ACTS * max(1, round(seconds / STORY_SECONDS))
    namespace = f"demo-{secrets.token_hex(4)}"
    screen.print(Text.assemble(("dsfusion demo", "bold"), ": four sensors watch a junction\n"))

    with interruptible(), ExitStack() as running:
        folder = running.enter_context(temporary_folder())
        server = None
        if not url:
            server = _start_server(screen, folder, running)
            url = server.url
        click.get_current_context().meta[URL_IN_USE] = url
        redis = running.enter_context(connect(url))
        redis.ping()
        running.callback(_remove_keys, redis, namespace)
        _announce(screen, "Redis", redact(url))

        config = folder / "junction.toml"
        config.write_text(scene.config_text(namespace))
        children = ChildProcesses(config, url, folder / "demo.log", server)
        running.enter_context(closing(children))
        _start_service(screen, children, page, metrics)

        player = ScenePlayer(running.enter_context(Client(url, config=config)))
        for act in acts:
            redis.xadd(Keys(namespace, 0).evidence, {"data": scene.TYPO})
            player.client.publish_many([scene.TYPO])
            with Live(console=screen, auto_refresh=False, transient=screen.is_terminal) as live:
                for share in player.play(act, seconds / len(acts)):
                    children.check()
                    live.update(demo_view.render(act, share, player), refresh=True)
            if not screen.is_terminal:
                screen.print()  # in a pipe, the act's last view stays and needs a line end
    _conclude(screen, player)


def _announce(screen: Console, name: str, address: str) -> None:
    screen.print(Text.assemble(f"  {name:10} ", (output.plain(address), "cyan")))


def _start_server(screen: Console, folder: Path, running: ExitStack) -> EmbeddedServer:
    with screen.status("Finding a server (the first run downloads Valkey from conda-forge)"):
        return running.enter_context(run_server(folder))


def _start_service(
    screen: Console, children: ChildProcesses, page: socket.socket, metrics: socket.socket
) -> None:
    children.start("worker", listener=metrics)
    started = time.monotonic()
    is_compiling = False
    with screen.status("Starting a worker") as status:
        for _ in children.waiting_for(port_of(metrics), "/readyz"):
            if not is_compiling and "compiling" in children.output():
                is_compiling = True
                screen.print("  Compiling the fusion kernels. Only the first run does this.")
            if is_compiling:
                status.update(f"Compiling ({time.monotonic() - started:.0f} s)")
        children.start("serve", listener=page)  # after the worker, whose kernels it can reuse
        list(children.waiting_for(port_of(page), "/"))
    _announce(screen, "Metrics", f"{url_of(metrics)}/metrics")
    _announce(screen, "Live page", url_of(page))


def _remove_keys(redis: AnyRedis, namespace: str) -> None:
    with suppress(*FAILURES):
        for key in redis.scan_iter(f"{namespace}:*", count=1000):
            redis.unlink(key)


def _conclude(screen: Console, player: ScenePlayer) -> None:
    screen.print()
    screen.print(demo_view.recap(player.endings))
    screen.print(
        f"\n{player.reports:,} reports gave {player.results:,} results. Everything is stopped.\n"
        "To fuse your own: `dsfusion init`, then `dsfusion up`."
    )

"""`dsfusion demo`."""

import secrets
import time
from contextlib import ExitStack, closing, suppress
from itertools import cycle, islice
from pathlib import Path

import click
from rich.console import Console
from rich.live import Live
from rich.text import Text

from workers.cli import demo_view, output
from workers.cli.options import URL_IN_USE, config_option, need_config, redis_option
from workers.cli.ports import choose_port, metrics_port_option, page_port_option
from workers.client import Client
from workers.config import HOST
from workers.keys import Keys
from workers.local.cleanup import temporary_folder
from workers.local.demo import scene
from workers.local.demo.play import STORY_SECONDS, Pace, Player
from workers.local.processes import METRICS_PORT, PAGE_PORT, ChildProcesses, interruptible
from workers.local.server import find_server, free_port, run_server
from workers.storage.address import redact
from workers.storage.connection import FAILURES, AnyRedis, connect


@click.command()
@click.option(
    "--seconds",
    type=click.FloatRange(0, 1e6, min_open=True),
    default=STORY_SECONDS,
    metavar="N",
    help=f"How long the scene runs, once all has started.  [default: {STORY_SECONDS:g}]",
)
@page_port_option
@metrics_port_option
@config_option
@redis_option
def command(
    seconds: float,
    port: int | None,
    metrics_port: int | None,
    config_path: Path | None,
    redis_url: str | None,
) -> None:
    """Watch four sensors being fused, while one goes bad and is named, and another is muted.

    It starts a server of its own, unless --redis-url or --config names one. There it keeps to a
    namespace of its own. Either way it leaves nothing behind.
    """
    if config_path:
        settings = need_config(config_path, redis_url).redis
        redis_url = settings.url if "url" in settings.model_fields_set else None
    port = choose_port(port, PAGE_PORT)
    metrics_port = choose_port(metrics_port, METRICS_PORT)
    screen = output.console()
    pace = Pace(seconds)
    namespace = f"demo-{secrets.token_hex(4)}"
    screen.print(Text.assemble(("dsfusion demo", "bold"), ": four sensors watch a junction\n"))

    with interruptible(), ExitStack() as running:
        folder = running.enter_context(temporary_folder())
        url = redis_url or _start_server(screen, folder, running)
        click.get_current_context().meta[URL_IN_USE] = url
        redis = running.enter_context(connect(url))
        redis.ping()
        running.callback(_remove_keys, redis, namespace)
        _announce(screen, "Redis", redact(url))

        config = folder / "junction.toml"
        config.write_text(scene.config_text(namespace))
        children = running.enter_context(closing(ChildProcesses(config, url, folder / "demo.log")))
        _start_service(screen, children, port, metrics_port)

        player = Player(running.enter_context(Client(url, config=config)), pace)
        for act in islice(cycle(scene.ACTS), pace.acts):
            redis.xadd(Keys(namespace, 0).evidence, {"data": scene.TYPO})
            with Live(console=screen, auto_refresh=False, transient=screen.is_terminal) as live:
                for share in player.play(act):
                    children.check()
                    live.update(demo_view.render(act, share, player), refresh=True)
            if not screen.is_terminal:
                screen.print()  # in a pipe, the act's last view stays and needs a line end
    _conclude(screen, player)


def _announce(screen: Console, name: str, address: str) -> None:
    screen.print(Text.assemble(f"  {name:10} ", (output.plain(address), "cyan")))


def _start_server(screen: Console, folder: Path, running: ExitStack) -> str:
    with screen.status("Finding a server (the first run downloads Valkey from conda-forge)"):
        return running.enter_context(run_server(folder, program=find_server())).url


def _start_service(screen: Console, children: ChildProcesses, port: int, metrics_port: int) -> None:
    ready_port = metrics_port or free_port()
    children.start("worker", "--metrics-port", ready_port)
    started = time.monotonic()
    is_compiling = False
    with screen.status("Starting a worker") as status:
        for _ in children.waiting_for(ready_port, "/readyz"):
            if not is_compiling and "compiling" in children.output():
                is_compiling = True
                screen.print("  Compiling the fusion kernels. Only the first run does this.")
            if is_compiling:
                status.update(f"Compiling ({time.monotonic() - started:.0f} s)")
        children.start("serve", "--port", port)  # after the worker, whose kernels it can reuse
        list(children.waiting_for(port, "/"))
    _announce(screen, "Metrics", f"http://{HOST}:{ready_port}/metrics")
    _announce(screen, "Live page", f"http://{HOST}:{port}")


def _remove_keys(redis: AnyRedis, namespace: str) -> None:
    with suppress(*FAILURES):
        for key in redis.scan_iter(f"{namespace}:*", count=1000):
            redis.unlink(key)


def _conclude(screen: Console, player: Player) -> None:
    screen.print()
    screen.print(demo_view.recap(player.endings))
    screen.print(
        f"\n{player.reports:,} reports gave {player.results:,} results. Everything is stopped.\n"
        "To fuse your own: `dsfusion init`, then `dsfusion up`."
    )

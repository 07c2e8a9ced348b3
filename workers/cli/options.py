"""What commands share: options, exit codes, and how a config is found.

A command that needs a config starts like this:

    @click.command()
    @config_option
    @redis_option
    def command(config_path: Path | None, redis_url: str | None) -> None:
        config = need_config(config_path, redis_url)  # config.redis.url is the one to use
"""

import json
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from workers.client import Client
    from workers.client.subscribing import Stream
    from workers.config import Config

Command = Callable[..., Any]

DEFAULT_CONFIG = Path("dsfusion.toml")
URL_IN_USE = "dsfusion.url"
"""Where the context keeps the URL, so that a failure of Redis can name it."""


class Exit(IntEnum):
    """The exit codes of every command."""

    OK = 0
    REJECTED = 1
    NOT_FOUND = 1
    USAGE = 2
    """A wrong call or config."""
    UNAVAILABLE = 2
    """Redis cannot be used. Never 1, which a script would take for "nothing found"."""
    INTERRUPTED = 130


config_option = click.option(
    "--config",
    "-c",
    "config_path",
    type=click.Path(dir_okay=False, path_type=Path),
    envvar="DSFUSION_CONFIG",
    show_envvar=True,
    help=f"The config file.  [default: ./{DEFAULT_CONFIG}]",
)
redis_option = click.option(
    "--redis-url",
    metavar="URL",
    envvar="DSFUSION_REDIS_URL",
    show_envvar=True,
    help="Overrides the config's URL.",
)
data_option = click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Where `dsfusion up` keeps its server's data.  [default: .dsfusion by the config]",
)
processes_option = click.option(
    "--processes",
    type=click.IntRange(1, 1024),
    default=1,
    metavar="N",
    help="Worker processes to share the shards among.  [default: 1]",
)
frame_option = click.option("--frame", metavar="NAME", help="Needed only with several frames.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
changes_option = click.option(
    "--changes", is_flag=True, help="Only results whose decision or status changed."
)
health_option = click.option(
    "--health", is_flag=True, help="In place of results: when a source's trouble starts or ends."
)


def chosen_stream(changes: bool, health: bool) -> "Stream":
    if changes and health:
        raise click.UsageError("give --changes or --health, not both")
    return "health" if health else "changes" if changes else "results"


def entity_lookup_options(command: Command) -> Command:
    """The argument and the options of `get` and `explain`."""
    command = frame_option(json_option(config_option(redis_option(command))))
    return click.argument("entity")(command)


def need_config(path: Path | None, redis_url: str | None = None) -> "Config":
    """The config, with `redis_url` in place of its own."""
    from workers.config import ConfigFile

    config = ConfigFile(path or DEFAULT_CONFIG, redis_url).load()
    click.get_current_context().meta[URL_IN_USE] = config.redis.url
    return config


def find_config(path: Path | None, redis_url: str | None = None) -> "Config | None":
    """The same, or None when no file is named and there is none in this folder."""
    return need_config(path, redis_url) if path or DEFAULT_CONFIG.exists() else None


def open_client(path: Path | None, redis_url: str | None) -> "Client":
    """A client that closes with the command. It answers by the config in force."""
    from workers.client import Client

    context = click.get_current_context()
    client = context.with_resource(Client(redis_url, config=find_config(path, redis_url)))
    context.meta[URL_IN_USE] = client.url
    return client


def as_value(text: str) -> object:
    """A flag's text parsed as JSON (a number, null, a list), or unchanged if it is not JSON."""
    try:
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text

"""The options and exit codes that commands share."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from workers.client.subscribing import Stream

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
processes_option = click.option(
    "--processes",
    type=click.IntRange(1, 1024),
    default=1,
    metavar="N",
    help="How many worker processes to run. More than redis.shards only stand by.  [default: 1]",
)
frame_option = click.option(
    "--frame", metavar="NAME", help="Which frame. Needed only if there are several."
)
frame_filter_option = click.option("--frame", metavar="NAME", help="Only this frame.")
entity_filter_option = click.option("--entity", metavar="NAME", help="Only this entity.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
changes_option = click.option(
    "--changes", is_flag=True, help="Only results whose decision or status changed."
)
health_option = click.option(
    "--health", is_flag=True, help="Give health events in place of results."
)


def time_option(name: str, help_text: str) -> Callable[[Command], Command]:
    """An option that takes a time. One with no zone is local, as commands print it."""

    def with_offset(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
        if text and re.fullmatch(r"\d{4}-\d\d-\d\d([T ][\d:.]+)?", text):
            with suppress(ValueError, OverflowError):  # the command refuses it, and names the forms
                return datetime.fromisoformat(text).astimezone().isoformat()
        return text

    return click.option(name, metavar="TIME", callback=with_offset, help=help_text)


def chosen_stream(changes: bool, health: bool) -> "Stream":
    if changes and health:
        raise click.UsageError("give --changes or --health, not both")
    return "health" if health else "changes" if changes else "results"


def as_value(text: str) -> object:
    """A flag's text parsed as JSON (a number, null, a list), or unchanged if it is not JSON."""
    try:
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text


def read_secret(file: Path | None, variable: str) -> str | None:
    """From the file if there is one, else from the variable. A flag would show in `ps`."""
    if file:
        return file.read_text(encoding="utf-8-sig").strip("\r\n")
    return os.environ.get(variable, "").strip("\r\n") or None

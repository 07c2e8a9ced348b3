"""The `dsfusion` command. Its subcommands are in `commands/`, and their helpers here."""

import importlib
import os
import re
import sys
import warnings
from typing import Any

import click

from fusion.errors import FusionError, InputError, show, suggest
from workers.cli.options import URL_IN_USE, Exit
from workers.errors import UnavailableError

COMMANDS = {
    "Get started": {
        "demo": "Watch a simulated scene being fused. Needs no set-up.",
        "init": "Write a config to start from.",
        "check": "Check a config, and show what it means.",
        "up": "Run everything: Redis if needed, workers and the live page.",
    },
    "Send and read": {
        "publish": "Send reports from a file, standard input or flags.",
        "watch": "Follow results or health events as they come.",
        "get": "Show an entity's result as of now.",
        "explain": "Show each source's part in an entity's result.",
        "sources": "Show each source's state, trust, dissent and last report.",
        "health": "Show which sources are unhealthy or muted now.",
    },
    "Look back": {
        "export": "Write recorded reports, changes or health events to a file.",
        "truth": "Record what was really so for an entity.",
        "compare": "Show what another config would have decided.",
    },
    "Work offline": {
        "replay": "Fuse a file of reports without Redis.",
        "fit": "Turn a labelled table into a config.",
        "evaluate": "Score a config on a labelled table.",
    },
    "Operate": {
        "worker": "Run a worker, which fuses the reports.",
        "record": "Move the journal from Redis into Parquet files.",
        "serve": "Run the HTTP API and the live page.",
        "mqtt": "Bridge MQTT topics to reports.",
        "notify": "Post changes and health events to webhooks.",
        "token": "Make a token for the HTTP API, with its scopes.",
        "reload": "Put a changed config in force on the running workers.",
        "status": "Show each shard's worker, backlog and size.",
        "mute": "Leave a source out of results, for a time or until unmute.",
        "unmute": "Let a muted source count again.",
        "rejected": "List rejected reports, or send them again.",
        "forget": "Remove one entity, or a dropped frame.",
        "resume": "Fuse an entity again that was set aside.",
        "reshard": "Move everything stored to a new shard count.",
        "backup": "Copy all that Redis holds to one file, while workers run.",
        "restore": "Load a backup into an empty namespace.",
    },
}
"""Summaries live here so that `--help` imports no command."""


class Commands(click.Group):
    """Loads only the command that is asked for, and turns its failure into one message."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in COMMANDS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            if ctx.resilient_parsing:
                return None
            remedy = suggest(cmd_name, self.list_commands(ctx), "--help lists them")
            ctx.fail(f"{show(cmd_name)} is not a command; {remedy}")
        command: click.Command = importlib.import_module(f"workers.cli.commands.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:8}", summary) for name, summary in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        warnings.showwarning = lambda message, *_, **__: click.echo(f"warning: {message}", err=True)
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except KeyboardInterrupt:
            # If it came inside an `exec`, as imports have, Python would end by SIGINT and not with
            # our exit code. Any later `exec` makes it forget that.
            exec("")
            ctx.exit(Exit.INTERRUPTED)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the last flush
            ctx.exit(Exit.OK)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except Exception as error:
            failure = _explain(error, ctx)
            click.echo(f"error: {failure}", err=True)
            ctx.exit(Exit.UNAVAILABLE if isinstance(failure, UnavailableError) else Exit.USAGE)


def _explain(error: Exception, ctx: click.Context) -> Exception:
    """The error in the user's terms. A bug of ours keeps its traceback."""
    if isinstance(error, InputError) and error.reason == "unknown_frame":
        return InputError(re.sub("^frame: ", "--frame: ", str(error)), error.reason)
    if isinstance(error, FusionError | OSError | UnicodeError):
        return error
    from workers.storage.connection import FAILURES, explain_failure

    if isinstance(error, FAILURES) and URL_IN_USE in ctx.meta:
        return explain_failure(error, ctx.meta[URL_IN_USE])
    raise error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dsfusion", prog_name="dsfusion")
def main() -> None:
    """Streaming Dempster-Shafer sensor fusion on Redis.

    `dsfusion COMMAND --help` describes a command. The exit code is 0 on success, 1 if nothing was
    found or some input was rejected, and 2 for a wrong call, a wrong config or no Redis.
    """

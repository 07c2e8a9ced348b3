"""`dsfusion token`."""

import secrets
from pathlib import Path
from typing import get_args

import click
import tomli_w
from pydantic import ValidationError

from workers.cli.deployment import Deployment
from workers.cli.options import config_option
from workers.token_settings import TokenScope, TokenSettings, digest_of
from workers.webhook_settings import check_names


@click.command()
@click.argument("name")
@click.option(
    "--scope",
    "scopes",
    type=click.Choice(get_args(TokenScope)),
    multiple=True,
    default=["publish"],
    help="What it may do: send reports, read results, or mute, record truths and redrive. "
    "Repeatable.  [default: publish]",
)
@click.option(
    "--source", "sources", multiple=True, metavar="GLOB", help="Only these sources. Repeatable."
)
@click.option(
    "--frame", "frames", multiple=True, metavar="NAME", help="Only these frames. Repeatable."
)
@config_option
def command(
    config_path: Path | None,
    name: str,
    scopes: tuple[str, ...],
    sources: tuple[str, ...],
    frames: tuple[str, ...],
) -> None:
    """Print a new token called NAME for the HTTP API, and the config table that accepts it.

    Give the token to its user, and add only the table to the config. Nothing is stored.
    """
    if frames and (config := Deployment(config_path).optional_config):
        check_names("--frame", frames, list(config.frames))
    token = f"dsf_{secrets.token_hex(24)}"
    given = {"scopes": scopes, "sources": sources, "frames": frames}
    table: dict[str, object] = {"name": name, "sha256": digest_of(token)}
    table |= {key: list(values) for key, values in given.items() if values}
    try:
        TokenSettings.model_validate(table)
    except ValidationError:
        remedy = "use up to 64 letters, digits, spaces and _ . @ -"
        raise click.BadParameter(remedy, param_hint="NAME") from None
    click.echo("Keep this token secret. Add only the table below it to the config.\n", err=True)
    click.echo(f"{token}\n\n[[http.tokens]]\n{tomli_w.dumps(table)}", nl=False)

"""`dsfusion forget`."""

from pathlib import Path

import click

from fusion.errors import show
from fusion.report import check_name
from workers.admin.forget import forget_entity, forget_frame
from workers.cli import output
from workers.cli.options import (
    Exit,
    config_option,
    find_config,
    frame_option,
    open_client,
    redis_option,
)
from workers.config import Config, RedisSettings
from workers.history.forgetting import is_in_history, purge_files
from workers.history.recorder import FolderError
from workers.storage.connection import connect
from workers.wire import frame_of


@click.command()
@click.argument("entity", required=False)
@frame_option
@click.option("--all", "whole", is_flag=True, help="Remove all of a --frame that was dropped.")
@config_option
@redis_option
def command(
    entity: str | None,
    frame: str | None,
    whole: bool,
    config_path: Path | None,
    redis_url: str | None,
) -> None:
    """Remove what is stored for ENTITY, and its history. Workers can go on running.

    Subscribers get a last result, `unknown`. A later report, or one that is still unread, starts
    the entity afresh.
    """
    if whole == (entity is not None) or (whole and not frame):
        raise click.UsageError("give ENTITY, or --all with --frame")
    client = open_client(config_path, redis_url)
    frames = client.frames()
    config = find_config(config_path, redis_url)
    if not (config or frames):
        output.not_found(entity or str(frame))
    config = config or Config(redis=RedisSettings(url=client.url), frames=dict(frames or {}))
    if entity is not None:
        frame = frame_of(frame, frames or config.frames)
    assert frame
    with connect(client.url) as redis:
        was_recorded = is_in_history(redis, config, frame, entity and check_name("entity", entity))
        if entity is None:
            count = forget_frame(redis, config.redis, frame)
            if count is None and not was_recorded:
                output.warn(f"nothing is stored for the frame {show(frame)}")
                raise click.exceptions.Exit(Exit.NOT_FOUND)
            click.echo(f"forgot the frame {show(frame)}; entities: {count or 0:,}")
        else:
            settings = (frames or config.frames)[frame]
            if not (forget_entity(redis, config.redis, frame, settings, entity) or was_recorded):
                output.not_found(entity)
            click.echo(f"forgot {show(entity)}")
        try:
            purge_files(redis, config)
        except FolderError as error:
            output.warn(f"no answer has it, but it is in the files until a recorder runs: {error}")

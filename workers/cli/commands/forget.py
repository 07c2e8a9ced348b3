"""`dsfusion forget`."""

from collections.abc import Mapping

import click

from fusion.errors import show
from fusion.report import check_name
from fusion.settings import FrameSettings
from workers.admin.forget import forget_entity, forget_frame
from workers.cli import output
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.options import frame_option
from workers.config import Config
from workers.history.forgetting import folders_aside, is_in_history, purge_files
from workers.history.recorder import FolderError
from workers.storage.connection import AnyRedis
from workers.wire import frame_of


@click.command()
@click.argument("entity", required=False)
@frame_option
@click.option(
    "--all",
    "whole",
    is_flag=True,
    help="In place of ENTITY: remove a --frame that left the config.",
)
@deployment_options
def command(entity: str | None, frame: str | None, whole: bool, deployment: Deployment) -> None:
    """Remove what is stored for ENTITY, and its history. Workers can go on running.

    Subscribers get a last result, `unknown`. A later report, or one that is still unread, starts
    the entity afresh.
    """
    if whole == (entity is not None) or (whole and not frame):
        raise click.UsageError("give ENTITY, or --all with --frame")
    frames, config = deployment.client.frames(), deployment.optional_config
    if not (config or frames):
        output.no_entity(entity or str(frame))
    config = config or Config(redis=deployment.settings, frames=dict(frames or {}))
    try:
        _forget(deployment, config, frames or config.frames, frame, entity)
    finally:  # also if nothing else is stored, and after the purge, which can set files aside
        for folder in folders_aside(deployment.redis, config):
            output.warn(
                f"warning: {folder} has history files of a lost manifest, which may still hold "
                "it; delete them, or wait until they are past `keep`"
            )


def _forget(
    deployment: Deployment,
    config: Config,
    frames: Mapping[str, FrameSettings],
    frame: str | None,
    entity: str | None,
) -> None:
    if entity is None:
        _forget_frame(deployment.redis, config, str(frame))
    else:
        frame = frame_of(frame, frames)
        was_recorded = is_in_history(deployment.redis, config, frame, check_name("entity", entity))
        had_state = forget_entity(deployment.redis, config.redis, frame, frames[frame], entity)
        if not (had_state or was_recorded):
            output.no_entity(entity)
        click.echo(f"forgot {show(entity)}")
    try:
        purge_files(deployment.redis, config)
    except FolderError as error:
        output.warn(f"it is hidden, but stays in the history files until a recorder runs: {error}")


def _forget_frame(redis: AnyRedis, config: Config, frame: str) -> None:
    was_recorded = is_in_history(redis, config, frame, None)
    count = forget_frame(redis, config.redis, frame)
    if count is None and not was_recorded:
        output.not_found(f"nothing is stored for the frame {show(frame)}")
    click.echo(f"forgot the frame {show(frame)}; entities: {count or 0:,}")

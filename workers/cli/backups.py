"""What `backup` and `restore` share."""

from datetime import UTC, datetime
from pathlib import Path

import click

from workers.backup.file import BackupSummary
from workers.cli.options import DEFAULT_CONFIG, URL_IN_USE, find_config
from workers.cli.output import counted
from workers.config import DEFAULT_URL, RedisSettings
from workers.local.data_folder import DATA_FOLDER


def find_settings(config_path: Path | None, redis_url: str | None) -> RedisSettings:
    """The config's, or with no config the defaults."""
    config = find_config(config_path, redis_url)
    settings = config.redis if config else RedisSettings(url=redis_url or DEFAULT_URL)
    click.get_current_context().meta[URL_IN_USE] = settings.url
    return settings


def data_folder(data: Path | None, config_path: Path | None) -> Path:
    return data or (config_path or DEFAULT_CONFIG).parent / DATA_FOLDER


def describe(summary: BackupSummary) -> str:
    moment = datetime.fromtimestamp(summary.time_us / 1e6, UTC)
    return (
        f"{counted(summary.shards, 'shard')} as of {moment:%Y-%m-%d %H:%M:%S} UTC; "
        f"entities: {summary.entities:,}; unread reports: {summary.unread:,}"
    )

"""The config and the Redis that a command works on.

@click.command()
@deployment_options
def command(deployment: Deployment) -> None:
    print(deployment.client.status())
"""

from dataclasses import dataclass
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from workers.cli.options import DEFAULT_CONFIG, URL_IN_USE, Command, config_option
from workers.config import DEFAULT_URL, Config, ConfigFile, RedisSettings

if TYPE_CHECKING:
    from workers.client import Client
    from workers.storage.connection import AnyRedis


@dataclass
class Deployment:
    """What `--config` and `--redis-url` name. Each part is opened once, until the command ends."""

    config_path: Path | None
    redis_url: str | None = None

    @property
    def file(self) -> ConfigFile:
        return ConfigFile(self.config_path or DEFAULT_CONFIG, self.redis_url)

    @cached_property
    def config(self) -> Config:
        """With `redis_url` in place of its own. Raises `ConfigError` if there is none."""
        config = self.file.load()
        click.get_current_context().meta[URL_IN_USE] = config.redis.url
        return config

    @property
    def optional_config(self) -> Config | None:
        """None if no file is named, and there is none in this folder."""
        return self.config if self.config_path or DEFAULT_CONFIG.exists() else None

    @cached_property
    def settings(self) -> RedisSettings:
        """The config's [redis] table, or with no config the defaults."""
        config = self.optional_config
        settings = config.redis if config else RedisSettings(url=self.redis_url or DEFAULT_URL)
        click.get_current_context().meta[URL_IN_USE] = settings.url
        return settings

    @cached_property
    def client(self) -> "Client":
        from workers.client import Client

        client = Client(self.settings.url, config=self.optional_config)
        return click.get_current_context().with_resource(client)

    @cached_property
    def redis(self) -> "AnyRedis":
        from workers.storage.connection import connect

        redis = connect(self.settings.url)
        click.get_current_context().with_resource(redis)
        return redis


_redis_option = click.option(
    "--redis-url",
    metavar="URL",
    envvar="DSFUSION_REDIS_URL",
    show_envvar=True,
    help=f"Where Redis is.  [default: the config's redis.url, or {DEFAULT_URL}]",
)


def deployment_options(command: Command) -> Command:
    """Add `--config` and `--redis-url`, and pass them to the command as `deployment`."""

    @wraps(command)
    def gathered(config_path: Path | None, redis_url: str | None, **options: Any) -> Any:
        return command(deployment=Deployment(config_path, redis_url), **options)

    return config_option(_redis_option(gathered))

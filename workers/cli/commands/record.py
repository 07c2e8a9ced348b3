"""`dsfusion record`."""

import logging
import signal
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

import click

from workers import logs
from workers.cli.daemon_options import log_format_option
from workers.cli.options import config_option, need_config, redis_option
from workers.signals import ignore_hangup
from workers.storage.connection import connect

log = logging.getLogger(__name__)


@click.command()
@config_option
@redis_option
@click.option("--drain", is_flag=True, help="Exit once all that Redis holds is recorded.")
@log_format_option
def command(config_path: Path | None, redis_url: str | None, drain: bool, log_format: str) -> None:
    """Move the journal from Redis into Parquet files, under the config's history.path.

    It writes every 10 s, sooner under load, and once more at SIGTERM or Ctrl-C. While Redis or
    the folder fails, it tries again. Workers never wait for it.
    """
    ignore_hangup()  # it follows the config in force by itself
    config = need_config(config_path, redis_url)
    logs.configure(log_format)
    stops = SimpleQueue[bool]()  # unlike an Event, safe in a signal handler
    if not drain:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stops.put(True))

    def pause(seconds: float) -> bool:
        with suppress(Empty):
            return stops.get(timeout=seconds)
        return False

    from workers.history.recorder import Recorder

    with connect(config.redis.url) as redis:
        recorder = Recorder(redis, config)
        if drain:
            recorder.drain()
            return
        redis.time()  # fail now on a wrong URL
        log.info("recording history", extra={"folder": str(recorder.folder.root)})
        recorder.run(pause)

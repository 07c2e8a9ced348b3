"""What the commands that read history share."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import click

from fusion.limits import LAST_TIME_US
from workers.cli import output
from workers.cli.deployment import Deployment
from workers.cli.options import Command, time_option
from workers.errors import ConfigError
from workers.history.moments import parse_period

if TYPE_CHECKING:
    from fusion.fitting.samples import Samples
    from fusion.settings import FrameSettings
    from workers.history.archive import Archive
    from workers.history.past import Past
    from workers.inputs.tables.options import TableOptions

_TRUTH_SOURCE = "recorded truth"


def period_options(since_help: str = "From this time on.") -> Callable[[Command], Command]:
    """`--since` and `--until`."""
    forms = "Give a local date and time, RFC 3339, Unix seconds, or how long ago, such as 24h."
    since = time_option("--since", f"{since_help} {forms}")
    until = time_option("--until", "Up to this time, in the same forms.")
    return lambda command: since(until(command))


class OpenHistory(NamedTuple):
    """A view of history, the frames in force, and the times that were asked for."""

    archive: "Archive"
    past: "Past"
    frames: "Mapping[str, FrameSettings]"
    since_us: int
    until_us: int

    def samples(
        self, frame: str, options: "TableOptions", settings: "FrameSettings | None" = None
    ) -> "Samples":
        """A frame's recorded readings, labelled with its truths. `settings` are those to score."""
        from workers.history.exporting import Selection
        from workers.history.labelling import labelled_reports
        from workers.inputs.tables.labelled import samples_of_reports

        wanted = Selection(self.since_us, self.until_us, frame)
        in_use = settings or self.frames[frame]
        lines = labelled_reports(self.past, wanted, in_use, _TRUTH_SOURCE, output.warn)
        self.warn_of_gaps()
        return samples_of_reports(lines, _TRUTH_SOURCE, output.warn, settings, options)

    def warn_of_gaps(self) -> None:
        for note in self.past.notes(self.since_us, self.until_us):
            output.warn(f"not complete: {note}")


def open_history(
    deployment: Deployment, since: str | None, until: str | None, entity: str | None = None
) -> OpenHistory:
    """It closes with the command."""
    from workers.history.archive import Archive

    if not (frames := deployment.client.frames()):
        raise ConfigError("no worker has run here yet, so there is no history; check --redis-url")
    config = deployment.optional_config
    path = config.history.path if config else None
    archive = Archive(deployment.redis, deployment.settings.namespace, path)
    since_us, until_us = parse_period(since, until, archive.now_us())
    past = click.get_current_context().with_resource(archive.open(entity))
    return OpenHistory(
        archive, past, frames, since_us, LAST_TIME_US if until_us is None else until_us
    )

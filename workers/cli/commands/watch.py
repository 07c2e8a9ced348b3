"""`dsfusion watch`."""

from collections.abc import Iterator

import click

from fusion.result import HealthEvent, Result
from workers.cli import output
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.options import (
    Exit,
    changes_option,
    chosen_stream,
    entity_filter_option,
    frame_filter_option,
    health_option,
    json_option,
)
from workers.client import Client, GapError, Update
from workers.client.subscribing import Stream
from workers.wire import frame_of, read_subject

COLORS = {"ok": "green", "contested": "yellow", "conflict": "red", "unknown": "bright_black"}


@click.command()
@changes_option
@health_option
@entity_filter_option
@frame_filter_option
@click.option(
    "--after",
    metavar="POSITION",
    help='Start where an earlier watch ended, or with "start" at the oldest that is kept.  '
    "[default: now]",
)
@click.option("--count", type=click.IntRange(1), metavar="N", help="End after this many lines.")
@json_option
@deployment_options
def command(
    changes: bool,
    health: bool,
    entity: str | None,
    frame: str | None,
    after: str | None,
    count: int | None,
    as_json: bool,
    deployment: Deployment,
) -> None:
    """Follow results as they come, one a line.

    When it ends, it prints the position that --after takes to go on from there.
    """
    stream = chosen_stream(changes, health)
    client = deployment.client
    if frame and (frames := client.frames()):
        frame_of(frame, frames)  # a misspelt one would look like silence
    position = after or client.position(stream)
    shown = 0
    gaps: list[GapError] = []
    batches = _across_gaps(client, stream, position, gaps)
    try:
        while shown != count:
            updates = next(batches)
            wanted = [update for update in updates if _matches(update, entity, frame)]
            wanted = wanted[: count - shown] if count else wanted
            if wanted and as_json:
                click.echo(b"\n".join(update.data for update in wanted))
            elif wanted:
                lines = (_health_line(one.event) if health else _line(one.result) for one in wanted)
                click.echo("\n".join(lines))
            shown += len(wanted)
            position = (wanted if shown == count else updates)[-1].position
    finally:
        if position not in (after, "start"):
            output.warn(f"to go on from here: --after {position}")
    raise click.exceptions.Exit(Exit.NOT_FOUND if gaps else Exit.OK)


def _across_gaps(
    client: Client, stream: Stream, position: str, gaps: list[GapError]
) -> Iterator[list[Update]]:
    """The batches that are not empty. After a gap, warn, keep it in `gaps`, and go on."""
    while True:
        try:
            yield from filter(None, client.batches(stream, position))
        except GapError as gap:
            output.warn(f"warning: {gap}")
            gaps[:] = [gap]
            position = gap.position


def _matches(update: Update, entity: str | None, frame: str | None) -> bool:
    if entity is None and frame is None:
        return True
    return read_subject(update.data).matches(frame, entity)


def _health_line(event: HealthEvent) -> str:
    return "  ".join(
        [
            output.local_time(event.time),
            f"{event.frame}  {output.entity_of(event):12}",
            click.style(f"{event.state:12}", fg=output.HEALTH_COLORS.get(event.state, "red")),
            f"{output.plain(event.source)} {output.plain(event.detail)}",
        ]
    )


def _line(result: Result) -> str:
    decision = "no decision"
    if result.decision:
        decision = f"{result.decision} {result.probability.get(result.decision, 0):.2f}"
    return "  ".join(
        [
            output.local_time(result.time),
            f"{result.frame}  {output.plain(result.entity):12}",
            click.style(f"{output.plain(decision):14}", bold=True),
            click.style(f"{result.status:9}", fg=COLORS[result.status]),
            f"disagreement {result.disagreement:.2f}",
            output.counted(result.sources, "source"),
            *([f"suspect {output.plain(result.suspect)}"] if result.suspect else []),
        ]
    )

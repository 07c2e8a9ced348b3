"""`dsfusion compare`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click
from rich.console import RenderableType

from workers.cli import output
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.history_options import open_history, period_options
from workers.cli.options import frame_filter_option, json_option
from workers.config import load_config
from workers.wire import frame_of

if TYPE_CHECKING:
    from workers.history.comparison import Comparison, Difference, Move


@click.command()
@click.argument("other", type=click.Path(dir_okay=False, path_type=Path))
@period_options()
@frame_filter_option
@json_option
@deployment_options
def command(
    other: Path,
    since: str | None,
    until: str | None,
    frame: str | None,
    as_json: bool,
    deployment: Deployment,
) -> None:
    """Show what the config OTHER would have decided, beside what was published.

    It runs the recorded reports through OTHER's frames, and changes nothing. Where truths were
    recorded, it gives the accuracy of both. Without --since, it uses all of history.
    """
    others = load_config(other).frames
    history = open_history(deployment, since, until)
    past, frames = history.past, history.frames
    if frame:
        others = {frame_of(frame, frames): others[frame_of(frame, others)]}
    with output.loading():
        from workers.history.comparison import compare

        configs = history.archive.configs(past, frames)
        until_us = min(history.until_us, past.settled_us)
        comparison = compare(past, configs, frames, others, history.since_us, until_us)
    if as_json:
        output.print_json(comparison)
    else:
        output.display(*_describe(comparison, other.name))
    if comparison.rejected:
        count = output.counted(comparison.rejected, "report")
        output.warn(f"{other.name} rejects {count}; `export reports` and `replay` show why")
    for note in comparison.notes:
        output.warn(f"not complete: {note}")


def _describe(comparison: "Comparison", name: str) -> list[RenderableType]:
    if not comparison.entities:
        return ["No entity had evidence in that time."]
    share = comparison.seconds_changed / comparison.seconds
    parts: list[RenderableType] = [
        f"{output.plain(name)} decides differently for {comparison.entities_changed:,} of "
        f"{comparison.entities:,} entities, and {share:.1%} of their time "
        f"({output.duration(comparison.seconds_changed)} of {output.duration(comparison.seconds)})."
    ]
    sides = comparison.published, comparison.other
    scores = [["changes of decision", *(f"{side.changes:,}" for side in sides)]]
    if comparison.seconds_with_truth:
        for field in ("balanced_accuracy", "accuracy", "undecided"):
            shares = (f"{getattr(side, field):.1%}" for side in sides)
            scores.append([field.replace("_", " "), *shares])
    parts += "", output.table(["", ">published", ">other"], scores)
    if comparison.seconds_with_truth:
        parts.append(
            f"Scored on the {output.duration(comparison.seconds_with_truth)} with a truth."
        )
    if comparison.moves:
        moves = (
            [one.frame, *_from_and_to(one), f"{one.entities:,}", output.duration(one.seconds)]
            for one in comparison.moves
        )
        examples = (
            [
                one.entity,
                output.local_time(one.since),
                output.duration(one.until - one.since),
                *_from_and_to(one),
            ]
            for one in comparison.examples
        )
        parts += "", output.table(["frame", "from", "to", ">entities", ">time"], moves)
        parts += "", output.table(["for example", "at", ">for", "from", "to"], examples)
    return parts


def _from_and_to(one: "Move | Difference") -> list[str]:
    return [decision or "no decision" for decision in (one.published, one.other)]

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
    from workers.history.comparison import Comparison, Difference, Differences, Move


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

    It runs the recorded reports through OTHER's frames, and changes nothing. It shows how decisions
    and statuses differ, and where truths were recorded, the accuracy of both. Without --since, it
    uses all of history.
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
    parts: list[RenderableType] = [
        f"{output.plain(name)} decides differently for {_extent(comparison, comparison)}.",
        f"It gives another status for {_extent(comparison.statuses, comparison)}.",
    ]
    sides = comparison.published, comparison.other
    scores = [
        ["changes of decision", *(f"{side.changes:,}" for side in sides)],
        ["changes of status", *(f"{side.status_changes:,}" for side in sides)],
    ]
    if comparison.seconds_with_truth:
        for field in ("balanced_accuracy", "accuracy", "undecided"):
            shares = (f"{getattr(side, field):.1%}" for side in sides)
            scores.append([field.replace("_", " "), *shares])
    parts += "", output.table(["", ">published", ">other"], scores)
    if comparison.seconds_with_truth:
        parts.append(
            f"Scored on the {output.duration(comparison.seconds_with_truth)} with a truth."
        )
    return parts + _tables(comparison, "decision") + _tables(comparison.statuses, "status")


def _extent(found: "Differences", whole: "Comparison") -> str:
    return (
        f"{found.entities_changed:,} of {whole.entities:,} entities, "
        f"and {found.seconds_changed / whole.seconds:.1%} of their time "
        f"({output.duration(found.seconds_changed)} of {output.duration(whole.seconds)})"
    )


def _tables(found: "Differences", field: str) -> list[RenderableType]:
    if not found.moves:
        return []
    moves = (
        [one.frame, *_from_and_to(one), f"{one.entities:,}", output.duration(one.seconds)]
        for one in found.moves
    )
    examples = (
        [
            one.entity,
            output.local_time(one.since),
            output.duration(one.until - one.since),
            *_from_and_to(one),
        ]
        for one in found.examples
    )
    return [
        "",
        output.table(["frame", f"from {field}", "to", ">entities", ">time"], moves),
        "",
        output.table(["for example", "at", ">for", f"from {field}", "to"], examples),
    ]


def _from_and_to(one: "Move | Difference") -> list[str]:
    return [decision or "no decision" for decision in (one.published, one.other)]

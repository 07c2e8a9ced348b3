"""An evaluation as text."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.text import Text

from fusion.errors import show
from workers.cli import output

if TYPE_CHECKING:
    from fusion.fitting.evaluation import Evaluation

_WORST_SHOWN = 15


def describe(evaluation: "Evaluation", how: str) -> Iterator[RenderableType]:
    """`how` says what was scored."""
    yield from _headline(evaluation, how)
    yield from _classes(evaluation)
    yield Text.assemble(
        ("\ncalibration", "bold"),
        f": error {evaluation.calibration_error:.3f}, Brier score {evaluation.brier:.3f}",
    )
    yield output.table(
        [">probability", ">right", ">rows"],
        ([_share(b.probability), _share(b.accuracy), b.rows] for b in evaluation.calibration),
    )
    if evaluation.faults:
        yield from _faults(evaluation)


def _headline(evaluation: "Evaluation", how: str) -> Iterator[RenderableType]:
    totals = list(map(sum, evaluation.confusion))
    commonest = show(evaluation.hypotheses[totals.index(max(totals))])
    rows = output.counted(evaluation.rows, "row")
    yield Text.assemble(
        (f"balanced accuracy {evaluation.balanced_accuracy:.1%}", "bold"),
        f", accuracy {evaluation.accuracy:.1%} ",
        f"on {rows}" if evaluation.unit == "rows" else f"of the time ({rows})",
        f", by {how}",
    )
    baseline = (
        f"naming the commonest class, {commonest}, "
        f"which scores {evaluation.chance:.1%} and {evaluation.majority:.1%}"
    )
    if evaluation.beats_majority:
        yield Text(f"compare with {baseline}")
    else:
        is_ahead = evaluation.balanced_accuracy > evaluation.chance
        luck = "; so small a lead may be luck" if is_ahead else ""
        yield Text.assemble((f"the model is no better than {baseline}", "bold red"), luck)
    if evaluation.changes is not None:
        yield Text(
            f"changes of decision {evaluation.changes:,}, "
            f"changes of the truth {evaluation.true_changes:,}"
        )
    yield Text(
        f"abstentions {evaluation.abstentions:.1%}, "
        f"contested or in conflict {evaluation.flagged:.1%}"
    )
    if worst := evaluation.worst_entities:
        named = ", ".join(f"{show(name)} ({share:.0%})" for name, share in worst.items())
        yield Text(f"most errors are on {named}; check those readings and labels", "yellow")


def _classes(evaluation: "Evaluation") -> Iterator[RenderableType]:
    names, confusion = evaluation.hypotheses, evaluation.confusion
    yield ""
    yield output.table(
        ["class", ">recall", ">precision", f">{evaluation.unit} found"],
        (
            [
                output.plain(name),
                _share(evaluation.recall[name]),
                _share(evaluation.precision[name]),
                f"{confusion[index][index]:,} of {sum(confusion[index]):,}",
            ]
            for index, name in enumerate(names)
        ),
    )
    yield Text.assemble(("\nconfusion matrix", "bold"), f", in {evaluation.unit}")
    yield output.table(
        ["truth \\ decision", *(f">{output.plain(name)}" for name in names), ">(none)"],
        ([output.plain(name), *counts] for name, counts in zip(names, confusion, strict=True)),
    )


def _faults(evaluation: "Evaluation") -> Iterator[RenderableType]:
    worst = evaluation.least_balanced(_WORST_SHOWN)
    yield Text.assemble(
        ("\nwith one source broken", "bold"),
        f": balanced accuracy at least {worst[0].balanced_accuracy:.1%}, accuracy at least "
        f"{evaluation.faults[0].accuracy:.1%}; the worst {len(worst)} of "
        f"{len(evaluation.faults)} faults",
    )
    yield output.table(
        ["source", "fault", ">balanced", ">accuracy", ">abstentions", ">contested", ">rows"],
        (
            [
                s.source,
                s.fault,
                *map(_share, (s.balanced_accuracy, s.accuracy, s.abstentions, s.flagged)),
                s.rows,
            ]
            for s in worst
        ),
    )


def _share(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"

"""`dsfusion evaluate`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
from rich.console import RenderableType
from rich.text import Text

from workers.cli import output
from workers.cli.fit_options import (
    accurate_option,
    files_argument,
    method_option,
    target_option,
)
from workers.cli.options import Exit, config_option, find_config, frame_option, json_option
from workers.cli.table_options import table_options
from workers.inputs.tables.options import TableOptions
from workers.wire import frame_of

if TYPE_CHECKING:
    from fusion.fitting.evaluation import Evaluation
    from fusion.fitting.methods import Method

_FOLDS = 5
_WORST_SHOWN = 15


@click.command()
@files_argument
@target_option
@config_option
@frame_option
@click.option(
    "--folds",
    "fold_count",
    type=click.IntRange(2, 100),
    help=f"Fit afresh on this many splits.  [default with no config: {_FOLDS}]",
)
@method_option
@accurate_option
@click.option("--faults/--no-faults", default=True, help="Also break each source in turn.")
@click.option(
    "--plot",
    "picture",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Draw the figures to a .png, .svg or .pdf file.",
)
@json_option
@table_options()
def command(
    files: tuple[str, ...],
    target: str,
    config_path: Path | None,
    frame: str | None,
    fold_count: int | None,
    method: "Method | None",
    accurate: bool,
    faults: bool,
    picture: Path | None,
    as_json: bool,
    table: TableOptions,
) -> None:
    """Score a config on TABLE (CSV; - for standard input), through the service's own engine.

    With no config, or with --folds, --method or --accurate, it scores what `fit` would make:
    each split is tested on rows that were not fitted, which are later ones if rows have times.
    """
    refits = fold_count or method or accurate
    if refits and config_path:
        raise click.UsageError("--folds, --method and --accurate fit afresh; leave out --config")
    if picture and picture.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.BadParameter("name a .png, .svg or .pdf file", param_hint="--plot")
    config = None if refits else find_config(config_path)
    settings = config.frames[frame_of(frame, config.frames)] if config else None

    from fusion.fitting.evaluation import Split, evaluate, folds
    from fusion.fitting.methods import fit
    from workers.inputs.tables.labelled import read_labelled

    if picture:
        from fusion.fitting.plot import plot

    _, samples = read_labelled(files, target, table, output.warn, settings)
    if settings:
        splits = iter([Split(settings, samples, samples)])
        how = "the config"
    else:
        count = fold_count or _FOLDS
        splits = folds(samples, count, lambda known: fit(known, method or "gaussian", accurate))
        how = f"{count} {'shuffled' if samples.times is None else 'time-ordered'} splits"
    with output.loading():
        evaluation = evaluate(splits, faults)
    if picture:
        plot(evaluation).savefig(picture, dpi=120)
    if as_json:
        output.print_json(evaluation)
    else:
        output.display(*_describe(evaluation, how))
    for refusal in evaluation.refusals:
        output.warn(refusal)
    if evaluation.refusals:
        raise click.exceptions.Exit(Exit.REJECTED)


def _describe(evaluation: "Evaluation", how: str) -> Iterator[RenderableType]:
    yield Text.assemble(
        (f"accuracy {evaluation.accuracy:.1%}", "bold"),
        f" on {output.counted(evaluation.rows, 'row')}, by {how}; "
        f"the commonest truth alone scores {evaluation.majority:.1%}",
    )
    yield (
        f"abstentions {evaluation.abstentions:.1%}, "
        f"contested or in conflict {evaluation.flagged:.1%}"
    )
    names = list(map(output.plain, evaluation.hypotheses))
    yield Text("\nconfusion matrix", "bold")
    yield output.table(
        ["truth \\ decision", *(f">{name}" for name in names), ">(none)"],
        ([name, *counts] for name, counts in zip(names, evaluation.confusion, strict=True)),
    )
    yield Text.assemble(
        ("\ncalibration", "bold"),
        f": error {evaluation.calibration_error:.3f}, Brier score {evaluation.brier:.3f}",
    )
    yield output.table(
        [">probability", ">right", ">rows"],
        ([f"{b.probability:.1%}", f"{b.accuracy:.1%}", b.rows] for b in evaluation.calibration),
    )
    if worst := evaluation.faults[:_WORST_SHOWN]:
        yield Text.assemble(
            ("\nwith one source broken", "bold"),
            f": the worst {len(worst)} of {len(evaluation.faults)} faults",
        )
        yield output.table(
            ["source", "fault", ">accuracy", ">abstentions", ">contested", ">rows"],
            (
                [
                    s.source,
                    s.fault,
                    *(f"{x:.1%}" for x in (s.accuracy, s.abstentions, s.flagged)),
                    s.rows,
                ]
                for s in worst
            ),
        )

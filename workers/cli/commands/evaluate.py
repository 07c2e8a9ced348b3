"""`dsfusion evaluate`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fusion.errors import show
from workers.cli import fit_options, output
from workers.cli.deployment import Deployment, deployment_options
from workers.cli.evaluation_view import describe
from workers.cli.history_options import open_history, period_options
from workers.cli.options import Exit, frame_option, json_option
from workers.cli.table_options import table_options
from workers.inputs.tables.options import TableOptions
from workers.wire import frame_of

if TYPE_CHECKING:
    from fusion.fitting.methods import Method

_FOLDS = 5
_SPLITS = {
    "shuffled": "shuffled splits",
    "by entity": "splits that keep each entity whole",
    "time-ordered": "time-ordered splits",
}


@click.command()
@fit_options.files
@fit_options.target
@period_options("In place of files: score on the recorded truths from this time on.")
@deployment_options
@frame_option
@click.option(
    "--folds",
    "fold_count",
    type=click.IntRange(2, 100),
    help=f"Fit afresh on this many splits.  [default with no config: {_FOLDS}]",
)
@fit_options.method
@fit_options.accurate
@fit_options.miss_cost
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
    target: str | None,
    since: str | None,
    until: str | None,
    deployment: Deployment,
    frame: str | None,
    fold_count: int | None,
    method: "Method | None",
    accurate: bool,
    miss_cost: float | dict[str, float] | None,
    faults: bool,
    picture: Path | None,
    as_json: bool,
    table: TableOptions,
) -> None:
    """Score a config on labelled tables or logs of events, through the service's own engine.

    With no config, or with --folds or an option of `fit`, it scores what `fit` would make:
    each split is tested on entities that were not fitted, or else on later or other rows.
    With --since and no --config, the config is the one in force.
    """
    fit_options.check_input(files, target, since, until)
    refits = fold_count or method or accurate or miss_cost
    if refits and deployment.config_path and files:
        raise click.UsageError(
            "--folds, --method, --accurate and --miss-cost fit afresh; leave out --config"
        )
    if picture and picture.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.BadParameter("name a .png, .svg or .pdf file", param_hint="--plot")
    if picture:
        fit_options.check_folder("--plot", picture)
    config = None if refits or not (files or deployment.config_path) else deployment.optional_config
    settings = config.frames[frame_of(frame, config.frames)] if config else None

    from fusion.fitting.evaluation import Split, evaluate, fitted_splits
    from fusion.fitting.folds import make_folds
    from fusion.fitting.methods import fit
    from workers.inputs.tables.labelled import read_labelled

    if picture:
        from fusion.fitting.plot import plot

    if target is not None:
        _, samples = read_labelled(files, target, table, output.warn, settings)
    else:
        history = open_history(deployment, since, until)
        name = frame_of(frame, history.frames)
        settings = None if refits else settings or history.frames[name]
        samples = history.samples(name, table, settings)
    if settings:
        splits = iter([Split(settings, samples, samples)])
        how = "the config"
    else:
        folds = make_folds(samples, fold_count or _FOLDS)
        fitter = partial(fit, method=method or "scores", accurate=accurate, miss_cost=miss_cost)
        splits = fitted_splits(samples, folds, fitter)
        how = f"{len(folds.tests)} {_SPLITS[folds.kind]}"
    with output.loading():
        evaluation = evaluate(splits, faults)
    if picture:
        plot(evaluation).savefig(picture, dpi=120)
    if as_json:
        output.print_json(evaluation)
    else:
        output.display(*describe(evaluation, how))
    if count := evaluation.uninformed_splits:
        output.warn(f"{output.counted(count, 'split')} had nothing to fit, and named one class")
    if evaluation.untrained and not settings:
        output.warn(
            f"a split tested {show(evaluation.untrained, 200)} with no such rows to fit; "
            "for a fair score, record each class more than once"
        )
    for refusal in evaluation.refusals:
        output.warn(refusal)
    if evaluation.refusals:
        raise click.exceptions.Exit(Exit.REJECTED)

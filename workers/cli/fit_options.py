"""The options that `fit` and `evaluate` share."""

from pathlib import Path

import click

from fusion.errors import show


def _parse_miss_cost(
    context: click.Context, parameter: click.Parameter, given: tuple[str, ...]
) -> float | dict[str, float] | None:
    costs = {}
    for text in given:
        name, _, number = text.rpartition("=")
        cost = costs[name.strip()] = click.FLOAT(number, parameter, context)
        if not 1e-6 <= cost <= 1e12:
            raise click.BadParameter(f"{show(text)}: give a cost from 1e-6 to 1e12")
    if "" in costs and len(given) > 1:
        raise click.BadParameter(f"{show(given)}: give one number, or NAME=COST for each")
    return costs.get("", costs or None)


def check_input(
    files: tuple[str, ...], target: str | None, since: str | None, until: str | None
) -> None:
    """Either files with their target, or a stretch of history."""
    if since is None and until is None:
        if not files:
            raise click.UsageError("give FILE and --target, or --since for the recorded truths")
        if target is None:
            raise click.UsageError("Missing option '--target'.")
    elif files or target:
        raise click.UsageError("--since and --until read history; leave out FILE and --target")


def check_folder(option: str, path: Path) -> None:
    """Before any slow work is done for that file."""
    if not path.parent.is_dir():
        problem = f"there is no folder {show(str(path.parent), 200)}; create it, or name another"
        raise click.BadParameter(problem, param_hint=option)


files = click.argument("files", metavar="[FILE...]", nargs=-1)
target = click.option(
    "--target", metavar="NAME", help="The column or source that says what was true."
)
method = click.option(
    "--method",
    type=click.Choice(["scores", "gaussian", "bins", "chen"]),
    help="The model of a numeric source.  [default: scores]",
)
accurate = click.option(
    "--accurate", is_flag=True, help="Fit for healthy sources only: one that breaks may mislead."
)
miss_cost = click.option(
    "--miss-cost",
    metavar="[NAME=]COST",
    multiple=True,
    callback=_parse_miss_cost,
    help="How many false alarms one miss is worth: of that hypothesis, or of each but the "
    "commonest.  [default: more, the rarer it is]",
)

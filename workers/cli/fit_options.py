"""The options that `fit` and `evaluate` share."""

import click

files_argument = click.argument("files", metavar="FILE...", nargs=-1, required=True)
target_option = click.option(
    "--target", required=True, metavar="NAME", help="The column or source that says what was true."
)
method_option = click.option(
    "--method",
    type=click.Choice(["gaussian", "bins", "chen"]),
    help="The model of a numeric source.  [default: gaussian]",
)
accurate_option = click.option(
    "--accurate", is_flag=True, help="Fit for healthy sources only: one that breaks may mislead."
)

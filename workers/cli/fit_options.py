"""The options that `fit` and `evaluate` share."""

import click

from workers.cli.table_options import table_options

target_option = click.option(
    "--target", required=True, metavar="COLUMN", help="The column that says what was true."
)
method_option = click.option(
    "--method",
    type=click.Choice(["gaussian", "bins", "chen"]),
    help="The model of a numeric source.  [default: gaussian]",
)
accurate_option = click.option(
    "--accurate", is_flag=True, help="Fit for healthy sources only: one that breaks may mislead."
)
wide_table_options = table_options(without=("source", "value", "as_entity"))

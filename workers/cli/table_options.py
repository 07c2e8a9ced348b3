"""The options of every command that reads a table."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import click

from workers.cli.options import Command
from workers.inputs.tables.options import TableOptions

_OPTIONS = {
    "time": click.option("--time", metavar="COLUMN", help="The table's column of times."),
    "entity": click.option("--entity", metavar="COLUMN", help="The table's column of entities."),
    "as_entity": click.option(
        "--as-entity", metavar="NAME", help="The entity of every row, if no column has it."
    ),
    "source": click.option(
        "--source", metavar="COLUMN", help="The column of sources, if each row is one report."
    ),
    "value": click.option(
        "--value", metavar="COLUMN", help="The column of readings, if each row is one report."
    ),
    "ignore": click.option(
        "--ignore", metavar="NAME", multiple=True, help="A column or source to skip. Repeatable."
    ),
    "header": click.option(
        "--header/--no-header",
        default=None,
        help="Whether a row names the columns.  [default: found from the file]",
    ),
    "timezone": click.option(
        "--timezone",
        metavar="ZONE",
        help="For times that have no offset, such as Europe/Paris.  [default: UTC]",
    ),
    "day_first": click.option(
        "--day-first/--month-first", default=None, help="How to read a date such as 01/02/2027."
    ),
    "sheet": click.option("--sheet", metavar="NAME", help="A workbook's sheet, if it has several."),
    "encoding": click.option(
        "--encoding",
        default="utf-8-sig",
        metavar="NAME",
        help="Of a text file, such as cp1252.  [default: UTF-8]",
    ),
}


def table_options() -> Callable[[Command], Command]:
    """Add the options, and hand them to the command as one argument, `table: TableOptions`."""
    names = [field.name for field in dataclasses.fields(TableOptions)]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(*arguments: Any, **options: Any) -> Any:
            table = TableOptions(**{name: options.pop(name) for name in names})
            return command(*arguments, table=table, **options)

        decorated: Command = gathered
        for name in reversed(_OPTIONS):
            decorated = _OPTIONS[name](decorated)
        return decorated

    return decorate

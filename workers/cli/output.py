"""How commands print. What came from a user is shown as text: never markup or a control code."""

import sys
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NoReturn

import click
import msgspec
from rich import box
from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.status import Status
from rich.style import Style
from rich.table import Column, Table
from rich.text import Text

from fusion.errors import printable, show
from fusion.result import HealthEvent, Result
from workers.cli.options import Exit

STATUS_STYLES = {"ok": "green", "contested": "yellow", "conflict": "bold red", "unknown": "dim"}
HEALTH_COLORS = {"ok": "green", "muted": "yellow"}
"""Any other state is red."""
NO_VALUE = "-"
MAX_WRAPPED_ROWS = 200
"""Fitting a table to the screen takes about half a millisecond a row."""


class _Console(Console):
    """A console that leaves a closed pipe for the command group to handle."""

    def on_broken_pipe(self) -> None:
        self.quiet = True
        raise BrokenPipeError  # the command group ends quietly; rich would exit with 1


def console(*, stderr: bool = False) -> Console:
    """In a pipe or a file, nothing is wrapped to fit a screen."""
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else 200
    return _Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def display(*parts: RenderableType) -> None:
    screen = console()
    for part in parts:
        screen.print(part, crop=False)


def loading() -> Status:
    """A spinner, on a terminal, for a wait that is long only the first time."""
    message = "Loading the engine. Its first run compiles the kernels, which takes a while."
    return console(stderr=True).status(message)


def print_json(value: object) -> None:
    click.echo(msgspec.json.encode(value))


def plain(value: object) -> str:
    """A value with every unprintable character spelled out."""
    return NO_VALUE if value is None else printable(str(value))


def warn(message: object) -> None:
    click.echo(plain(message), err=True)


def not_found(message: str) -> NoReturn:
    warn(message)
    raise click.exceptions.Exit(Exit.NOT_FOUND)


def no_entity(entity: str) -> NoReturn:
    not_found(
        f"nothing is stored for {show(entity)}: it has had no report, all have expired, "
        "or they still wait for a worker, which `dsfusion status` shows"
    )


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> RenderableType:
    """A table. Start a heading with ">" to align its column to the right, for numbers."""
    texts = [
        [cell if isinstance(cell, Text) else Text(plain(cell)) for cell in row] for row in rows
    ]
    if len(texts) > MAX_WRAPPED_ROWS:
        return _long_table(list(headings), texts)
    columns = [
        Column(name[1:], justify="right", no_wrap=True)
        if name.startswith(">")
        else Column(name, overflow="fold")
        for name in headings
    ]
    grid = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    for row in texts:
        grid.add_row(*row)
    return grid


def _long_table(headings: list[str], rows: list[list[Text]]) -> Segments:
    """One line for each row, however wide it is."""
    rows = [[Text(name.removeprefix(">"), "bold") for name in headings], *rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]
    segments = []
    for row in rows:
        for name, width, cell in zip(headings, widths, row, strict=True):
            padding = " " * (width - cell.cell_len)
            text = padding + cell.plain if name.startswith(">") else cell.plain + padding
            segments.append(Segment(f"{text}  ", Style.parse(str(cell.style))))
        segments.append(Segment.line())
    return Segments(segments)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """A duration in its largest unit, such as "1.5h"."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        if seconds >= size:
            return "never" if seconds == float("inf") else f"{round(seconds / size, 1):g}{unit}"
    return f"{max(seconds, 0) * 1000:.0f}ms"


def local_time(unix_seconds: float) -> str:
    """A date and time in the local zone. When an hour is repeated, the second has its offset."""
    moment = datetime.fromtimestamp(unix_seconds)
    return (moment.astimezone() if moment.fold else moment).isoformat(" ", "seconds")


def masses(mass: Mapping[str, float]) -> str:
    return ", ".join(f"{key} {share:.3g}" for key, share in mass.items())


def status(result: Result) -> Text:
    return Text(result.status, STATUS_STYLES[result.status])


def health(state: str, note: str = "") -> Text:
    return Text(state + note, HEALTH_COLORS.get(state, "red"))


def entity_of(event: HealthEvent) -> str:
    return "(all)" if event.entity is None else plain(event.entity)


def health_line(event: HealthEvent) -> Text:
    """A health event as its state, and then its source's name and its detail."""
    return Text.assemble(health(event.state), f": {plain(event.source)} {plain(event.detail)}")


def interval(belief: float, plausibility: float, width: int = 20) -> Text:
    """A bar that is solid up to the belief, then shaded up to the plausibility."""
    solid, possible = round(belief * width), round(plausibility * width)
    return Text.assemble(
        ("█" * solid + "░" * (possible - solid), "cyan"), ("·" * (width - possible), "dim")
    )


def describe(result: Result) -> list[RenderableType]:
    """A headline, the measures, and each hypothesis with the most probable first."""
    headline = Text.assemble(
        (plain(result.entity), "bold"),
        f" in {plain(result.frame)}: ",
        (plain(result.decision or "no decision"), "bold cyan"),
        " (",
        status(result),
        f", suspect {plain(result.suspect)})" if result.suspect else ")",
    )
    measures = (
        f"{counted(result.sources, 'source')}, rule {result.rule}, conflict {result.conflict:.3f}, "
        f"disagreement {result.disagreement:.3f}{', approximate' if result.approximate else ''}"
    )
    rows = []
    for name in sorted(result.probability, key=result.probability.__getitem__, reverse=True):
        shares = (result.probability[name], result.belief[name], result.plausibility[name])
        rows.append([name, *(f"{share:.3f}" for share in shares), interval(*shares[1:])])
    headings = ["hypothesis", ">probability", ">belief", ">plausibility", ""]
    return [headline, Text(measures, "dim"), "", table(headings, rows)]

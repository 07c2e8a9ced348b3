"""Run benchmarks, and write each table under its marker in docs/, such as `<!-- http -->`."""

import os
import re
import time
from pathlib import Path
from typing import Any

import click

from benchmarks.harness import HEAD, in_fresh_process, measure

PAGES = {
    name: page
    for page in sorted((Path(__file__).parent.parent / "docs").glob("*.md"))
    for name in re.findall(r"^<!-- (\w+) -->$", page.read_text(encoding="utf-8"), re.MULTILINE)
}
SPEED = [name for name, page in PAGES.items() if page.stem == "performance" and name != "soak"]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(PAGES)))
@click.option("--scale", default=1.0, help="Multiplies the inputs' size. Only 1 writes the docs.")
@click.option("--data", type=Path, help="The folder of public data, for the tables of accuracy.")
@click.option("--minutes", default=10.0, show_default=True, help="The length of the soak.")
def main(names: tuple[str, ...], **options: Any) -> None:
    """Run the named benchmarks, or all those of docs/performance.md but the soak."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    for name in names or SPEED:
        click.echo(f"{name}...")
        start = time.monotonic()
        lines = in_fresh_process(measure, name, options)
        if options["scale"] == 1:
            write_table(name, lines)
        click.echo(f"{name} took {time.monotonic() - start:.0f} s")


def write_table(name: str, lines: list[str]) -> None:
    has_own_head = lines[1:] and lines[1].startswith("|---")
    table = "\n".join(lines if has_own_head else [*HEAD, *lines])
    before, marker, rest = PAGES[name].read_text(encoding="utf-8").partition(f"<!-- {name} -->\n")
    after = re.sub(r"\A(\|.*\n)*", "", rest)
    PAGES[name].write_text(f"{before}{marker}{table}\n{after}", encoding="utf-8")


if __name__ == "__main__":
    main()

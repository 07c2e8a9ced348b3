"""Run the benchmarks, and write their tables into docs/performance.md."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click

from benchmarks.harness import measure

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
HEAD = ("| What | dsfusion | Beside | Its figure | Ratio | Target |", "|---|--:|---|--:|--:|---|")
NEED_DATA = ("sensors", "health", "accuracy")
NAMES = re.findall(r"<!-- (\w+) -->", PAGE.read_text())


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--scale", default=1.0, help="Multiplies the inputs' size. Only 1 writes the page.")
@click.option("--data", type=Path, help="The folder of public data, if one needs it.")
def main(names: tuple[str, ...], scale: float, data: Path | None) -> None:
    """Run the named benchmarks, or all. Each gets a fresh process."""
    for name in names or NAMES:
        if name in NEED_DATA and not data:
            click.echo(f"{name} is left out; give --data FOLDER", err=True)
            continue
        arguments = (data, scale) if name in NEED_DATA else (scale,)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rows = pool.submit(measure, name, *arguments).result()
        has_own_head = rows[1:] and rows[1].startswith("|---")
        table = "\n".join(rows if has_own_head else [*HEAD, *rows])
        if scale == 1:
            before, mark, rest = PAGE.read_text().partition(f"<!-- {name} -->\n")
            PAGE.write_text(f"{before}{mark}{table}\n" + re.sub(r"\A(\|.*\n)*", "", rest))


if __name__ == "__main__":
    main()

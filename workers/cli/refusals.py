"""How `replay` and `publish` list the reports that they refused."""

import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator

from workers.cli import output
from workers.inputs.tables.opening import BadRow

MOST_ON_A_TERMINAL = 20


class Refusals:
    """Counts refusals, and prints them on standard error: on a terminal only the first few."""

    def __init__(self) -> None:
        self.count = 0
        self._readings = 0
        """How many of those name a reading of a report's `values`."""
        self._reasons = Counter[str]()
        self._is_brief = sys.stderr.isatty()
        self._lock = threading.Lock()

    def add(self, line: int, reason: str, detail: str) -> None:
        """`line` is 0 for a report that came from no file."""
        with self._lock:
            self.count += 1
            self._readings += detail.startswith("values[")
            self._reasons[reason] += 1
            if not self._is_brief or self.count <= MOST_ON_A_TERMINAL:
                output.warn(f"{f'line {line}: ' if line else ''}{reason}: {detail}")

    def without_bad_rows(self, lines: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
        for line, data in lines:
            if isinstance(data, BadRow):
                self.add(line, "bad_row", data.decode())
            else:
                yield line, data

    def counted(self) -> str:
        """Such as "2 reports and 1 reading"."""
        counts = {"report": self.count - self._readings, "reading": self._readings}
        return " and ".join(output.counted(count, noun) for noun, count in counts.items() if count)

    def summarise(self) -> None:
        """After a long list, the count of each reason."""
        if self.count <= MOST_ON_A_TERMINAL:
            return
        if self._is_brief:
            hidden = self.count - MOST_ON_A_TERMINAL
            output.warn(f"and {hidden:,} more; with 2> FILE, every one is listed there")
        counts = (f"{reason} {count:,}" for reason, count in self._reasons.most_common())
        output.warn(f"by reason: {', '.join(counts)}")

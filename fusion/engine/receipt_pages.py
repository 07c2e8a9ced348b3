"""An entity's older receipts, kept beside its state in pages that are written once.

A fast source under keep = "all" has tens of thousands of receipts, and a state is rewritten whole
at each report. So the state keeps only the newest, and the numbers of the others. The pages are
read only for a report that may be a resend.

Page n has receipts n * PAGE_RECEIPTS and up: each one's i64 digest and i64 time, then a CRC-32.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from fusion.engine.inspection import StateEditor
from fusion.engine.state import layout_tag, page_name, with_checksum
from fusion.kernels.step.entity import PAGE_RECEIPTS
from fusion.settings import FrameSettings

ReadPages = Callable[[list[str]], Sequence[bytes | None]]
"""Gives the pages of some names, as the steps so far have left them."""


def blank_pages(names: list[str]) -> list[bytes]:
    """A `ReadPages` for reports that are known to be no resends: pages that match nothing."""
    return [with_checksum(bytes(16 * PAGE_RECEIPTS))] * len(names)


class ReceiptPages:
    """Moves one frame's receipts from states to pages, and loads them for the kernels."""

    def __init__(self, settings: FrameSettings) -> None:
        self._frame = settings.frame
        self._layout = layout_tag(settings)
        self._editor = StateEditor()
        if any(source.keep == "all" for source in settings.policies):
            self.update("", b"", b"")  # compiles now what the first fast source will need
            self._editor.close(self._layout, self._frame)

    def load(
        self, entity: str, state: bytes, read: ReadPages
    ) -> tuple[int, NDArray[np.uint8]] | None:
        """The number of the first receipt in a state's pages, and all their receipts as bytes.

        None if a page is missing or damaged.
        """
        numbers = self._page_numbers(state)
        pages = [page or b"" for page in read([page_name(entity, number) for number in numbers])]
        bodies = [page[:-4] for page in pages]
        is_whole = {len(body) for body in bodies} == {16 * PAGE_RECEIPTS}
        if not is_whole or list(map(with_checksum, bodies)) != pages:
            return None
        return numbers.start * PAGE_RECEIPTS, np.frombuffer(b"".join(bodies), np.uint8)

    def update(self, entity: str, before: bytes, after: bytes) -> tuple[bytes, dict[str, bytes]]:
        """The state to store after a step, and the pages to write; an empty page is deleted."""
        old = self._page_numbers(before)
        kept = self._page_numbers(after)
        dropped = range(old.start, kept.start) if kept else old
        pages = {page_name(entity, number): b"" for number in dropped}
        if self._editor.entity.receipt_count >= 2 * PAGE_RECEIPTS:
            pages |= self._move_to_pages(entity)
            after = self._editor.close(self._layout, self._frame)
        return after, pages

    def _page_numbers(self, state: bytes) -> range:
        """It leaves the state open in the editor."""
        self._editor.open(state, self._frame)
        paged = self._editor.entity.paged
        return range(paged.first // PAGE_RECEIPTS, paged.end // PAGE_RECEIPTS)

    def _move_to_pages(self, name: str) -> dict[str, bytes]:
        """Take all but the last one or two pages' worth of receipts out of the open state."""
        entity = self._editor.entity
        count = entity.receipt_count
        moved = (count // PAGE_RECEIPTS - 1) * PAGE_RECEIPTS
        columns = entity.receipts[:count], entity.receipt_times_us[:count]
        bodies = np.column_stack(columns)[:moved].reshape(-1, 2 * PAGE_RECEIPTS)
        pages = {
            page_name(name, number): with_checksum(body.tobytes())
            for number, body in enumerate(bodies, entity.paged.end // PAGE_RECEIPTS)
        }
        for column in columns:
            column[: count - moved] = column[moved:]
        entity.receipt_count -= moved
        entity.paged.end += moved
        return pages

"""Recognises the columns of numbers that are not readings: times, row numbers and ids."""

import re

import numpy as np

from fusion.fitting.samples import Array
from workers.inputs.tables.time_columns import UNIX_SECONDS

TIMES, ROW_NUMBERS, IDS = "Unix times", "row numbers", "ids"

_FEWEST_ROWS = 20
"""With fewer rows, a real sensor's readings could rise on every row by chance."""
_SAMPLE_ROWS = 1000
_ID_NAME = re.compile(r"(.*[\W_])?(?i:id|idx|row|serial)|.*[a-z]I[Dd]|(?i:index|nr\.?|no\.)|#")
_LARGE_ID = 500_000
"""Above what sensors usually give as whole numbers, such as air pressure in pascals."""


def non_sensor_kind(name: str, column: Array, is_alone: bool) -> str | None:
    """`TIMES`, `ROW_NUMBERS` or `IDS` if the column looks like that, or None for readings.

    `is_alone` says that it is the table's only source. Leaving it out would leave nothing to fit,
    so then rising or large whole numbers are still taken as readings.
    """
    head = column[:_SAMPLE_ROWS]
    if len(head) < _FEWEST_ROWS or np.isnan(head).any() or head[0] == head[-1]:
        return None
    direction = 1 if head[-1] > head[0] else -1

    def is_ordered(order: np.ufunc) -> bool:
        return all(
            order(direction * part[1:], direction * part[:-1]).all() for part in (head, column)
        )

    low, high = UNIX_SECONDS
    is_dated = any(
        low * unit < head.min() and head.max() < high * unit for unit in (1, 1e3, 1e6, 1e9)
    )
    if is_dated and is_ordered(np.greater_equal):
        return TIMES
    if (head % 1).any():
        return None
    if not is_alone and direction > 0 and is_ordered(np.greater):
        return ROW_NUMBERS
    # A table with no header has its columns named "1", "2" and so on.
    is_large_first_column = name == "1" and not is_alone and np.median(head) >= _LARGE_ID
    is_distinct = len(np.unique(head)) >= 0.9 * len(head)
    return IDS if is_distinct and (_ID_NAME.fullmatch(name) or is_large_first_column) else None

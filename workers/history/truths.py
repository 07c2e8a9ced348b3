"""Resolves the truths that were recorded into spans that do not overlap."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np

from fusion.limits import LAST_TIME_US
from workers.history.past import Past

TruthSpan = tuple[int, int, str]
"""Its start and its end in microseconds, and the hypothesis."""
OPEN_END_US = LAST_TIME_US + 1


def load_spans(past: Past) -> None:
    """Make the table `spans`: frame, entity, hypothesis, since and until, in microseconds."""
    rows = past.fetch(
        f"""
        SELECT frame, entity, epoch_us(since), epoch_us(until), hypothesis
        FROM {past.rows("truths")} ORDER BY frame, entity, batch
        """
    )
    spans = [
        (*about, *span)
        for about, own in groupby(rows, itemgetter(0, 1))
        for span in resolve([row[2:] for row in own])
    ]
    table = np.array(spans, object).reshape(-1, 5)
    past.database.register("resolved", {f"c{index}": table[:, index].copy() for index in range(5)})
    past.database.execute(
        "CREATE OR REPLACE TABLE spans AS SELECT c0::VARCHAR AS frame, c1::VARCHAR AS entity, "
        "c2::BIGINT AS since, c3::BIGINT AS until, c4::VARCHAR AS hypothesis FROM resolved"
    )


def resolve(truths: Sequence[tuple[int, int | None, str]]) -> list[TruthSpan]:
    """One entity's truths, in the order of their recording, as spans in order of time.

    A truth with no end lasts until the next that starts with none. A later one covers earlier ones.
    """
    starts = [*sorted(since for since, until, _ in truths if until is None), OPEN_END_US]
    spans: list[TruthSpan] = []
    for since, until, hypothesis in truths:
        end = starts[bisect_right(starts, since)] if until is None else until
        first = bisect_right(spans, since, key=itemgetter(1))
        last = bisect_right(spans, end - 1, key=itemgetter(0))
        spans[first:last] = _covered(spans[first:last], (since, end, hypothesis))
    return spans


def _covered(spans: list[TruthSpan], new: TruthSpan) -> Iterator[TruthSpan]:
    if spans and spans[0][0] < new[0]:
        yield spans[0][0], new[0], spans[0][2]
    yield new
    if spans and spans[-1][1] > new[1]:
        yield new[1], spans[-1][1], spans[-1][2]

"""Extra training rows that look like live traffic: few sources have reported, or one is stuck.

If weights are fitted on complete rows only, one source's bias can cancel another's. The result is
then wrong whenever one of the two is absent.
"""

from dataclasses import replace

import numpy as np

from fusion.fitting.faults import faults_of
from fusion.fitting.samples import Samples

_SOURCES_IN_A_SPARSE_ROW = 2
_MAX_STUCK_SHARE = 0.2
"""The largest share of the rows in which any one source is stuck."""


def with_sparse_copies(samples: Samples, originals: Samples, step: int) -> Samples:
    """`samples`, followed by every `step`th row of `originals` with about two readings kept."""
    copies = originals.take(slice(None, None, step))
    chance = min(_SOURCES_IN_A_SPARSE_ROW / len(samples.sources), 0.5)
    kept = np.random.default_rng(1).random(copies.readings.shape) < chance
    return replace(
        samples,
        readings=np.concatenate([samples.readings, np.where(kept, copies.readings, np.nan)]),
        labels=np.concatenate([samples.labels, copies.labels]),
        times=None,
        entities=None,
    )


def with_stuck_sources(samples: Samples) -> Samples:
    """The same rows, each with at most one source stuck. The random choice is repeatable."""
    random = np.random.default_rng(2)
    readings = samples.readings.copy()
    # With few sources there are more choices than sources. A row that draws one of those is intact.
    choices = max(len(samples.sources), round(1 / _MAX_STUCK_SHARE))
    stuck_source = random.integers(choices, size=len(samples))
    for index in range(len(samples.sources)):
        rows = np.flatnonzero(stuck_source == index)
        if levels := [
            f.stuck_at
            for f in faults_of(samples, index)
            if (f.stuck_at is not None and f.kind in ("stuck high", "stuck low"))
            or f.kind.startswith("stuck at")
        ]:
            readings[rows, index] = random.choice(np.array(levels), len(rows))
    return replace(samples, readings=readings)

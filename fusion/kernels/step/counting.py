"""The entry that adds a step to its frame's counts."""

import numpy as np

from fusion.kernels.runtime.jit import entry, kernel
from fusion.kernels.runtime.record import Array, Byte
from fusion.kernels.step.counts import LATENCY_BOUNDS, SHARE_BOUNDS, FrameCounts
from fusion.kernels.step.readings import ReadingRow
from fusion.kernels.step.render import ResultRow
from fusion.limits import APPLIED, NONE, QUERY, REJECTED, REJUDGE, REMUTE, TOLERANCE, WAKE

_SHARES = np.array(SHARE_BOUNDS) + TOLERANCE
_LATENCIES = np.array(LATENCY_BOUNDS)


@entry
def count_step(
    box: Array[FrameCounts],
    rows: Array[ResultRow],
    readings: Array[ReadingRow],
    outcomes: Array[Byte],
    arrivals_us: Array[int],
    now_us: int,
) -> None:
    counts = box[0]
    for row in rows:
        counts.statuses[row.status] += 1
        counts.decisions[1 + row.decision] += 1
        if row.suspect != NONE:
            counts.sources[row.suspect].suspects += 1
        counts.conflict[_bucket(_SHARES, row.conflict)] += 1
        counts.conflict_sum += row.conflict
        counts.disagreement[_bucket(_SHARES, row.disagreement)] += 1
        counts.disagreement_sum += row.disagreement
    for index in range(len(readings)):
        reading = readings[index]
        if reading.kind in (WAKE, QUERY, REJUDGE, REMUTE):
            continue
        arrival_us = arrivals_us[reading.event]
        counts.outcomes[min(outcomes[index], REJECTED)] += 1
        if outcomes[index] == APPLIED:
            source = counts.sources[reading.policy]
            source.last_report = max(source.last_report, arrival_us / 1e6)
        if reading.is_last:
            seconds = max(0, now_us - arrival_us) / 1e6
            counts.latency[_bucket(_LATENCIES, seconds)] += 1
            counts.latency_sum += seconds


@kernel
def _bucket(bounds: Array[float], value: float) -> int:
    index = 0
    for bound in bounds:
        index += value > bound
    return index

"""Each source of the open entity, set against the others that are healthy."""

import math

import numpy as np

from fusion.kernels.runtime.bits import LANES, clear_lanes, spread
from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.record import Array, Record, array
from fusion.kernels.step.entity import Entity, StoredReport, fault_of
from fusion.kernels.step.policy import StepSettings
from fusion.limits import MAX_HYPOTHESES, MAX_POLICIES, MAX_STORED, NONE, TOLERANCE

LEAST_LEANING = 0.05
"""A source takes a side when some hypothesis is this much less plausible than its favourite."""
LEAST_CONFLICT = 0.02
"""With more than this, the others oppose it."""
MAJORITY = 2 / 3
LEAST_PLAUSIBILITY = 1e-6
"""So that a source's own part can be divided out of the product."""


class Seat(Record):
    """One source that has a stored report."""

    first: int  # of its stored reports
    newest: int
    watch: int
    group: int
    leaning: int  # the first hypothesis that it finds most plausible; NONE if it takes no side
    vote: float  # 0 unless it is a witness: healthy, and taking a side. A group shares one vote.
    witnesses: float  # the others' votes
    verdict: int  # the hypothesis that the others find most plausible together
    conflict: float  # with them, from 0 to 1; NONE if it or they take no side
    is_opposed: bool  # by two witnesses or more, together
    is_outvoted: bool  # besides, more than MAJORITY of them each favour their verdict
    prevails: bool  # against them, when it is fused with them


class Panel(Record):
    """The seats in the order of the stored reports, and the working memory that fills them."""

    count: int
    seats: Array[Seat] = array(MAX_STORED + 1)
    # Plausibilities over their largest: a row for each seat, and the witnesses' product.
    contours: Array[float] = array((MAX_STORED + 1) * MAX_HYPOTHESES)
    product: Array[float] = array(MAX_HYPOTHESES)
    votes: Array[float] = array(MAX_HYPOTHESES)
    contour: Array[float] = array(MAX_HYPOTHESES)  # of one report
    group_sizes: Array[int] = array(MAX_POLICIES + 1)
    means: Array[float] = array(MAX_POLICIES)  # for `trend.offset_of`


@kernel
def fill_panel(panel: Panel, settings: StepSettings, entity: Entity) -> None:
    """Call it after `evaluate`, whose weights it reads."""
    panel.count = first = 0
    while first < entity.count:
        first = _add_seat(panel, settings, entity, first)
    size = entity.layout.size
    for hypothesis in range(size):
        panel.product[hypothesis] = 1.0
        panel.votes[hypothesis] = 0.0
    votes = 0.0
    for index in range(panel.count):
        seat = panel.seats[index]
        if seat.vote:
            if seat.group:
                seat.vote /= panel.group_sizes[seat.group]
            votes += seat.vote
            _add_witness(panel, seat.vote, index * size, size)
    for index in range(panel.count):
        seat = panel.seats[index]
        panel.group_sizes[seat.group] = 0
        seat.witnesses = votes - seat.vote
        seat.conflict = NONE
        seat.is_opposed = seat.is_outvoted = False
        if seat.leaning != NONE and seat.witnesses > TOLERANCE:
            _compare(panel, seat, index * size, size)


@kernel
def _add_seat(panel: Panel, settings: StepSettings, entity: Entity, first: int) -> int:
    """Seat the source of the stored report at `first`, and return the end of its reports."""
    size = entity.layout.size
    seat, row = panel.seats[panel.count], np.uint64(panel.count * size)
    panel.count += 1
    oldest = entity.stored[first]
    policy = settings.policies[oldest.policy]
    gives_input = False
    end = first
    while end < entity.count and entity.stored[end].name_at == oldest.name_at:
        stored = entity.stored[end]
        gives_input |= stored.weight > 0
        # One that is left out is still compared, as if it were new.
        _read_contour(panel, entity, stored, stored.weight or policy.reliability)
        largest = 0.0
        for h in range(np.uint64(size)):
            before = panel.contours[row + h] if end > first else 1.0
            panel.contour[h] = before * max(panel.contour[h], LEAST_PLAUSIBILITY)
            largest = max(largest, panel.contour[h])
        scale = 1 / largest
        for h in range(np.uint64(size)):
            panel.contours[row + h] = max(panel.contour[h] * scale, LEAST_PLAUSIBILITY)
        end += 1
    least, best = 1.0, 0
    for hypothesis in range(size - 1, -1, -1):
        plausibility = panel.contours[row + np.uint64(hypothesis)]
        least = min(least, plausibility)
        best = hypothesis if plausibility > 1 - TOLERANCE else best
    seat.first, seat.newest = first, end - 1
    seat.watch, seat.group = oldest.watch, policy.group
    seat.leaning = best if least < 1 - LEAST_LEANING + TOLERANCE else NONE
    is_witness = gives_input and seat.leaning != NONE and not fault_of(entity, oldest)
    seat.vote = 1.0 if is_witness else 0.0
    panel.group_sizes[seat.group] += is_witness
    return end


@kernel
def _read_contour(panel: Panel, entity: Entity, stored: StoredReport, weight: float) -> None:
    for start in range(0, entity.layout.size, LANES):
        clear_lanes(panel.contour, start)
    spread(panel.contour, entity.layout.whole, 1 - weight)
    for row in range(np.uint64(stored.first), np.uint64(stored.first + stored.count)):
        mass = entity.masses[row]
        if entity.exponents[row]:
            mass = math.ldexp(mass, max(entity.exponents[row], -2000))
        spread(panel.contour, entity.sets[row], weight * mass)


@kernel
def _add_witness(panel: Panel, vote: float, start: int, size: int) -> None:
    largest = 0.0
    for h in range(np.uint64(size)):
        plausibility = panel.contours[np.uint64(start) + h]
        panel.votes[h] += vote if plausibility > 1 - TOLERANCE else 0.0
        panel.product[h] *= plausibility
        largest = max(largest, panel.product[h])
    if largest < 1e-50:
        for h in range(np.uint64(size)):
            panel.product[h] /= largest


@kernel
def _compare(panel: Panel, seat: Seat, start: int, size: int) -> None:
    """With c its contour and o the others' over its largest, the conflict is 1 - max(c * o)."""
    largest = together = 0.0
    verdict = 0
    for h in range(np.uint64(size)):
        own, product = panel.contours[np.uint64(start) + h], panel.product[h]
        others = product / own if seat.vote else product
        together = max(together, own * others)
        verdict = int(np.int64(h)) if others > largest * (1 + TOLERANCE) else verdict
        largest = max(largest, others)
    seat.verdict = verdict
    seat.conflict = max(0.0, 1 - together / largest)
    seat.is_opposed = seat.conflict > LEAST_CONFLICT + TOLERANCE and has_witnesses(seat)
    seat.is_outvoted = seat.is_opposed and panel.votes[verdict] > (
        MAJORITY * seat.witnesses + TOLERANCE
    )
    seat.prevails = together > largest * panel.contours[start + verdict] * (1 + TOLERANCE)


@kernel
def has_witnesses(seat: Seat) -> bool:
    """Two sources alone cannot say which of them is wrong, so it takes two others."""
    return seat.witnesses > 2 - TOLERANCE

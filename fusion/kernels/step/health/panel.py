"""Each source of the open entity, set against the others that are healthy."""

import math

import numpy as np

from fusion.kernels.runtime.bits import EMPTY, LANES, clear_lanes, lowest, spread
from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.record import Array, Bits, Record, array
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
    row: int  # where its contour starts in `Panel.contours`
    favourites: Bits  # the hypotheses that it finds most plausible
    leaning: int  # the first of those; NONE if it takes no side
    is_wavering: bool  # it gives an input that takes no side
    vote: float  # 0 unless it is a witness: healthy, and taking a side. A group shares one vote.
    witnesses: float  # the others' votes
    verdict: int  # if it is opposed: the hypothesis that the others find most plausible together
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
    contour: Array[float] = array(MAX_HYPOTHESES)  # of one source, before it is scaled
    factor: Array[float] = array(MAX_HYPOTHESES)  # of one more report, or of the others
    group_sizes: Array[int] = array(MAX_POLICIES + 1)
    means: Array[float] = array(MAX_POLICIES)  # for `trend.offset_of`


@kernel
def fill_panel(panel: Panel, settings: StepSettings, entity: Entity) -> None:
    """Call it after `evaluate`, whose weights it reads."""
    size = entity.layout.size
    for h in range(np.uint64(size)):
        panel.product[h] = 1.0
    for start in range(0, size, LANES):
        clear_lanes(panel.votes, start)
    panel.count = first = 0
    while first < entity.count:
        first = _add_seat(panel, settings, entity, first)
    votes = 0.0
    for index in range(np.uint64(panel.count)):
        seat = panel.seats[index]
        if seat.group and seat.vote:
            seat.vote /= panel.group_sizes[seat.group]
        votes += seat.vote
        spread(panel.votes, seat.favourites, seat.vote)
    for index in range(np.uint64(panel.count)):
        seat = panel.seats[index]
        panel.group_sizes[seat.group] = 0
        seat.witnesses = votes - seat.vote
        seat.conflict = NONE
        seat.is_opposed = seat.is_outvoted = False
        if seat.leaning != NONE and seat.witnesses > TOLERANCE:
            _compare(panel, seat, size)


@kernel
def _add_seat(panel: Panel, settings: StepSettings, entity: Entity, first: int) -> int:
    """Seat the source of the stored report at `first`, and return the end of its reports."""
    size = entity.layout.size
    seat, oldest = panel.seats[np.uint64(panel.count)], entity.stored[np.uint64(first)]
    seat.row = panel.count * size
    panel.count += 1
    policy = settings.policies[np.uint64(oldest.policy)]
    # A report that is left out is still compared, as if it were new.
    _read_contour(panel.contour, entity, oldest, oldest.weight or policy.reliability)
    gives_input = oldest.weight > 0
    end = first + 1
    while end < entity.count and entity.stored[end].name_at == oldest.name_at:
        stored = entity.stored[end]
        gives_input |= stored.weight > 0
        _multiply_contour(panel, entity, stored, stored.weight or policy.reliability)
        end += 1
    largest = _largest(panel.contour, size)
    is_witness = gives_input and not fault_of(entity, oldest)
    scale, least, favourites = 1 / largest, 1.0, EMPTY
    for h in range(np.uint64(size)):
        plausibility = max(panel.contour[h], LEAST_PLAUSIBILITY) * scale
        panel.contours[np.uint64(seat.row) + h] = plausibility
        least = min(least, plausibility)
        favourites |= np.uint64(plausibility > 1 - TOLERANCE) << h
    takes_side = least < 1 - LEAST_LEANING + TOLERANCE
    seat.first, seat.newest = first, end - 1
    seat.watch, seat.group, seat.favourites = oldest.watch, policy.group, favourites
    seat.leaning = lowest(favourites) if takes_side else NONE
    seat.is_wavering = gives_input and not takes_side
    seat.vote = 0.0
    if is_witness and takes_side:
        seat.vote = 1.0
        panel.group_sizes[seat.group] += 1
        _add_witness(panel, seat, size)
    return end


@kernel
def _read_contour(
    contour: Array[float], entity: Entity, stored: StoredReport, weight: float
) -> None:
    for start in range(0, entity.layout.size, LANES):
        clear_lanes(contour, start)
    spread(contour, entity.layout.whole, 1 - weight)
    for row in range(np.uint64(stored.first), np.uint64(stored.first + stored.count)):
        mass = entity.masses[row]
        if entity.exponents[row]:
            mass = math.ldexp(mass, max(entity.exponents[row], -2000))
        spread(contour, entity.sets[row], weight * mass)


@kernel
def _multiply_contour(panel: Panel, entity: Entity, stored: StoredReport, weight: float) -> None:
    """Fold one more of a source's reports into `panel.contour`, whose largest is then 1."""
    size = entity.layout.size
    _read_contour(panel.factor, entity, stored, weight)
    for h in range(size):
        before = max(panel.contour[h], LEAST_PLAUSIBILITY)
        panel.contour[h] = before * max(panel.factor[h], LEAST_PLAUSIBILITY)
    largest = panel.contour[0]
    for h in range(size):
        largest = max(largest, panel.contour[h])
    for h in range(size):
        panel.contour[h] /= largest


@kernel
def _largest(contour: Array[float], size: int) -> float:
    largest = LEAST_PLAUSIBILITY
    for h in range(np.uint64(size)):
        largest = max(largest, contour[h])
    return largest


@kernel
def _add_witness(panel: Panel, seat: Seat, size: int) -> None:
    largest = 0.0
    for h in range(np.uint64(size)):
        panel.product[h] *= panel.contours[np.uint64(seat.row) + h]
        largest = max(largest, panel.product[h])
    if largest < 1e-50:
        for h in range(np.uint64(size)):
            panel.product[h] /= largest


@kernel
def _compare(panel: Panel, seat: Seat, size: int) -> None:
    """With c its contour and o the others' over its largest, the conflict is 1 - max(c * o)."""
    largest = together = 0.0
    for h in range(np.uint64(size)):
        own, product = panel.contours[np.uint64(seat.row) + h], panel.product[h]
        panel.factor[h] = others = product / own if seat.vote else product
        together = max(together, own * others)
        largest = max(largest, others)
    seat.conflict = max(0.0, 1 - together / largest)
    if seat.conflict > LEAST_CONFLICT + TOLERANCE and has_witnesses(seat):
        verdict = 0
        while verdict < size - 1 and panel.factor[verdict] <= largest * (1 - TOLERANCE):
            verdict += 1
        seat.verdict = verdict
        seat.is_opposed = True
        seat.is_outvoted = panel.votes[verdict] > MAJORITY * seat.witnesses + TOLERANCE
        seat.prevails = together > largest * panel.contours[seat.row + verdict] * (1 + TOLERANCE)


@kernel
def has_witnesses(seat: Seat) -> bool:
    """Two sources alone cannot say which of them is wrong, so it takes two others."""
    return seat.witnesses > 2 - TOLERANCE

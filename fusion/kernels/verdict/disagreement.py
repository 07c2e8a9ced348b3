"""How far the inputs oppose the winner, whether it won by a veto, and who opposes it most.

All three read the contours: c[i][h] is the plausibility of hypothesis h under term i, over that
term's largest. docs/reference/theory.md gives the formulas.
"""

import numpy as np

from fusion.kernels.rules.terms import mass_at
from fusion.kernels.runtime.bits import (
    EMPTY,
    LANES,
    ONE,
    add_lanes,
    clear_lanes,
    largest_of,
    lowest,
)
from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.record import Array, Bits
from fusion.kernels.runtime.wide import plain, times
from fusion.kernels.verdict.records import DisagreementScratch, Judge
from fusion.limits import NONE, TOLERANCE

_VETO_FLOOR = 0.01
"""The least contour that a term would give if it were not certain."""
_TERMS_PER_PRODUCT = 64
"""A product of so many contours is still far from underflow."""


@kernel
def _contour_start(judge: Judge, term: int) -> int:
    """Each term's contours are padded to whole lanes."""
    return term * ((judge.work.size + LANES - 1) & -LANES)


@kernel
def _contour(judge: Judge, term: int, hypothesis: int) -> float:
    return judge.disagreement.contours[np.uint64(_contour_start(judge, term) + hypothesis)]


@kernel
def find_contours(judge: Judge) -> Bits:
    """Fill `contours`, and return the favourites: the hypotheses that some term ranks first."""
    work = judge.work
    contours = judge.disagreement.contours
    for index in range(work.term_count):
        start = _contour_start(judge, index)
        for lane in range(0, work.size, LANES):
            clear_lanes(contours, start + lane)
        for row in range(work.terms[index].first, work.terms[index].end):
            bits, mass = work.sets[row], mass_at(work, row)
            if work.size <= LANES:
                add_lanes(contours, start, bits, mass)
            elif bits & (bits - ONE):
                for lane in range(0, work.size, LANES):
                    add_lanes(contours, start + lane, bits >> np.uint64(lane), mass)
            else:
                contours[start + lowest(bits)] += mass
    favourites = EMPTY
    for index in range(work.term_count):
        first = np.uint64(_contour_start(judge, index))
        largest = 0.0
        for hypothesis in range(np.uint64(work.size)):
            largest = max(largest, contours[first + hypothesis])
        for hypothesis in range(np.uint64(work.size)):
            contour = contours[first + hypothesis] / largest
            contours[first + hypothesis] = contour
            favourites |= np.uint64(contour >= 1.0 - TOLERANCE) << hypothesis
    return favourites


@kernel
def leaders(scores: Array[float], size: int, relative: bool) -> Bits:
    """The hypotheses that tie for the highest score, by their ratio or by their difference."""
    best = largest_of(scores, size)
    enough = best - TOLERANCE * (best if relative else 1.0)
    tied = EMPTY
    for hypothesis in range(np.uint64(size)):
        tied |= np.uint64(scores[hypothesis] >= enough) << hypothesis
    return tied


@kernel
def disagreement(judge: Judge, winners: Bits, favourites: Bits) -> float:
    """The share of the evidence that opposes the winner; of several, the least opposed."""
    least_contours = judge.disagreement.least_contours
    for index in range(judge.work.term_count):
        least = 1.0
        rest = favourites
        while rest:
            least = min(least, _contour(judge, index, lowest(rest)))
            rest &= rest - ONE
        least_contours[index] = least
    answer = 1.0
    while winners:
        evidence = opposed = 0.0
        for index in range(judge.work.term_count):
            contour = _contour(judge, index, lowest(winners))
            weight = 1.0 - min(contour, least_contours[index])  # how far the term takes a side
            evidence += weight
            opposed += weight * (1.0 - contour)
        answer = min(answer, opposed / evidence if evidence > 0.0 else 0.0)
        winners &= winners - ONE
    return answer


@kernel
def vetoed(judge: Judge, winners: Bits) -> bool:
    """Whether a sole winner would not be one if no term were certain."""
    if winners & (winners - ONE):
        return False
    scratch = judge.disagreement
    size = judge.work.size
    for hypothesis in range(size):
        product = scratch.wide_products[hypothesis]
        product.mass, product.exponent = 1.0, 0
        scratch.products[hypothesis] = 1.0
    for index in range(judge.work.term_count):
        start = np.uint64(_contour_start(judge, index))
        for hypothesis in range(np.uint64(size)):
            scratch.products[hypothesis] *= max(scratch.contours[start + hypothesis], _VETO_FLOOR)
        if (index + 1) % _TERMS_PER_PRODUCT == 0:
            _carry_products(scratch, size)
    if judge.work.term_count >= _TERMS_PER_PRODUCT:
        _carry_products(scratch, size)
        best = scratch.wide_products[lowest(winners)]
        for hypothesis in range(size):
            product = scratch.wide_products[hypothesis]
            gap = min(product.exponent - best.exponent, 4000)
            scratch.products[hypothesis] = min(plain(product.mass / best.mass, gap), 2.0)
    return bool(leaders(scratch.products, size, True) != winners)


@kernel
def _carry_products(scratch: DisagreementScratch, size: int) -> None:
    """Multiply `products` into `wide_products`, and start them again from 1."""
    for hypothesis in range(size):
        product = scratch.wide_products[hypothesis]
        factor = scratch.products[hypothesis]
        product.mass, product.exponent = times(product.mass, product.exponent, factor, 0)
        scratch.products[hypothesis] = 1.0


@kernel
def suspect(judge: Judge) -> int:
    """The source whose inputs most oppose the most probable hypothesis, or NONE on a tie."""
    likeliest = leaders(judge.findings.probability, judge.work.size, False)
    if likeliest & (likeliest - ONE):
        return NONE
    count = judge.work.input_count
    worst = NONE
    most = second_most = -1.0
    opposed = 0.0
    for index in range(count):
        opposed += 1.0 - _contour(judge, index, lowest(likeliest))
        is_last_of_source = index + 1 == count or judge.sources[index + 1] != judge.sources[index]
        if is_last_of_source:
            second_most = max(second_most, min(most, opposed))
            worst = judge.sources[index] if opposed > most else worst
            most = max(most, opposed)
            opposed = 0.0
    return worst if most - second_most > TOLERANCE else NONE

"""From each hypothesis's belief, plausibility and probability to a decision."""

import numpy as np

from fusion.frame import TOLERANCE, Frame
from fusion.kernels.bits import EMPTY, ONE
from fusion.kernels.jit import Array, Record, kernel
from fusion.kernels.workspace import (
    BELIEF,
    COST,
    INTERVAL_DOMINANCE,
    NOBODY,
    PIGNISTIC,
    PLAUSIBILITY,
)
from fusion.settings import CRITERIA, DecisionSettings


def set_policy(box: Array, frame: Frame, settings: DecisionSettings) -> None:
    policy, size = box["policy"], len(frame)
    policy["criterion"] = CRITERIA.index(settings.criterion)
    policy["margin"] = settings.margin
    policy["min_belief"] = settings.min_belief
    policy["hysteresis"] = settings.hysteresis
    policy["has_prior"] = settings.prior is not None
    if settings.prior is not None:
        policy["prior"][0, :size] = settings.prior_on(frame)
    if settings.costs is not None:
        policy["costs"][0, :size, :size] = settings.costs_on(frame)


@kernel
def apply_prior(work: Record) -> None:
    """Make `probability` the result of Dempster's rule on the fused masses and the prior."""
    if not work.policy.has_prior:
        return
    total = 0.0
    for hypothesis in range(work.size):
        total += work.policy.prior[hypothesis] * work.plausibility[hypothesis]
    for hypothesis in range(work.size):
        weight = work.policy.prior[hypothesis] * work.plausibility[hypothesis]
        work.probability[hypothesis] = weight / total


@kernel
def choose(work: Record) -> None:
    """Fill `decision` and `candidates`."""
    policy, size = work.policy, np.uint64(work.size)
    # One hypothesis leads another by its own low score less the other's high score.
    low = high = work.probability
    if policy.criterion != PIGNISTIC:
        low = work.plausibility if policy.criterion == PLAUSIBILITY else work.belief
        high = work.belief if policy.criterion == BELIEF else work.plausibility
    if policy.criterion == COST:
        low = high = work.scores
        for decided in range(size):
            low[decided] = 0.0
            for true in range(size):
                low[decided] -= policy.costs[decided, true] * work.probability[true]
    best, top, rival = 0, -np.inf, -np.inf
    for hypothesis in range(work.size):
        best = hypothesis if low[hypothesis] > top else best
        top = max(top, low[hypothesis])
    for hypothesis in range(work.size):
        rival = max(rival, high[hypothesis] if hypothesis != best else -np.inf)
    decision = best if top - rival > policy.margin + TOLERANCE else NOBODY
    least_belief = policy.min_belief - TOLERANCE
    if policy.hysteresis and work.previous != NOBODY:
        unbeaten = top - high[work.previous] <= policy.hysteresis + TOLERANCE
        if unbeaten and work.belief[work.previous] >= least_belief:
            decision = work.previous
    work.decision = decision if work.belief[max(decision, 0)] >= least_belief else NOBODY
    work.candidates = EMPTY
    if policy.criterion == INTERVAL_DOMINANCE:
        for member in range(size):
            if high[member] >= top - TOLERANCE:
                work.candidates |= ONE << member

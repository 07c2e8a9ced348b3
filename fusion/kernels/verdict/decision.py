"""From each hypothesis's belief, plausibility and probability to a decision."""

import numpy as np

from fusion.kernels.rules.terms import emit
from fusion.kernels.runtime.bits import EMPTY, cardinality, singleton
from fusion.kernels.runtime.jit import kernel
from fusion.kernels.verdict.records import Judge
from fusion.kernels.verdict.summary import summarize
from fusion.limits import BELIEF, COST, INTERVAL_DOMINANCE, NONE, PLAUSIBILITY, TOLERANCE


@kernel
def apply_prior(judge: Judge) -> None:
    """Combine the summarised fused masses with the prior by Dempster's rule, and summarise again.

    The prior is singletons and the frame, with plausibilities in proportion to its shares: the
    frame has the least share, and each hypothesis its excess over that. So no new set arises but
    singletons, and what is unknown stays an interval.
    """
    work, findings = judge.work, judge.findings
    prior = judge.decision.prior
    if not prior[0]:
        return
    least = 1.0
    for hypothesis in range(work.size):
        least = min(least, prior[hypothesis])
    total = least
    for hypothesis in range(work.size):
        total += (prior[hypothesis] - least) * findings.plausibility[hypothesis]
    count = work.fused.count
    work.fused.count = 0
    for row in range(count):
        if cardinality(work.fused.sets[row]) > 1:
            mass = work.fused.masses[row] * (least / total)
            emit(work, work.fused.sets[row], mass, work.fused.exponents[row])
    for hypothesis in range(work.size):
        excess = prior[hypothesis] - least
        mass = least * findings.belief[hypothesis] + excess * findings.plausibility[hypothesis]
        emit(work, singleton(hypothesis), mass / total, 0)
    summarize(work, findings)


@kernel
def follow_plausibility(judge: Judge) -> None:
    """Make probabilities proportional to plausibilities, as Bayes's rule has them.

    That is Cobb and Shenoy's transform (2006). It is the pignistic one after each mass has been
    multiplied by the size of its set, so doing that keeps each probability in its interval.
    """
    fused = judge.work.fused
    total = 0.0
    for hypothesis in range(judge.work.size):
        total += judge.findings.plausibility[hypothesis]
    for row in range(fused.count):
        fused.masses[row] *= cardinality(fused.sets[row]) / total
    summarize(judge.work, judge.findings)


@kernel
def decide(judge: Judge) -> None:
    """Fill `decision` and `candidates`."""
    policy, findings = judge.decision, judge.findings
    size = judge.work.size
    # One hypothesis leads another by its own low score less the other's high score.
    low = high = findings.probability
    if policy.criterion == BELIEF:
        low = high = findings.belief
    elif policy.criterion == PLAUSIBILITY:
        low = high = findings.plausibility
    elif policy.criterion == INTERVAL_DOMINANCE:
        low, high = findings.belief, findings.plausibility
    elif policy.criterion == COST:
        _find_utilities(judge)
        low = high = judge.utilities

    best, top = 0, -np.inf
    for hypothesis in range(size):
        best = hypothesis if low[hypothesis] > top else best
        top = max(top, low[hypothesis])
    runner_up = -np.inf
    for hypothesis in range(size):
        runner_up = max(runner_up, high[hypothesis] if hypothesis != best else -np.inf)
    least_belief = policy.min_belief - TOLERANCE
    findings.decision = NONE
    if top - runner_up > policy.margin + TOLERANCE and findings.belief[best] >= least_belief:
        findings.decision = best
    if policy.hysteresis and judge.previous != NONE:
        unbeaten = top - high[judge.previous] <= policy.hysteresis + TOLERANCE
        if unbeaten and findings.belief[judge.previous] >= least_belief:
            findings.decision = judge.previous

    findings.candidates = EMPTY
    if policy.criterion == INTERVAL_DOMINANCE:
        for hypothesis in range(size):
            if high[hypothesis] >= top - TOLERANCE:
                findings.candidates |= singleton(hypothesis)


@kernel
def _find_utilities(judge: Judge) -> None:
    for decided in range(np.uint64(judge.work.size)):
        utility = 0.0
        for true in range(np.uint64(judge.work.size)):
            utility -= judge.decision.costs[decided, true] * judge.findings.probability[true]
        judge.utilities[decided] = utility

"""What the service makes of one entity's inputs: the fused result, its status and its decision."""

from fusion.kernels.rules.terms import emit, list_inputs
from fusion.kernels.rules.workspace import DONE, TOO_COMPLEX
from fusion.kernels.runtime.jit import call, kernel
from fusion.kernels.runtime.record import Array
from fusion.kernels.verdict.decision import apply_prior, decide, follow_plausibility
from fusion.kernels.verdict.disagreement import (
    disagreement,
    find_contours,
    leaders,
    suspect,
    vetoed,
)
from fusion.kernels.verdict.records import Judge, RuleAttempt
from fusion.kernels.verdict.summary import summarize
from fusion.limits import ABSTAIN, CONFLICT, CONTESTED, DISAGREEMENT, NONE, OK, TOLERANCE, UNKNOWN


def judge_inputs(judge: Judge) -> int:
    """Fill the findings and the fused masses. It is called by address, and always gives DONE."""
    work, findings = judge.work, judge.findings
    work.approximate = False
    findings.sources = _count_sources(judge)
    findings.suspect = NONE
    if work.input_count == 0:
        findings.status = UNKNOWN
        findings.rule = judge.rule[0].name
        findings.conflict = findings.disagreement = 0.0
        _say_nothing(judge)
    elif _fuse(judge):
        apply_prior(judge)
        if judge.decision.follows_plausibility:
            follow_plausibility(judge)
        decide(judge)
        if findings.status != OK:
            _find_suspect(judge)
    else:
        findings.rule = ABSTAIN
        _say_nothing(judge)
    findings.approximate = work.approximate
    return DONE


@kernel
def conflict_measure(judge: Judge) -> float:
    """The finding that the frame's thresholds act on."""
    if judge.conflict.measure == DISAGREEMENT:
        return judge.findings.disagreement
    return judge.findings.conflict


@kernel
def _count_sources(judge: Judge) -> int:
    count = min(judge.work.input_count, 1)
    for index in range(1, judge.work.input_count):
        count += judge.sources[index] != judge.sources[index - 1]
    return count


@kernel
def _fuse(judge: Judge) -> bool:
    """Find the status by Dempster's rule, then run the rule for that status. False if undefined."""
    work, findings = judge.work, judge.findings
    list_inputs(work)
    if judge.merge_groups:
        call(judge.merge_groups, judge)
    is_defined = bool(call(work.conjoin, work) == DONE)
    _find_status(judge, is_defined)
    attempts = judge.conflict.fallback if findings.status == CONFLICT else judge.rule
    findings.rule = attempts[0].name
    return is_defined if attempts[0].kernel == work.conjoin else _try_rules(judge, attempts)


@kernel
def _find_status(judge: Judge, is_defined: bool) -> None:
    """Fill `conflict`, `disagreement` and `status`, once Dempster's rule has run."""
    work, findings = judge.work, judge.findings
    findings.conflict = work.conflict
    favourites = find_contours(judge)
    if not is_defined:
        findings.disagreement = 1.0
        findings.status = CONFLICT
        return
    summarize(work, findings)
    # Under Dempster's rule, plausibility is in proportion to the product of the contours.
    winners = leaders(findings.plausibility, work.size, True)
    findings.disagreement = disagreement(judge, winners, favourites)
    measure = conflict_measure(judge)
    if measure > judge.conflict.limit + TOLERANCE or (
        judge.conflict.veto and vetoed(judge, winners)
    ):
        findings.status = CONFLICT
    else:
        findings.status = CONTESTED if measure > judge.conflict.warn + TOLERANCE else OK


@kernel
def _try_rules(judge: Judge, attempts: Array[RuleAttempt]) -> bool:
    """Run the first rule that is not too complex. False if there is no result."""
    outcome = TOO_COMPLEX
    index = 0
    while outcome == TOO_COMPLEX and attempts[index].kernel:
        outcome = call(attempts[index].kernel, judge.work)
        judge.findings.rule = attempts[index].name
        judge.work.approximate |= index > 0
        index += 1
    if outcome == DONE:
        summarize(judge.work, judge.findings)
    return outcome == DONE


@kernel
def _find_suspect(judge: Judge) -> None:
    if judge.merge_groups:  # a suspect is one source, so the groups are taken apart again
        list_inputs(judge.work)
        find_contours(judge)
    judge.findings.suspect = suspect(judge)


@kernel
def _say_nothing(judge: Judge) -> None:
    """Give the vacuous result."""
    work, findings = judge.work, judge.findings
    work.fused.count = 0
    emit(work, work.whole, 1.0, 0)
    summarize(work, findings)
    if judge.decision.follows_plausibility and judge.decision.prior[0]:
        for hypothesis in range(work.size):
            findings.probability[hypothesis] = judge.decision.prior[hypothesis]
    findings.decision = NONE
    findings.candidates = work.whole

"""A frame's settings, put into the kernels' judge. The library, fitting and the engine share it."""

from fusion.belief.calculator import rule_address
from fusion.kernels.rules.catalog import SUBSTITUTES
from fusion.kernels.runtime.jit import address
from fusion.kernels.runtime.record import Address
from fusion.kernels.verdict.groups import merge_groups
from fusion.kernels.verdict.judge import judge_inputs
from fusion.kernels.verdict.records import Judge
from fusion.limits import CRITERIA, MAX_FUSED_SETS, MEASURES, RULES_USED
from fusion.settings import FrameSettings

_BUDGET = 1 << 20
"""Products of two masses for one result: some milliseconds of work."""


def configure_judge(judge: Judge, settings: FrameSettings) -> Address:
    """Compile the rules that a frame names, and return the address of `judge_inputs`."""
    frame, work = settings.frame, judge.work
    work.size, work.whole = len(frame), frame.whole
    work.conjoin = rule_address("dempster")
    work.max_sets = MAX_FUSED_SETS
    work.budget = _BUDGET
    judge.assign("rule", _attempts(settings.rule))
    has_groups = any(source.group for source in settings.policies)
    judge.merge_groups = address(merge_groups) if has_groups else 0

    fallback = settings.rule if settings.fallback == "none" else settings.fallback
    judge.conflict.fill(
        dict(settings.conflict)
        | {"measure": MEASURES.index(settings.conflict.measure), "fallback": _attempts(fallback)}
    )
    decision = settings.decision
    judge.decision.fill(
        decision.model_dump(exclude={"probability", "miss_cost"})
        | {
            "criterion": CRITERIA.index(decision.criterion),
            "follows_plausibility": decision.transform == "plausibility",
            "prior": [0.0] if decision.prior is None else decision.prior_on(frame),
            "costs": decision.costs_on(frame) if decision.criterion == "cost" else [[]],
        }
    )
    return address(judge_inputs)


def _attempts(rule: str) -> list[tuple[Address, int]]:
    """A `RuleAttempt` for the rule and for each of its substitutes, then one that abstains."""
    names = [rule, *SUBSTITUTES.get(rule, ()), "abstain"]
    return [
        (0 if name == "abstain" else rule_address(name), RULES_USED.index(name)) for name in names
    ]

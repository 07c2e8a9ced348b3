"""Says why a result has no decision, or one that is not the most probable hypothesis."""

from fusion.result import Result
from fusion.settings import FrameSettings

_ROUNDING = 1e-6
"""Of a published share."""


def needs_reason(result: Result) -> bool:
    shares = result.probability
    return result.decision is None or shares[result.decision] < max(shares.values())


def reason_for(result: Result, settings: FrameSettings) -> str:
    """A few words, which name the setting that had a part."""
    if result.decision is None:
        return _why_undecided(result, settings)
    decision, policy = result.decision, settings.decision
    low, high = _scores(result, settings)
    best = max(low, key=low.__getitem__)
    if policy.hysteresis and (lead := low[best] - high[decision]) > _ROUNDING:
        return (
            f"{decision} is held from before, as {best} leads it by {lead:.3g}"
            f"{' in expected cost' if policy.criterion == 'cost' else ''}, "
            f"not by more than `hysteresis` ({policy.hysteresis:g})"
        )
    likeliest = max(result.probability, key=result.probability.__getitem__)
    if policy.criterion == "cost":
        return f"{likeliest} is more probable, but to miss {decision} costs more"
    if policy.hysteresis and low[decision] < low[best]:
        return f"{decision} is held from before by `hysteresis` ({policy.hysteresis:g})"
    return f"{likeliest} is more probable, but `criterion` is {policy.criterion}"


def _why_undecided(result: Result, settings: FrameSettings) -> str:
    if result.status == "unknown":
        return "no source gives evidence"
    if result.rule == "abstain":
        return "the sources conflict, and `conflict.fallback` gives no result"
    policy = settings.decision
    low, high = _scores(result, settings)
    best = max(low, key=low.__getitem__)
    second = max(high.keys() - {best}, key=lambda name: (high[name], name))
    lead, belief = low[best] - high[second], result.belief[best]
    if lead < -_ROUNDING:
        return f"the intervals of {best} and {second} overlap"
    if lead < _ROUNDING:
        return f"{best} and {second} tie"
    if lead > policy.margin and belief < policy.min_belief:
        return f"the belief in {best} is {belief:.3g}, under `min_belief` ({policy.min_belief:g})"
    return f"{best} leads {second} by {lead:.3g}, not by more than `margin` ({policy.margin:g})"


def _scores(result: Result, settings: FrameSettings) -> tuple[dict[str, float], dict[str, float]]:
    """One hypothesis leads another by its own low score less the other's high score."""
    match settings.decision.criterion:
        case "interval_dominance":
            return result.belief, result.plausibility
        case "belief":
            scores = result.belief
        case "plausibility":
            scores = result.plausibility
        case "cost":
            names = settings.frame.hypotheses
            scores = {
                name: -sum(
                    cost * result.probability[true] for cost, true in zip(row, names, strict=True)
                )
                for name, row in zip(names, settings.decision.costs_on(settings.frame), strict=True)
            }
        case _:
            scores = result.probability
    return scores, scores

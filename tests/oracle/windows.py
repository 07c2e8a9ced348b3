"""The window features of a `scores` model, as sums over all of a source's readings."""

from decimal import Decimal
from itertools import pairwise

from tests.oracle.verdict import exp

FIRST_AGE = Decimal("0.1")


def baseline_windows(model):
    return Decimal(model["baseline"]) / Decimal(model["window"]) if "baseline" in model else 12


def features(history, model, now):
    """`history` is (time, number) pairs, oldest first. Times are in windows."""
    holds = model.get("holds")
    if holds and now > history[-1][0]:
        history = [*history, (now, history[-1][1])]
    (first_time, first), (last_time, last) = history[0], history[-1]
    spans = [(first_time - FIRST_AGE, first_time, first)]
    spans += [(start, end, old if holds else new) for (start, old), (end, new) in pairwise(history)]

    def weight(time, windows=1):
        return exp((time - last_time) / windows)

    def mean(windows):
        weights = [weight(end, windows) - weight(start, windows) for start, end, _ in spans]
        levels = [level for _, _, level in spans]
        return sum(map(Decimal.__mul__, weights, levels)) / sum(weights)

    least, most = map(Decimal, model.get("usual", ("-inf", "inf")))
    baseline = min(max(mean(baseline_windows(model)), least), most)
    found = {"reading": last, "mean": mean(1), "rise": last - baseline}
    if last_time - first_time > FIRST_AGE / 2:
        travel = sum(abs(new - old) * weight(time) for (_, old), (time, new) in pairwise(history))
        found["change"] = travel / (1 - weight(first_time))
    return found

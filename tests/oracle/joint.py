"""A frame's `joint` model, from the Mahalanobis distances of subsets of the readings."""

from tests.oracle.sensors import by_hypothesis, from_scores
from tests.oracle.verdict import TOLERANCE, exact

MAX_OUTLIERS = 2


def square(joint, means, readings):
    """The squared distance of some sources' readings from their means, by elimination."""
    indexes = [joint["sources"].index(source) for source in readings]
    rows = [
        [exact(joint["correlation"][index][other]) for other in indexes]
        + [(number - exact(means[index])) / exact(joint["deviation"][index])]
        for index, number in zip(indexes, readings.values(), strict=True)
    ]
    total = 0
    while rows:
        first, *rest = rows
        total += first[-1] ** 2 / first[0]
        rows = [
            [a - b * row[0] / first[0] for a, b in zip(row, first, strict=True)][1:] for row in rest
        ]
    return total


def joint_masses(joint, names, readings):
    """A mass function for each source but the outliers. None if the model does not apply."""
    means = by_hypothesis(joint["mean"], names)
    readings = {source: readings[source] for source in joint["sources"] if source in readings}

    def nearest(some):
        return min(square(joint, means[name], some) for name in names)

    def without(source):
        return {other: number for other, number in readings.items() if other != source}

    for _ in range(MAX_OUTLIERS + 1):
        if len(readings) < 2:
            return None
        rest = min(map(without, readings), key=nearest)
        if nearest(readings) - nearest(rest) <= (exact(joint.get("outlier", 5)) + TOLERANCE) ** 2:
            break
        readings = rest
    else:
        return None

    def score(name, count):
        some = dict(list(readings.items())[:count])
        return -exact(joint.get("sharpness", 1)) * square(joint, means[name], some) / 2

    return {
        source: from_scores({name: score(name, index + 1) - score(name, index) for name in names})
        for index, source in enumerate(readings)
    }

"""Whether to compare each entity with its own past, as suits a fleet of unequal machines."""

from collections.abc import Callable, Sequence

import numpy as np

from fusion.fitting.additive import held_out_loss
from fusion.fitting.samples import Samples, centre_and_spread, readable
from fusion.fitting.timing import Timing, round_up
from fusion.fitting.training_rows import TrainingRows

_LONG_WINDOWS = 1000
"""A baseline of this many windows hardly follows a fault."""
_LEAST_SPREAD = 0.25
"""Of the readings' deviation. Entities whose means deviate less are alike."""
_MARGIN = 0.5
"""In deviations of the entities' means: a new entity may lie a little beyond those fitted."""
_MOST_LOSS = 0.75
"""Of that with the default baselines. A long one takes time to learn, so it must gain clearly."""


def with_best_baselines(
    samples: Samples, timings: Sequence[Timing], note: Callable[[str], None]
) -> TrainingRows:
    """The rows with the default baselines, or with long ones if those predict better."""
    rows = TrainingRows(samples, timings)
    lengthened = [_lengthened(samples, index, own) for index, own in enumerate(timings)]
    if not any(own.baseline for own in lengthened):
        return rows
    relative = TrainingRows(samples, lengthened)
    if held_out_loss(relative) >= _MOST_LOSS * held_out_loss(rows):
        return rows
    note(
        "each entity is compared with its own usual readings, which it learns afresh after a gap "
        "longer than `ttl`; a fault that is there from the start shows only if it is severe"
    )
    return relative


def _lengthened(samples: Samples, index: int, timing: Timing) -> Timing:
    """The baseline is bounded by the entities' means under the commonest hypothesis.

    So a level that is usual for no entity never becomes usual, however long it lasts.
    """
    if not timing.window or samples.entities is None or samples.sources[index] in samples.states:
        return timing
    column = samples.readings[:, index]
    is_usual = (samples.labels == samples.shares().argmax()) & ~np.isnan(column)
    entities = samples.entities[is_usual]
    means = np.bincount(entities, column[is_usual] / np.bincount(entities)[entities])
    means = means[np.unique(entities)]
    if len(np.unique(means)) < 2:
        return timing
    spread = centre_and_spread(means)[1]
    if spread < _LEAST_SPREAD * centre_and_spread(column[is_usual])[1]:
        return timing
    margin = _MARGIN * spread
    return timing._replace(
        baseline=max(round_up(_LONG_WINDOWS * timing.window), timing.window),
        usual=(readable(means.min() - margin, spread), readable(means.max() + margin, spread)),
    )

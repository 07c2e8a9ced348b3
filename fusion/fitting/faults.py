"""The ways in which a sensor breaks. `evaluate` tests them, and `fit` trains on them."""

from dataclasses import dataclass, replace

import numpy as np

from fusion.fitting.samples import Array, Samples, centre_and_spread

_MAX_STUCK_STATES = 4
_FLIPPED_SHARE = 0.2


@dataclass(frozen=True)
class Fault:
    """What becomes of one source's readings."""

    source_index: int
    kind: str
    stuck_at: float | None = None
    """The reading that replaces each one. NaN if the source is missing."""
    drift: float = 0
    """An offset that grows from 0 in the first row to this in the last."""
    noise: float = 0
    """The deviation of what is added at random."""
    states: tuple[int, ...] = ()
    """In order: the states among which the source now and then sends a wrong one."""

    def apply(self, readings: Array, random: np.random.Generator) -> Array:
        """One source's readings with the fault. Where it sent nothing, it still sends nothing."""
        count = len(readings)
        if self.states:
            steps = random.integers(1, len(self.states), count)
            others = np.searchsorted(self.states, readings) + steps
            is_flipped = (random.random(count) < _FLIPPED_SHARE) & ~np.isnan(readings)
            return np.where(is_flipped, np.take(self.states, others, mode="wrap"), readings)
        if self.stuck_at is not None:
            readings = np.where(np.isnan(readings), np.nan, self.stuck_at)
        return readings + np.linspace(0, self.drift, count) + random.normal(0, self.noise, count)


def faults_of(healthy: Samples, index: int) -> list[Fault]:
    """The faults of one source, sized by its healthy readings: eight, if it sends numbers."""
    readings = healthy.readings[:, index]
    readings = readings[~np.isnan(readings)]
    faults = []
    if states := healthy.states.get(healthy.sources[index]):
        counts = np.bincount(readings.astype(np.intp))
        commonest_first = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        for state in commonest_first[:_MAX_STUCK_STATES].tolist():
            faults.append(Fault(index, f"stuck at {states[state]}", state))
        if len(commonest_first) > 1:
            faults.append(Fault(index, "flipping", states=tuple(sorted(commonest_first.tolist()))))
    elif len(readings):
        low, high = float(readings.min()), float(np.quantile(readings, 0.99))
        _, deviation = centre_and_spread(readings)
        faults = [
            Fault(index, "stuck high", high),
            Fault(index, "stuck low", low),
            Fault(index, "stuck midway", low / 2 + high / 2),
            Fault(index, "jittering high", high, noise=0.1 * deviation),
            Fault(index, "drifting up", drift=3 * deviation),
            Fault(index, "drifting down", drift=-3 * deviation),
            Fault(index, "noisy", noise=2 * deviation),
        ]
    return [*faults, Fault(index, "missing", np.nan)]


def with_fault(samples: Samples, fault: Fault) -> Samples:
    """The same rows with one source broken throughout. The random part is repeatable."""
    readings = samples.readings.copy()
    column = readings[:, fault.source_index]
    column[:] = fault.apply(column, np.random.default_rng(fault.source_index))
    return replace(samples, readings=readings)

"""The likelihoods that a stored report has under `learn`, and that are fused in its place."""

from fusion.kernels.rules.inputs import add_focal_set, begin_input
from fusion.kernels.rules.workspace import Workspace
from fusion.kernels.runtime.bits import cardinality, largest_of, singleton, spread
from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.record import Array
from fusion.kernels.runtime.wide import plain
from fusion.kernels.step.entity import LEARNED, Entity, StoredReport, add_set
from fusion.limits import TOLERANCE

LEAST_PLAUSIBILITY = 1e-3
"""Under `learn` no report rules a hypothesis out, or nothing could show that it was wrong."""


@kernel
def read_claim(entity: Entity, stored: StoredReport, claim: Array[float]) -> float:
    """Fill `claim` with the pignistic probabilities of a report's sets other than the whole frame.

    Returns the mass of those sets, which is the report's strength.
    """
    for hypothesis in range(entity.layout.size):
        claim[hypothesis] = 0.0
    strength = 0.0
    for row in range(stored.first, stored.first + stored.count):
        bits = entity.sets[row]
        if bits != entity.layout.whole:
            strength += entity.masses[row]
            spread(claim, bits, entity.masses[row] / cardinality(bits))
    if strength:
        for hypothesis in range(entity.layout.size):
            claim[hypothesis] /= strength
    return strength


@kernel
def read_plausibilities(entity: Entity, stored: StoredReport, out: Array[float]) -> None:
    """Those of the report as it was sent, or of a total."""
    for hypothesis in range(entity.layout.size):
        out[hypothesis] = 0.0
    for row in range(stored.first, stored.first + stored.count):
        spread(out, entity.sets[row], plain(entity.masses[row], entity.exponents[row]))
    for hypothesis in range(entity.layout.size):
        out[hypothesis] = max(out[hypothesis], LEAST_PLAUSIBILITY)


@kernel
def store_likelihoods(
    entity: Entity, stored: StoredReport, likelihoods: Array[float], weight: float
) -> None:
    """Store them over their largest. A weight below 1 moves them that far from saying nothing."""
    if not stored.flags & LEARNED:  # copy its sets to the end of the pool, with room after them
        old_first = stored.first
        stored.first = entity.sets_used
        for row in range(old_first, old_first + stored.count):
            add_set(entity, entity.sets[row], entity.masses[row], 0)
        entity.sets_used += entity.layout.size
        stored.flags |= LEARNED
    best = largest_of(likelihoods, entity.layout.size)
    first = stored.first + stored.count
    for truth in range(entity.layout.size):
        entity.masses[first + truth] = (1 - weight) + weight * likelihoods[truth] / best


@kernel
def measure_likelihoods(entity: Entity, stored: StoredReport) -> tuple[float, float]:
    """The least of them, and what they are divided by to be an input's plausibilities."""
    first = stored.first + stored.count
    least = 1.0
    total = 0.0
    for row in range(first, first + entity.layout.size):
        least = min(least, entity.masses[row])
        total += entity.masses[row]
    return least, total - least * (entity.layout.size - 1)


@kernel
def add_learned_input(work: Workspace, entity: Entity, stored: StoredReport) -> bool:
    """Singletons and the frame, with plausibilities in proportion to the likelihoods.

    False if it has none, or if they are all equal: a vacuous input must not count as a source.
    """
    if not stored.flags & LEARNED:
        return False
    least, total = measure_likelihoods(entity, stored)
    if least > 1 - TOLERANCE:
        return False
    begin_input(work)
    add_focal_set(work, work.whole, least / total, 0)
    first = stored.first + stored.count
    for hypothesis in range(work.size):
        excess = entity.masses[first + hypothesis] - least
        if excess > 0:
            add_focal_set(work, singleton(hypothesis), excess / total, 0)
    return True

"""`learn`: how far to trust each source, and how common each hypothesis is, found without labels.

It is Dawid and Skene's model in one pass. A report to an entity reads all that entity's reports
through their sources' confusion matrices, and counts them there under the truth that they suggest.
The likelihoods, with the prior shared among them, are stored with the reports. So later evaluations
need the entity's state alone.

What is learned may be wrong, and a prior alone would hide a rare class. So it overrules the reports
as they were sent only if it is clearly against them, both with the prior and without it.
"""

import math

from fusion.kernels.runtime.bits import largest_of
from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.record import Array
from fusion.kernels.step.entity import Entity
from fusion.kernels.step.learning.confusion import (
    MEMORY_COUNTS,
    TRUST_COUNTS,
    accuracy,
    count_claim,
    find_chances,
    is_only_claim,
    truth_count,
)
from fusion.kernels.step.learning.likelihoods import (
    read_claim,
    store_likelihoods,
)
from fusion.kernels.step.learning.witnesses import (
    LearningScratch,
    add_up,
    list_witnesses,
    read_as_sent,
)
from fusion.kernels.step.policy import StepSettings
from fusion.kernels.step.sources import SourceTable
from fusion.limits import NONE, TOLERANCE

CLASS_COUNTS = 0.5
"""Added to each hypothesis's count for the prior."""
SELECTIVE_ODDS = 2.0
"""A source with one claim is one-sided, not stuck, if its speaking raises that claim's odds so."""
OVERRULING_LEAD = 2.3
"""The log odds that overrule three sources. Fewer say less, and more are better known."""
CONFIRMING_LEAD = 0.25
"""The log odds that confirm them. Less could leave undecided what they decide."""
CLEAR_SKILL = 0.25
"""A source clearly beats chance once its trust is this far from there to 1."""
LEAST_SKILL = 0.45
"""A model fits as well with its hypotheses swapped, or with a stuck source as the truth. It is used
only if this share of the sources clearly beat chance."""
RESTART_SKILL = 0.4
"""Below this share, the truth is taken from the reports as sent, so that the model recovers."""
SKILL_REPORTS = 10
"""`SourceRow.peer_skill` is an average over about this many."""
REPEAT_WEIGHT = 0.15
"""A source that reports on an entity again may well repeat its mistake, which is nothing new."""
EARLY_FORGETTING = 3.0
EARLY_REPORTS = 10
"""A source's first counts rest on a poor model, so a young matrix forgets faster."""


@kernel
def learn(
    scratch: LearningScratch,
    table: SourceTable,
    entity: Entity,
    settings: StepSettings,
    given_prior: Array[float],
    time_us: int,
    repeats: int,
) -> None:
    """Give the stored reports new likelihoods, and count them. It is called once for a report.

    `given_prior` is `decision.prior`, or zeros. `repeats` is how many of the report's readings are
    from sources that had reported on the entity before.
    """
    size = entity.layout.size
    list_witnesses(scratch, table, entity, settings, time_us)
    # 1. Read the reports as they were sent, and then through their sources' matrices.
    read_as_sent(scratch, entity)
    add_up(scratch, entity, scratch.sent)
    has_varied_source = _survey(scratch, table, entity)
    _read_as_learned(scratch, table, entity, has_varied_source)
    add_up(scratch, entity, scratch.learned)
    # 2. Count them. One source alone teaches nothing.
    if scratch.sources > 1:
        _find_truths(scratch, size)
        _count(scratch, table, entity, repeats)
    # 3. Add the prior. The judge applies one that is given.
    if given_prior[0]:
        for hypothesis in range(size):
            scratch.sent[hypothesis] += math.log(given_prior[hypothesis])
            scratch.learned[hypothesis] += math.log(given_prior[hypothesis])
    else:
        _share_prior(scratch, entity)
        add_up(scratch, entity, scratch.learned)
    # 4. In doubt, go back.
    if scratch.peer_skill < LEAST_SKILL or not _is_clear(scratch, size):
        read_as_sent(scratch, entity)


@kernel
def _survey(scratch: LearningScratch, table: SourceTable, entity: Entity) -> bool:
    """Find the skills and the prior, and return whether any source has more than one claim.

    The prior is from those that have, if any: the others may speak only when their claim is true.
    """
    size = entity.layout.size
    known = varied = 0
    skills = peer_skills = 0.0
    for number in range(scratch.count):
        witness = scratch.witnesses[number]
        if witness.slot != NONE:
            read_claim(entity, entity.stored[witness.index], scratch.claim)
            witness.has_one_claim = is_only_claim(table, witness.slot, size, scratch.claim)
            known += 1
            varied += not witness.has_one_claim
            skill = (accuracy(table, witness.slot, size, TRUST_COUNTS) * size - 1) / (size - 1)
            skills += min(max(skill / CLEAR_SKILL, 0.0), 1.0)
            peer_skills += table.rows[witness.slot].peer_skill
    scratch.skill = skills / max(known, 1)
    scratch.peer_skill = peer_skills / max(known, 1)
    for truth in range(size):
        scratch.prior[truth] = CLASS_COUNTS
        for number in range(scratch.count):
            witness = scratch.witnesses[number]
            if witness.slot != NONE and not (varied and witness.has_one_claim):
                seen = truth_count(table, witness.slot, size, truth)
                scratch.prior[truth] += seen / (varied or known)
    return varied > 0


@kernel
def _read_as_learned(
    scratch: LearningScratch, table: SourceTable, entity: Entity, has_varied_source: bool
) -> None:
    """A one-sided source is left as sent: what it tells is in its silence, which is not counted."""
    size = entity.layout.size
    for number in range(scratch.count):
        witness = scratch.witnesses[number]
        if witness.slot == NONE:
            continue
        stored = entity.stored[witness.index]
        strength = read_claim(entity, stored, scratch.claim)
        if witness.has_one_claim and (
            not has_varied_source or _is_selective(scratch, table, witness.slot, size)
        ):
            continue
        find_chances(table, witness.slot, size, scratch.claim, scratch.sources, scratch.likelihoods)
        # A report that is weaker than its source's usual ones counts for that much less.
        weight = strength / max(strength, table.rows[witness.slot].strength)
        store_likelihoods(entity, stored, scratch.likelihoods, weight)


@kernel
def _is_selective(scratch: LearningScratch, table: SourceTable, slot: int, size: int) -> bool:
    """Whether `scratch.claim` is more often true when a source speaks than it is in general."""
    right = wrong = usually_right = usually_wrong = 0.0
    for truth in range(size):
        seen = truth_count(table, slot, size, truth) + CLASS_COUNTS
        right += seen * scratch.claim[truth]
        wrong += seen * (1 - scratch.claim[truth])
        usually_right += scratch.prior[truth] * scratch.claim[truth]
        usually_wrong += scratch.prior[truth] * (1 - scratch.claim[truth])
    return right * usually_wrong > SELECTIVE_ODDS * wrong * usually_right


@kernel
def _find_truths(scratch: LearningScratch, size: int) -> None:
    truths = scratch.truths
    for truth in range(size):
        learned = scratch.learned[truth] + math.log(scratch.prior[truth])
        truths[truth] = scratch.sent[truth] if scratch.peer_skill < RESTART_SKILL else learned
    best = largest_of(truths, size)
    total = 0.0
    for truth in range(size):
        truths[truth] = math.exp(truths[truth] - best)
        total += truths[truth]
    for truth in range(size):
        truths[truth] /= total


@kernel
def _count(scratch: LearningScratch, table: SourceTable, entity: Entity, repeats: int) -> None:
    """Each input is counted again at each report, so a whole round of repeats counts as one."""
    size, sources = entity.layout.size, scratch.sources
    step = min(repeats / sources, 1.0) if repeats else (sources - 1) / sources
    for number in range(scratch.count):
        witness = scratch.witnesses[number]
        if witness.slot == NONE:
            continue
        source = table.rows[witness.slot]
        source.peer_skill += (scratch.skill - source.peer_skill) / SKILL_REPORTS
        weight = witness.weight * step
        early = EARLY_FORGETTING / (source.lessons + EARLY_REPORTS) / sources
        kept = 1 - weight / (MEMORY_COUNTS * size) - early
        weight *= REPEAT_WEIGHT if repeats else 1.0
        read_claim(entity, entity.stored[witness.index], scratch.claim)
        count_claim(table, witness.slot, size, scratch.claim, scratch.truths, weight, kept)


@kernel
def _share_prior(scratch: LearningScratch, entity: Entity) -> None:
    """Multiply the prior into the likelihoods, an equal part into each.

    No hypothesis is taken to be commoner than the one that the reports favour as they were sent.
    So the prior settles ties and holds back rare hypotheses, but never outvotes an alarm.
    """
    size = entity.layout.size
    best = largest_of(scratch.sent, size)
    ceiling = parts = 0.0
    for truth in range(size):
        if scratch.sent[truth] > best - TOLERANCE:
            ceiling = max(ceiling, scratch.prior[truth])
    for number in range(scratch.count):
        parts += scratch.witnesses[number].share * (scratch.witnesses[number].slot != NONE)
    for truth in range(size):
        scratch.prior[truth] = min(scratch.prior[truth] / ceiling, 1.0) ** (1 / max(parts, 1.0))
    for number in range(scratch.count):
        if scratch.witnesses[number].slot != NONE:
            stored = entity.stored[scratch.witnesses[number].index]
            first = stored.first + stored.count
            for truth in range(size):
                scratch.likelihoods[truth] = entity.masses[first + truth] * scratch.prior[truth]
            store_likelihoods(entity, stored, scratch.likelihoods, 1.0)


@kernel
def _is_clear(scratch: LearningScratch, size: int) -> bool:
    """Whether what is learned clearly confirms, or clearly overrules, the reports as sent."""
    best = largest_of(scratch.sent, size)
    favourite = rival = -math.inf
    for truth in range(size):
        if scratch.sent[truth] > best - TOLERANCE:
            favourite = max(favourite, scratch.learned[truth])
        else:
            rival = max(rival, scratch.learned[truth])
    lead = OVERRULING_LEAD * min(scratch.sources / 3, math.sqrt(3 / scratch.sources))
    return favourite - rival > CONFIRMING_LEAD or rival - favourite > lead

"""The inputs of an entity that `learn` works on, and the sum of what they say."""

import math

from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.record import Array, Record, array
from fusion.kernels.step.entity import ACCUMULATED, LEARNED, Entity, name_of
from fusion.kernels.step.learning.likelihoods import (
    measure_likelihoods,
    read_plausibilities,
    store_likelihoods,
)
from fusion.kernels.step.policy import StepSettings, weigh
from fusion.kernels.step.sources import SourceTable, slot_of
from fusion.limits import MAX_HYPOTHESES, MAX_POLICIES, MAX_STORED, NONE


class Witness(Record):
    """A stored report that gives an input."""

    index: int  # in `Entity.stored`
    slot: int  # of its source, or NONE if it is not learned from
    weight: float  # its discount
    share: float  # 1 over the number of inputs in its group
    has_one_claim: bool  # its source says nothing else


class LearningScratch(Record):
    """The working memory of one call of `learn`. Arrays of numbers are by hypothesis."""

    count: int
    witnesses: Array[Witness] = array(MAX_STORED)
    sources: int
    group_sizes: Array[int] = array(MAX_POLICIES)
    skill: float  # the share of the witnesses that clearly beat chance
    peer_skill: float  # the mean of their `SourceRow.peer_skill`
    prior: Array[float] = array(MAX_HYPOTHESES)  # in counts
    sent: Array[float] = array(MAX_HYPOTHESES)  # log likelihoods, of the reports as they were sent
    learned: Array[float] = array(MAX_HYPOTHESES)  # and as they are read
    truths: Array[float] = array(MAX_HYPOTHESES)  # probabilities
    claim: Array[float] = array(MAX_HYPOTHESES)
    likelihoods: Array[float] = array(MAX_HYPOTHESES)


@kernel
def list_witnesses(
    scratch: LearningScratch,
    table: SourceTable,
    entity: Entity,
    settings: StepSettings,
    time_us: int,
) -> None:
    for index in range(entity.count):
        scratch.group_sizes[settings.policies[entity.stored[index].policy].group] = 0
    scratch.count = scratch.sources = 0
    name_at = NONE
    for index in range(entity.count):
        stored = entity.stored[index]
        policy = settings.policies[stored.policy]
        weight, _ = weigh(policy, entity, stored, time_us)
        if not weight:
            continue
        witness = scratch.witnesses[scratch.count]
        scratch.count += 1
        scratch.sources += stored.name_at != name_at
        name_at = stored.name_at
        scratch.group_sizes[policy.group] += 1
        witness.index, witness.weight = index, weight
        slot = slot_of(table, name_of(entity, stored), stored.name_size)
        witness.slot = NONE if stored.flags & ACCUMULATED else slot
    for number in range(scratch.count):
        witness = scratch.witnesses[number]
        group = settings.policies[entity.stored[witness.index].policy].group
        witness.share = 1 / scratch.group_sizes[group] if group else 1.0


@kernel
def read_as_sent(scratch: LearningScratch, entity: Entity) -> None:
    for number in range(scratch.count):
        stored = entity.stored[scratch.witnesses[number].index]
        if not stored.flags & ACCUMULATED:
            read_plausibilities(entity, stored, scratch.likelihoods)
            store_likelihoods(entity, stored, scratch.likelihoods, 1.0)


@kernel
def add_up(scratch: LearningScratch, entity: Entity, logs: Array[float]) -> None:
    """The logarithm of the product of the inputs' plausibilities. A group counts as one input."""
    size = entity.layout.size
    for hypothesis in range(size):
        logs[hypothesis] = 0.0
    for number in range(scratch.count):
        witness = scratch.witnesses[number]
        stored = entity.stored[witness.index]
        if stored.flags & LEARNED:
            _, total = measure_likelihoods(entity, stored)
            first = stored.first + stored.count
            for hypothesis in range(size):
                scratch.likelihoods[hypothesis] = entity.masses[first + hypothesis] / total
        else:
            read_plausibilities(entity, stored, scratch.likelihoods)
        for hypothesis in range(size):
            plausibility = (1 - witness.weight) + witness.weight * scratch.likelihoods[hypothesis]
            logs[hypothesis] += witness.share * math.log(plausibility)

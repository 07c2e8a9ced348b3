"""A source's dissent: its recent mean conflict with the fusion of the other sources.

An entity's reports come in rounds. A round ends when a source reports a second time. Each source
gives one sample in a round, which every later report of that round corrects. So all that counts is
how the round ends, and not who came first. A stored report holds its source's present sample.
"""

import math

from fusion.kernels.runtime.jit import kernel
from fusion.kernels.step.entity import IN_ROUND, IS_SAMPLED, Entity, StoredReport, name_of
from fusion.kernels.step.health.peers import PeerTable
from fusion.kernels.step.sources import SourceRow, SourceTable, slot_of
from fusion.limits import NONE

STEPS = 250
"""A sample is a conflict in so many steps from 0 to 1."""
NEW_WEIGHT = 1 << 16
"""A new sample's part in `SourceRow.judged`."""


@kernel
def copy_sample(older: StoredReport, stored: StoredReport) -> None:
    """Give a new stored report its source's place in the round."""
    stored.flags |= older.flags & (IN_ROUND | IS_SAMPLED)
    stored.sample, stored.sampled_ms = older.sample, older.sampled_ms


@kernel
def join_round(entity: Entity, first: int) -> None:
    """The source whose stored reports start at `first` has reported."""
    if entity.stored[first].flags & IN_ROUND:
        for index in range(entity.count):
            entity.stored[index].flags &= ~(IN_ROUND | IS_SAMPLED)
    index = first
    while index < entity.count and entity.stored[index].name_at == entity.stored[first].name_at:
        entity.stored[index].flags |= IN_ROUND
        index += 1


@kernel
def count_dissent(
    table: SourceTable, peers: PeerTable, entity: Entity, now_ms: int, memory_ms: int
) -> None:
    """Give or correct each source's sample. In `memory_ms`, a sample's weight falls to 1 / e."""
    for index in range(peers.count):
        peer = peers.rows[index]
        newest = entity.stored[peer.newest]
        sample = int(peer.conflict * STEPS + 0.5)
        is_new = not newest.flags & IS_SAMPLED
        if peer.conflict == NONE or not (is_new or sample != newest.sample):
            continue
        sampled_ms = now_ms if is_new else newest.sampled_ms
        slot = slot_of(table, name_of(entity, newest), newest.name_size)
        if slot != NONE:
            source = table.rows[slot]
            table.changed[slot] = True
            weight = _weigh_sample(source, sampled_ms, now_ms, memory_ms)
            if is_new:
                source.judged += int(weight)
            before = source.dissent if is_new else newest.sample / STEPS
            change = (sample / STEPS - before) * weight / max(source.judged, NEW_WEIGHT)
            # A crash or a reshard can leave a sample to correct that this table never had.
            source.dissent = min(max(source.dissent + change, 0.0), 1.0)
        for row in range(peer.first, peer.newest + 1):
            stored = entity.stored[row]
            stored.flags |= IS_SAMPLED
            stored.sample, stored.sampled_ms = sample, sampled_ms


@kernel
def _weigh_sample(source: SourceRow, sampled_ms: int, now_ms: int, memory_ms: int) -> float:
    """Let the source's samples fade until now, and return the weight of one."""
    if now_ms > source.judged_ms:
        source.judged = int(source.judged * math.exp((source.judged_ms - now_ms) / memory_ms) + 0.5)
    source.judged_ms = now_ms  # an earlier time too, since the clock may have been set back
    if sampled_ms >= now_ms:
        return float(NEW_WEIGHT)
    return NEW_WEIGHT * math.exp((sampled_ms - now_ms) / memory_ms)

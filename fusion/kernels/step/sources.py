"""A frame's statistics of each source: a table of fixed size, looked up by a digest of the name."""

from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.memory import clear_record, digest_bytes, view
from fusion.kernels.runtime.record import Address, Array, Bits, Byte, Record, Span, array
from fusion.kernels.step.health.watch import SharedWatch
from fusion.kernels.step.report import IncomingReport
from fusion.limits import MAX_SOURCES, NONE

BUCKET_SLOTS = 16
"""A source can be in any slot of one bucket. If all are taken, the longest silent gives way."""
RECENT_REPORTS = 100
"""Strength is an average over about this many."""
FIRST_SKILL = 1.0
"""A new source's `peer_skill`."""


class SourceRow(Record):
    """What a frame remembers of one source. It is saved as the `Account` fields of these names."""

    digest: int  # of its name; 0 marks a free slot
    reports: int
    last_us: int
    judged: int  # the weight of the samples of `dissent`, as of `judged_ms`
    dissent: float
    strength: float  # the usual mass that it keeps off the whole frame
    silences: int  # reports that said nothing, withdrawals too
    peer_skill: float  # under `learn`, the share of it and those beside it that beat chance
    lessons: int  # its reports since `learn` began
    judged_ms: int


class SourceTable(Record):
    """The statistics of a frame's sources, by slot."""

    rows: Array[SourceRow] = array(MAX_SOURCES)
    changed: Array[Byte] = array(MAX_SOURCES)  # 1 for each row that has changed since it was saved
    shared: Array[SharedWatch] = array(MAX_SOURCES)
    roaming: Array[Bits] = array(MAX_SOURCES // 64)  # the slots that have had MANY_ENTITIES
    has_new: bool  # a source was given a slot in this batch
    confusions: Span[float]  # a matrix for each slot under `learn`, else empty


def bucket_start(digest: int) -> int:
    """The first of the slots that a source can have."""
    return (digest >> 1) % (MAX_SOURCES // BUCKET_SLOTS) * BUCKET_SLOTS


_bucket_start = kernel(bucket_start)


@kernel
def confusion_start(table: SourceTable, slot: int) -> int:
    """Where a slot's matrix is in `confusions`, row by row. Each row ends with its sum."""
    return slot * (table.confusions.size // MAX_SOURCES)


@kernel
def _find(table: SourceTable, digest: int) -> int:
    """A source's own slot, else a free one, else that of the longest silent."""
    first = stalest = _bucket_start(digest)
    for slot in range(first, first + BUCKET_SLOTS):
        if table.rows[slot].digest in (digest, 0):
            return slot
        if table.rows[slot].last_us < table.rows[stalest].last_us:
            stalest = slot
    return stalest


@kernel
def source_digest(name: Address, size: int) -> int:
    """What the table knows a source by, from the inside of its JSON string. It is never 0."""
    return digest_bytes(name, size) | 1


@kernel
def slot_of(table: SourceTable, name: Address, size: int) -> int:
    """A source's slot, or NONE."""
    return slot_of_digest(table, source_digest(name, size))


@kernel
def slot_of_digest(table: SourceTable, digest: int) -> int:
    slot = _find(table, digest)
    return slot if table.rows[slot].digest == digest else NONE


@kernel
def count_report(table: SourceTable, report: IncomingReport) -> int:
    """Count a report for its source, which is given a slot if it has none. Returns that slot."""
    digest = source_digest(report.name, report.name_size)
    slot = _find(table, digest)
    source = table.rows[slot]
    if source.digest != digest:
        source.digest = digest
        source.reports = source.last_us = source.judged = source.silences = source.lessons = 0
        source.dissent = source.strength = 0.0
        source.peer_skill = FIRST_SKILL
        for cell in range(confusion_start(table, slot), confusion_start(table, slot + 1)):
            view(table.confusions)[cell] = 0.0
        clear_record(table.shared[slot])
        table.has_new = True
    table.changed[slot] = True
    source.reports += 1
    source.lessons = source.lessons + 1 if table.confusions.size else 0
    source.last_us = max(source.last_us, report.time_us)
    evidence = report.evidence
    strength = 0.0
    for row in range(evidence.count):
        strength += evidence.masses[row] if evidence.sets[row] != evidence.whole else 0.0
    if strength:
        claims = min(source.reports - source.silences, RECENT_REPORTS)
        source.strength += (strength - source.strength) / claims
    else:
        source.silences += 1
    return slot

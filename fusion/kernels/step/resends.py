"""Whether a report has been counted before.

A resend has the same source, evidence and time as an earlier report, and the same id if it has one.
A report with an id and no time of its own cannot be told by time. It is compared with the newest
report of that id, since a device may send its serial number as the id of every reading.

A source that keeps its newest reports is compared with those. Under keep = "all" single reports
are gone, so each leaves *receipts*: digests, with the time at which it arrived.
"""

import math

import numpy as np

from fusion.kernels.runtime.bits import EMPTY, ONE, lowest
from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.memory import digest_bytes, get_word, mix
from fusion.kernels.runtime.record import Address, Bits
from fusion.kernels.sensors import Evidence
from fusion.kernels.step.entity import (
    HAS_ID,
    HAS_READING,
    HAS_VALUE,
    Entity,
    StoredReport,
    drop_receipts,
)
from fusion.kernels.step.policy import SourcePolicy, StepSettings
from fusion.kernels.step.report import IncomingReport, Receipts
from fusion.limits import NEVER, NONE

NOT_LOADED = 0
"""In place of the address of an entity's pages of receipts. NONE says that they are damaged."""
_ALL_BITS = -1
_ID_BITS = -1 << 28
"""The bits of a receipt that tell its id, for a report with no time. The rest tell its evidence."""
_SHARES_OF_LIFE = 8


@kernel
def find_stored_copy(report: IncomingReport, entity: Entity, first: int, end: int) -> int:
    """The stored report, among those of its source, that a report repeats; or NONE."""
    newest_of_id = NONE
    for index in range(first, end):
        stored = entity.stored[index]
        has_same_id = report.id != 0 and stored.flags & HAS_ID != 0 and stored.id == report.id
        has_same_time = report.has_time and stored.time_us == report.time_us
        if has_same_time and (has_same_id or not report.id) and _says_same(report, entity, stored):
            return index
        newest_of_id = index if has_same_id else newest_of_id
    if report.is_known_by_id and newest_of_id != NONE:
        stored = entity.stored[newest_of_id]
        has_readings = report.has_reading and stored.flags & HAS_READING != 0
        if _says_same(report, entity, stored) and not (
            has_readings and stored.reading != report.reading
        ):
            return newest_of_id
    return NONE


@kernel
def resend_window_us(settings: StepSettings, policy: SourcePolicy) -> int:
    """How long after a stored report its copy is taken as a resend, and not as a later reading.

    It is short enough that a source which repeats itself never expires, and hardly decays.
    """
    life_us = min(policy.ttl_us, policy.half_life_us)
    return min(settings.dedupe_window_us, life_us // _SHARES_OF_LIFE)


@kernel
def _says_same(report: IncomingReport, entity: Entity, stored: StoredReport) -> bool:
    if report.is_contextual:
        return stored.flags & HAS_VALUE != 0 and stored.value == report.value
    digest = 0
    for row in range(stored.first, stored.first + stored.count):
        digest += _digest_set(entity.sets[row], entity.masses[row])
    return digest == _digest_evidence(report.evidence)


@kernel
def _digest_evidence(evidence: Evidence) -> int:
    digest = 0
    for row in range(evidence.count):
        digest += _digest_set(evidence.sets[row], evidence.masses[row])
    return digest


@kernel
def _digest_set(bits: Bits, mass: float) -> int:
    """It ignores a mass's last bits, which depend on the order in which the masses were summed."""
    return mix(mix(0, int(np.int64(bits))), math.floor(mass * 2.0**40 + 0.3))


@kernel
def _digest_by_names(evidence: Evidence, settings: StepSettings) -> int:
    """It stays the same when a config reorders the hypotheses, or adds one."""
    digest = 0
    for row in range(evidence.count):
        names = 0
        members = EMPTY if evidence.sets[row] == evidence.whole else evidence.sets[row]
        while members:
            names += settings.hypothesis_digests[lowest(members)]
            members &= members - ONE
        digest += _digest_set(np.uint64(names), evidence.masses[row])
    return digest


@kernel
def make_receipts(report: IncomingReport, settings: StepSettings) -> None:
    """Fill the report's `receipts`."""
    receipts = report.receipts
    source = digest_bytes(report.name, report.name_size)
    source_and_time = mix(source, report.time_us)
    evidence = _digest_by_names(report.evidence, settings)
    receipts.format1_id = mix(source, report.id) if report.id else 0
    receipts.format1_time = mix(source_and_time, _digest_evidence(report.evidence))
    receipts.by_time = receipts.by_time_and_id = receipts.by_id = 0
    if report.is_known_by_id:
        content = mix(evidence, report.reading if report.has_reading else 0)
        receipts.by_id = (receipts.format1_id & _ID_BITS) | (content & ~_ID_BITS)
    elif report.has_time:
        receipts.by_time = mix(source_and_time, evidence)
    if report.has_time and report.id:
        receipts.by_time_and_id = mix(mix(source_and_time, evidence), report.id)


@kernel
def may_be_resend(report: IncomingReport, entity: Entity, first: int, end: int) -> bool:
    """False for the usual report, whose time shows at once that its source has not sent it yet."""
    if report.is_known_by_id or not report.has_time:
        return report.is_known_by_id
    is_newest = first < end
    for index in range(first, end):
        stored = entity.stored[index]
        # After a withdrawal, the totals' time says nothing of the reports before it.
        is_newest &= stored.count > 0 and stored.time_us < report.time_us
    return not is_newest


@kernel
def has_receipt(receipts: Receipts, entity: Entity, pages: Address, after_us: int) -> bool:
    """Whether a report's receipts are among those that came after a time.

    `pages` is where the entity's paged receipt number 0 would be, if all were loaded.
    """
    by_time = receipts.by_time_and_id if receipts.format1_id else receipts.by_time
    if by_time and _newest(entity, pages, by_time, _ALL_BITS, after_us):
        return True
    if receipts.by_id:
        newest = _newest(entity, pages, receipts.by_id, _ID_BITS, after_us)
        return newest in (receipts.by_id, receipts.format1_id)
    for receipt in (receipts.format1_time, receipts.format1_id):
        if receipt and not _newest(entity, pages, receipt, _ALL_BITS, after_us):
            return False
    return True


@kernel
def _newest(entity: Entity, pages: Address, wanted: int, bits: int, after_us: int) -> int:
    """The newest receipt that equals the wanted one in some bits, or 0."""
    for index in range(entity.receipt_count - 1, -1, -1):
        if not (entity.receipts[np.uint64(index)] ^ wanted) & bits:
            return entity.receipts[index]
    for number in range(entity.paged.end - 1, entity.paged.first - 1, -1):
        receipt, at = get_word(pages + 16 * number)
        if not (receipt ^ wanted) & bits:
            return int(receipt) if get_word(at)[0] > after_us else 0
    return 0


@kernel
def add_receipts(receipts: Receipts, entity: Entity, arrival_us: int) -> None:
    for receipt in (receipts.by_id, receipts.by_time, receipts.by_time_and_id):
        if receipt:
            entity.receipts[entity.receipt_count] = receipt
            entity.receipt_times_us[entity.receipt_count] = max(arrival_us, entity.time_us)
            entity.receipt_count += 1
    drop_receipts(entity, -NEVER)  # only those past the limit

"""The report that the step is working on: from a batch's columns to checked evidence."""

import math

import numpy as np

from fusion.kernels.rules.inputs import NOT_ALLOWED, add_given_input
from fusion.kernels.rules.workspace import Workspace
from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.memory import (
    digest_bytes,
    get_byte,
    get_word,
    line_size,
    mix,
    start_of,
    view,
)
from fusion.kernels.runtime.record import Address, Array, Bits, Record
from fusion.kernels.sensors import Evidence, say_nothing, sense, set_number
from fusion.kernels.step.entity import HAS_VALUE, IS_STATE, StoredReport
from fusion.kernels.step.policy import SourcePolicy, StepSettings, is_in_range
from fusion.kernels.step.readings import Event, ReadingRow
from fusion.limits import APPLIED, EXPIRED, FUTURE, NONE, to_microseconds

_QUOTE = ord('"')
_to_microseconds = kernel(to_microseconds)


class Receipts(Record):
    """The digests of a report under keep = "all", each with its source; 0 where it has none."""

    by_time: int  # and evidence
    by_time_and_id: int  # and evidence
    by_id: int  # and evidence, for a report that `is_known_by_id`
    # Those that a state of format 1 has for it. They are looked for, and never written.
    format1_id: int
    format1_time: int


class IncomingReport(Record):
    """A report, or one reading of its `values`, that is checked and not yet stored."""

    name: Address  # of its source, as the inside of a JSON string
    name_size: int
    policy: int
    time_us: int
    has_time: bool  # besides its arrival
    id: int  # a digest, or 0
    is_known_by_id: bool  # it has an id, and no time of its own that a resend would repeat
    muted_until_us: int  # or 0
    is_repeat: bool  # its entity had something stored from its source
    is_offline: bool  # it withdraws, and says that its device is offline
    has_reading: bool
    reading: int  # a digest of the numbers as they were sent
    short_reading: int  # 32 bits of a digest of all that was sent
    first: int  # of its source's stored reports
    watch: int  # that those had before it came, or NONE
    value_flags: int  # HAS_VALUE and IS_STATE, for its stored report
    value: float
    is_contextual: bool  # its evidence depends on what the entity holds, besides its value
    receipts: Receipts
    stored: StoredReport  # what it becomes, until that is inserted
    evidence: Evidence


@kernel
def read_report(
    report: IncomingReport,
    event: Event,
    reading: ReadingRow,
    arrival_us: int,
    settings: StepSettings,
) -> int:
    """Fill its source, id and time.

    Returns FUTURE or EXPIRED if its time cannot be right, else APPLIED.
    """
    report.name, report.name_size = reading.source + 1, line_size(reading.source) - 2
    id_line = reading.id
    report.id = 0
    if get_byte(id_line)[0] == _QUOTE:
        report.id = digest_bytes(id_line + 1, line_size(id_line) - 2) | 1
    report.policy = reading.policy
    report.value_flags = 0
    report.is_contextual = False
    report.has_time = not math.isnan(event.time)
    report.is_known_by_id = report.id != 0 and (event.is_stamped != 0 or not report.has_time)
    report.time_us = _to_microseconds(event.time) if report.has_time else arrival_us
    if report.time_us < 0 or report.time_us - arrival_us > settings.max_skew_us:
        return FUTURE
    if arrival_us - report.time_us >= settings.policies[reading.policy].ttl_us:
        return EXPIRED
    return APPLIED


@kernel
def read_masses(
    evidence: Evidence,
    work: Workspace,
    keys: Array[Bits],
    numbers: Array[float],
    first: int,
    end: int,
) -> bool:
    """Fill the evidence from the rows of masses that were sent. False if they are not allowed."""
    work.input_count = 0
    if add_given_input(work, keys, numbers, first, end) == NOT_ALLOWED:
        return False
    evidence.count = work.starts[1]
    for row in range(np.uint64(evidence.count)):
        evidence.sets[row], evidence.masses[row] = work.sets[row], work.masses[row]
    return True


@kernel
def read_value(
    report: IncomingReport,
    policy: SourcePolicy,
    keys: Array[Bits],
    numbers: Array[float],
    first: int,
    end: int,
) -> None:
    """Fill the value and the evidence from the rows of a reading."""
    evidence, model = report.evidence, policy.model
    evidence.state = keys[first]
    if model.state_codes.size:
        set_number(evidence, float(evidence.state))
        report.value_flags = HAS_VALUE | IS_STATE
        report.value = view(model.state_codes)[evidence.state]
    else:
        set_number(evidence, numbers[first])
        report.value_flags = HAS_VALUE
        report.value = evidence.number
    report.is_contextual = model.window_us > 0 or policy.joint != NONE
    if model.window_us or not is_in_range(policy, evidence.number):
        say_nothing(evidence)
        return
    evidence.count = end - first
    for row in range(evidence.count):
        evidence.sets[row], evidence.masses[row] = keys[first + row], numbers[first + row]
    sense(evidence, model)


@kernel
def digest_reading(
    keys: Array[Bits], numbers: Array[float], first: int, end: int, with_keys: bool
) -> int:
    """The same in any order of the rows."""
    digest = 0
    for row in range(first, end):
        key = int(np.int64(keys[row])) if with_keys else 0
        digest += mix(key, get_word(start_of(numbers) + 8 * row)[0])
    return digest

"""One entity's state, unpacked: a table of stored reports."""

from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.memory import put_bytes, same_bytes, start_of
from fusion.kernels.runtime.record import Address, Array, Bits, Byte, Record, array
from fusion.kernels.step.health.watch import Watch
from fusion.kernels.windows import Window
from fusion.limits import MAX_NAME_BYTES, MAX_RECEIPTS, MAX_STORED, MAX_STORED_SETS, NONE, UNKNOWN

MAX_NAME_SIZE = 6 * MAX_NAME_BYTES
"""Names are held as the inside of a JSON string, where a byte can take six."""
MAX_WATCHES = MAX_STORED
MAX_OPEN_EVENTS = 128
"""Packing drops what replaced reports leave in the pools, so it is done at least this often."""
MAX_UNKNOWN_BYTES = 1 << 24
"""Of the sections that a later release wrote."""
PAGE_RECEIPTS = 64
"""Receipts in one page of `fusion/engine/receipt_pages.py`."""
_POOL_ROWS = 2 * MAX_STORED_SETS + MAX_OPEN_EVENTS * 4096 + 24

# The flags of a stored report. They are stored, so their values never change.
ACCUMULATED = 1  # it is the total of a source under keep = "all"
APPROXIMATE = 2  # that total has passed its bound on focal sets
HAS_ID = 4
HAS_READING = 8
LEARNED = 16  # after its focal sets, `masses` holds a likelihood for each hypothesis
HAS_VALUE = 32
IS_STATE = 64  # that value is the code of a state's name
HAS_WINDOW = 128
IS_OUTLIER = 1 << 14  # to the frame's joint model
MUTED = 1 << 11  # until `muted_until_us`
IN_ROUND = 1 << 12  # its source has reported in the entity's present round: see `dissent.py`
IS_SAMPLED = 1 << 13  # its source has a `sample` in that round


class StoredReport(Record):
    """A report that an entity keeps, or a withdrawal, which has no focal sets."""

    # Where its source's name is in `Entity.names`. A name is there once, so this identifies it.
    name_at: int
    name_size: int
    policy: int
    flags: int
    time_us: int
    id: int  # a digest of the producer's id
    reading: int  # a digest of the reading
    unchanged_since_us: int  # its own time, or in format 1 when its source first sent that reading
    watch: int  # its source's, in `Entity.watches`, or NONE
    weight: float  # in the last evaluation; it is not stored
    value: float  # the raw reading: a number, a state's code, or a label's confidence
    window: Window  # as of this report
    muted_until_us: int
    sample: int  # of its source's dissent
    sampled_ms: int  # when that was first taken
    first: int  # its focal sets, in `Entity.sets`
    count: int


class StateLayout(Record):
    """What a packed state leaves out, because it is the same for a whole frame."""

    tag: int  # `fusion.engine.state.layout_tag`
    size: int  # hypotheses in the frame
    whole: Bits
    policy_count: int


class PagedReceipts(Record):
    """Which of an entity's older receipts are in pages. They are numbered from 0, oldest first."""

    first: int
    end: int
    # Their times are in the pages, so they are dropped in bulk: those before `marked_end` once
    # `marked_us` has left the window.
    marked_end: int
    marked_us: int


class Entity(Record):
    """The entity that is open. `packing.py` moves it from and to its stored bytes."""

    layout: StateLayout

    # The last evaluation.
    time_us: int
    status: int
    decision: int
    measure: int  # of conflict, out of MEASURE_STEPS

    tick: int  # of the timer that is set for it, or 0

    # A source's reports are adjacent: its withdrawal, if any, then from oldest to newest.
    count: int
    stored: Array[StoredReport] = array(MAX_STORED + 1)

    # The pools that stored reports point into.
    sets_used: int
    sets: Array[Bits] = array(_POOL_ROWS)
    masses: Array[float] = array(_POOL_ROWS)
    exponents: Array[int] = array(_POOL_ROWS)
    names_used: int
    names: Array[Byte] = array((MAX_STORED + MAX_WATCHES + MAX_OPEN_EVENTS) * MAX_NAME_SIZE)

    reviewed_us: int  # when its sources' health last was
    watch_count: int
    watches: Array[Watch] = array(MAX_WATCHES)

    # Digests of the reports that keep = "all" has counted, and their arrivals, oldest first.
    receipt_count: int
    receipts: Array[int] = array(MAX_RECEIPTS + 2)
    receipt_times_us: Array[int] = array(MAX_RECEIPTS + 2)
    paged: PagedReceipts

    # The sections that this release does not know, as they were stored.
    unknown_size: int
    unknown_sections: Array[Byte] = array(MAX_UNKNOWN_BYTES)


_STORED_BYTES = StoredReport.dtype.itemsize


@kernel
def clear(entity: Entity) -> None:
    """Make it an entity of which nothing is known."""
    entity.status = UNKNOWN
    entity.decision = NONE
    entity.time_us = entity.measure = entity.tick = 0
    entity.count = entity.sets_used = entity.names_used = 0
    entity.receipt_count = entity.unknown_size = 0
    entity.reviewed_us = entity.watch_count = 0
    _clear_paged(entity.paged)


@kernel
def _clear_paged(paged: PagedReceipts) -> None:
    paged.first = paged.end = paged.marked_end = paged.marked_us = 0


@kernel
def name_of(entity: Entity, stored: StoredReport) -> Address:
    """Where the name of a stored report's source is."""
    return int(start_of(entity.names) + stored.name_at)


@kernel
def add_name(entity: Entity, name: Address, size: int) -> int:
    """Copy a name into the pool, and return its `name_at`."""
    at = entity.names_used
    put_bytes(start_of(entity.names) + at, name, size)
    entity.names_used += size
    return at


@kernel
def find_source(entity: Entity, name: Address, size: int) -> tuple[int, int]:
    """The range of a source's stored reports: empty, and at the end, if it has none."""
    first = 0
    while first < entity.count:
        stored = entity.stored[first]
        if stored.name_size == size and same_bytes(name_of(entity, stored), name, size):
            break
        first += 1
    end = first
    while end < entity.count and entity.stored[end].name_at == entity.stored[first].name_at:
        end += 1
    return first, end


@kernel
def fault_of(entity: Entity, stored: StoredReport) -> int:
    """The `Symptom` of a stored report's source: on this entity, or else across entities."""
    if stored.watch == NONE:
        return 0
    signs = entity.watches[stored.watch].signs
    return int(signs.fault or signs.shared_fault)


@kernel
def link_watches(entity: Entity) -> None:
    """Set each watch's `index` to that of its source's first stored report, or to NONE."""
    for index in range(entity.watch_count):
        entity.watches[index].index = NONE
    for index in range(entity.count - 1, -1, -1):
        if entity.stored[index].watch != NONE:
            entity.watches[entity.stored[index].watch].index = index


@kernel
def insert(
    entity: Entity, stored: StoredReport, position: int, gone_first: int, gone_end: int
) -> None:
    """Store a report at a position, and drop a range of those before it."""
    gone = gone_end - gone_first
    if gone_end < position:
        _splice(entity, gone_first, gone_end, 0)
        _splice(entity, position - gone, position - gone, 1)
    elif gone != 1:  # usually it takes the place of one, and no other moves
        _splice(entity, gone_first, gone_end, 1)
    entity.stored[position - gone] = stored


@kernel
def _splice(entity: Entity, first: int, end: int, new: int) -> None:
    """Replace the stored reports from `first` up to `end` by room for `new` others."""
    table = start_of(entity.stored)
    put_bytes(
        table + (first + new) * _STORED_BYTES,
        table + end * _STORED_BYTES,
        (entity.count - end) * _STORED_BYTES,
    )
    entity.count += new - (end - first)


@kernel
def add_set(entity: Entity, bits: Bits, mass: float, exponent: int) -> None:
    row = entity.sets_used
    entity.sets[row], entity.masses[row], entity.exponents[row] = bits, mass, exponent
    entity.sets_used += 1


@kernel
def drop_receipts(entity: Entity, until_us: int) -> None:
    """Forget the receipts up to a time, and the oldest of any past the limit."""
    gone = max(0, entity.receipt_count - MAX_RECEIPTS)
    while gone < entity.receipt_count and entity.receipt_times_us[gone] <= until_us:
        gone += 1
    if gone:
        entity.receipt_count -= gone
        for column in (start_of(entity.receipts), start_of(entity.receipt_times_us)):
            put_bytes(column, column + 8 * gone, 8 * entity.receipt_count)
    paged = entity.paged
    if paged.end:
        if paged.marked_us <= until_us:
            paged.first = max(paged.first, paged.marked_end)
            paged.marked_end, paged.marked_us = paged.end, entity.receipt_times_us[0]
        paged.first = max(paged.first, paged.end + entity.receipt_count - MAX_RECEIPTS)
        if gone or paged.first >= paged.end:  # they are all older than those in the state
            _clear_paged(paged)

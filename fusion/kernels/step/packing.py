"""An entity's state as bytes: format 2.

    head      version u8, layout u32, status u8, decision i8, measure u8, time_us i64
    tick      varint
    reports   varint count, then for each:
      source    varint size and the name; size 0 repeats the one before
      policy    varint
      flags     varint
      time      zigzag varint: how long before the head's time
      id        i64, if HAS_ID
      reading   i64, and a varint for how long it has not changed, if HAS_READING
      value     f64, if HAS_VALUE
      window    the five f64 of `Window`, if HAS_WINDOW
      muted     i64: until when, if MUTED
      sample    u8, and a zigzag varint of milliseconds before the head's time, if IS_SAMPLED
      sets      varint count, then for each: varint bitmask (0 is the whole frame), f64 mass,
                and a zigzag varint exponent if ACCUMULATED
      learned   f64 for each hypothesis, if LEARNED
    sections  any number, each: tag u8, size u32, and that many bytes
      1         the newest receipts: their i64 digests, then their i64 times
      2         the receipts that are in pages: the four i64 of `PagedReceipts`
      3         what is known of each source's health: see `health/storing.py`
    checksum  u32: the CRC-32 of all before it

Numbers are little-endian.

The format grows by sections, and by flags that bring no bytes. A section that is empty is left
out. One with an unknown tag is written back as it was, and so is an unknown flag.
"""

import numpy as np

from fusion.kernels.runtime.checksum import crc32
from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.memory import (
    get_byte,
    get_float,
    get_uint32,
    get_varint,
    get_word,
    put_byte,
    put_bytes,
    put_float,
    put_uint32,
    put_varint,
    put_word,
    start_of,
    unzigzag,
    zigzag,
)
from fusion.kernels.runtime.record import Address
from fusion.kernels.step.entity import (
    ACCUMULATED,
    HAS_ID,
    HAS_READING,
    HAS_VALUE,
    HAS_WINDOW,
    IS_SAMPLED,
    LEARNED,
    MAX_NAME_SIZE,
    MAX_UNKNOWN_BYTES,
    MAX_WATCHES,
    MUTED,
    PAGE_RECEIPTS,
    Entity,
    PagedReceipts,
    StoredReport,
    add_name,
    add_set,
    clear,
    name_of,
)
from fusion.kernels.step.health.storing import pack_watches, unpack_watches
from fusion.kernels.windows import Window
from fusion.limits import MAX_RECEIPTS, MAX_STORED, MAX_STORED_SETS, NONE, STATE_FORMAT, STATUSES

RECEIPTS = 1
PAGED_RECEIPTS = 2
WATCHES = 3
"""The tags of the sections."""

_HEAD_BYTES = 16
_SECTION_HEAD_BYTES = 5
_CHECKSUM_BYTES = 4
_PAGED_BYTES = PagedReceipts.dtype.itemsize
MAX_STATE_BYTES = (
    MAX_STORED * (MAX_NAME_SIZE + 144)
    + MAX_STORED_SETS * 28
    + MAX_RECEIPTS * 17
    + MAX_WATCHES * (MAX_NAME_SIZE + 128)
    + MAX_UNKNOWN_BYTES
)


@kernel
def pack(entity: Entity, start: Address) -> int:
    """Write the entity at an address, and return its size: 0 if nothing is stored."""
    if not entity.count:
        return 0
    at = put_byte(start, STATE_FORMAT)
    at = put_uint32(at, entity.layout.tag)
    at = put_byte(at, entity.status)
    at = put_byte(at, entity.decision)
    at = put_byte(at, entity.measure)
    at = put_word(at, entity.time_us)
    at = put_varint(at, entity.tick)
    at = put_varint(at, entity.count)
    for index in range(entity.count):
        at = _pack_report(entity, index, at)
    at = _pack_sections(entity, at)
    return int(put_uint32(at, crc32(start, at - start)) - start)


@kernel
def unpack(entity: Entity, start: Address, size: int) -> bool:
    """Open the entity at an address. False if it is damaged, or of another format or layout."""
    clear(entity)
    if not size:
        return True
    end = start + size - _CHECKSUM_BYTES
    if end - start < _HEAD_BYTES or crc32(start, end - start) != get_uint32(end)[0]:
        return False
    version, at = get_byte(start)
    layout, at = get_uint32(at)
    entity.status, at = get_byte(at)
    decision, at = get_byte(at)
    entity.decision = int(np.int8(decision))
    entity.measure, at = get_byte(at)
    entity.time_us, at = get_word(at)
    entity.tick, at = get_varint(at)
    count, at = get_varint(at)
    # The checksum finds damage. The checks from here on keep any bytes at all within the arrays.
    if version != STATE_FORMAT or layout != entity.layout.tag or not 0 < count <= MAX_STORED:
        return False
    if entity.status >= len(STATUSES) or not NONE <= entity.decision < entity.layout.size:
        return False
    for _ in range(count):
        at = _unpack_report(entity, at, end)
        if at > end:
            return False
    return _unpack_sections(entity, at, end)


@kernel
def _pack_sections(entity: Entity, at: Address) -> Address:
    if entity.receipt_count:
        at = _begin_section(at, RECEIPTS, 16 * entity.receipt_count)
        at = put_bytes(at, start_of(entity.receipts), 8 * entity.receipt_count)
        at = put_bytes(at, start_of(entity.receipt_times_us), 8 * entity.receipt_count)
    if entity.paged.end:
        at = _begin_section(at, PAGED_RECEIPTS, _PAGED_BYTES)
        at = put_word(put_word(at, entity.paged.first), entity.paged.end)
        at = put_word(put_word(at, entity.paged.marked_end), entity.paged.marked_us)
    if entity.watch_count:
        end = pack_watches(entity, at + _SECTION_HEAD_BYTES)
        _begin_section(at, WATCHES, end - at - _SECTION_HEAD_BYTES)
        at = end
    if entity.unknown_size:
        at = put_bytes(at, start_of(entity.unknown_sections), entity.unknown_size)
    return at


@kernel
def _begin_section(at: Address, tag: int, size: int) -> Address:
    return int(put_uint32(put_byte(at, tag), size))


@kernel
def _unpack_sections(entity: Entity, at: Address, end: Address) -> bool:
    while at < end:
        tag, body = get_byte(at)
        size, body = get_uint32(body)
        if body + size > end:
            return False
        if tag == RECEIPTS:
            is_valid = _unpack_receipts(entity, body, size)
        elif tag == PAGED_RECEIPTS:
            is_valid = size == _PAGED_BYTES and _unpack_paged(entity.paged, body)
        elif tag == WATCHES:
            is_valid = unpack_watches(entity, body, body + size)
        else:
            is_valid = _keep_unknown(entity, at, _SECTION_HEAD_BYTES + size)
        if not is_valid:
            return False
        at = body + size
    return True


@kernel
def _unpack_receipts(entity: Entity, at: Address, size: int) -> bool:
    count = size // 16
    if size % 16 or count > MAX_RECEIPTS:
        return False
    entity.receipt_count = count
    put_bytes(start_of(entity.receipts), at, 8 * count)
    put_bytes(start_of(entity.receipt_times_us), at + 8 * count, 8 * count)
    return True


@kernel
def _unpack_paged(paged: PagedReceipts, at: Address) -> bool:
    paged.first, at = get_word(at)
    paged.end, at = get_word(at)
    paged.marked_end, at = get_word(at)
    paged.marked_us, at = get_word(at)
    is_in_order = 0 <= paged.first < paged.end <= paged.first + MAX_RECEIPTS
    return bool(is_in_order and paged.end % PAGE_RECEIPTS == 0)


@kernel
def _keep_unknown(entity: Entity, at: Address, size: int) -> bool:
    if entity.unknown_size + size > MAX_UNKNOWN_BYTES:
        return False
    put_bytes(start_of(entity.unknown_sections) + entity.unknown_size, at, size)
    entity.unknown_size += size
    return True


@kernel
def _pack_report(entity: Entity, index: int, at: Address) -> Address:
    stored = entity.stored[index]
    repeats_source = index > 0 and stored.name_at == entity.stored[index - 1].name_at
    name_size = 0 if repeats_source else stored.name_size
    at = put_varint(at, name_size)
    at = put_bytes(at, name_of(entity, stored), name_size)
    at = put_varint(at, stored.policy)
    at = put_varint(at, stored.flags)
    at = put_varint(at, zigzag(entity.time_us - stored.time_us))
    if stored.flags & HAS_ID:
        at = put_word(at, stored.id)
    if stored.flags & HAS_READING:
        at = put_word(at, stored.reading)
        at = put_varint(at, stored.time_us - stored.unchanged_since_us)
    if stored.flags & HAS_VALUE:
        at = put_float(at, stored.value)
    if stored.flags & HAS_WINDOW:
        at = _pack_window(stored.window, at)
    if stored.flags & MUTED:
        at = put_word(at, stored.muted_until_us)
    if stored.flags & IS_SAMPLED:
        at = put_byte(at, stored.sample)
        at = put_varint(at, zigzag(entity.time_us // 1000 - stored.sampled_ms))
    at = put_varint(at, stored.count)
    end = stored.first + stored.count
    for row in range(np.uint64(stored.first), np.uint64(end)):
        bits = entity.sets[row]
        at = put_varint(at, 0 if bits == entity.layout.whole else int(np.int64(bits)))
        at = put_float(at, entity.masses[row])
        if stored.flags & ACCUMULATED:
            at = put_varint(at, zigzag(entity.exponents[row]))
    if stored.flags & LEARNED:
        at = put_bytes(at, start_of(entity.masses) + 8 * end, 8 * entity.layout.size)
    return at


@kernel
def _unpack_report(entity: Entity, at: Address, end: Address) -> Address:
    """Append one stored report. Returns an address past `end` if the bytes are not one."""
    stored = entity.stored[entity.count]
    name_size, at = get_varint(at)
    if 0 < name_size <= MAX_NAME_SIZE:
        stored.name_at, stored.name_size = add_name(entity, at, name_size), name_size
    elif name_size == 0 and entity.count:
        before = entity.stored[entity.count - 1]
        stored.name_at, stored.name_size = before.name_at, before.name_size
    else:
        return end + 1
    stored.policy, at = get_varint(at + name_size)
    stored.flags, at = get_varint(at)
    before_us, at = get_varint(at)
    stored.time_us = entity.time_us - unzigzag(before_us)
    if stored.flags & HAS_ID:
        stored.id, at = get_word(at)
    if stored.flags & HAS_READING:
        stored.reading, at = get_word(at)
        unchanged_us, at = get_varint(at)
        stored.unchanged_since_us = stored.time_us - unchanged_us
    if stored.flags & HAS_VALUE:
        stored.value, at = get_float(at)
    if stored.flags & HAS_WINDOW:
        at = _unpack_window(stored.window, at)
    if stored.flags & MUTED:
        stored.muted_until_us, at = get_word(at)
    if stored.flags & IS_SAMPLED:
        stored.sample, at = get_byte(at)
        before_ms, at = get_varint(at)
        stored.sampled_ms = entity.time_us // 1000 - unzigzag(before_ms)
    stored.watch = NONE
    stored.first = entity.sets_used
    stored.count, at = get_varint(at)
    free_rows = MAX_STORED_SETS - entity.sets_used
    if not (0 <= stored.count <= free_rows and 0 <= stored.policy < entity.layout.policy_count):
        return end + 1
    entity.count += 1
    return _unpack_sets(entity, stored, at)


@kernel
def _pack_window(window: Window, at: Address) -> Address:
    for number in (window.age, window.last, window.mean, window.baseline, window.travel):
        at = put_float(at, number)
    return at


@kernel
def _unpack_window(window: Window, at: Address) -> Address:
    window.age, at = get_float(at)
    window.last, at = get_float(at)
    window.mean, at = get_float(at)
    window.baseline, at = get_float(at)
    window.travel, at = get_float(at)
    return int(at)


@kernel
def _unpack_sets(entity: Entity, stored: StoredReport, at: Address) -> Address:
    whole = int(np.int64(entity.layout.whole))
    for _ in range(stored.count):
        bits, at = get_varint(at)
        mass, at = get_float(at)
        exponent = 0
        if stored.flags & ACCUMULATED:
            exponent, at = get_varint(at)
        add_set(entity, (bits & whole) or whole, mass, unzigzag(exponent))
    if stored.flags & LEARNED:
        for _ in range(entity.layout.size):
            likelihood, at = get_float(at)
            add_set(entity, 0, likelihood, 0)
    return at

"""An entity's watches as the bytes of their section.

reviewed  zigzag varint: how long before the head's time
watches   to the end of the section, each:
  source    varint: 1 + the index of its first stored report; or 0, and then a varint size, the
            name and a varint policy
  heard     zigzag varint: how long before the time of that report, or else the head's
  unchanged zigzag varint: likewise
  signs     u16 with a bit for each 32-bit word of `Signs` that is not 0, and those words
"""

from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.memory import (
    address_of,
    clear_record,
    get_uint16,
    get_uint32,
    get_varint,
    put_bytes,
    put_uint16,
    put_uint32,
    put_varint,
    start_of,
    unzigzag,
    zigzag,
)
from fusion.kernels.runtime.record import Address
from fusion.kernels.step.entity import MAX_NAME_SIZE, MAX_WATCHES, Entity, add_name, link_watches
from fusion.kernels.step.health.watch import SIGNS_WORDS, Signs, Trend
from fusion.limits import FAULT_STATES, NONE

_PLAIN_WORDS = SIGNS_WORDS - Trend.dtype.itemsize // 4
_FAULTS = len(FAULT_STATES)


@kernel
def pack_watches(entity: Entity, at: Address) -> Address:
    link_watches(entity)
    at = put_varint(at, zigzag(entity.time_us - entity.reviewed_us))
    for index in range(entity.watch_count):
        watch = entity.watches[index]
        at = put_varint(at, 1 + watch.index)
        if watch.index == NONE:
            at = put_varint(at, watch.name_size)
            at = put_bytes(at, start_of(entity.names) + watch.name_at, watch.name_size)
            at = put_varint(at, watch.policy)
        time_us = entity.time_us if watch.index == NONE else entity.stored[watch.index].time_us
        at = put_varint(at, zigzag(time_us - watch.heard_us))
        at = put_varint(at, zigzag(time_us - watch.unchanged_since_us))
        at = _pack_signs(watch.signs, at)
    return at


@kernel
def _pack_signs(signs: Signs, start: Address) -> Address:
    at = start + 2
    used = 0
    words = SIGNS_WORDS if signs.trend.tag else _PLAIN_WORDS
    for index in range(words):
        word = get_uint32(address_of(signs) + 4 * index)[0]
        put_uint32(at, word)
        at += 4 * (word != 0)
        used |= (word != 0) << index
    put_uint16(start, used)
    return at


@kernel
def unpack_watches(entity: Entity, at: Address, end: Address) -> bool:
    """False if the bytes are not watches of the entity's stored reports."""
    before_us, at = get_varint(at)
    entity.reviewed_us = entity.time_us - unzigzag(before_us)
    while at < end and entity.watch_count < MAX_WATCHES:
        at = _unpack_watch(entity, at, end)
    return at == end


@kernel
def _unpack_watch(entity: Entity, at: Address, end: Address) -> Address:
    """Append one watch. Returns an address past `end` if the bytes are not one."""
    watch = entity.watches[entity.watch_count]
    number, at = get_varint(at)
    time_us = entity.time_us
    if 0 < number <= entity.count:
        first = entity.stored[number - 1]
        watch.name_at, watch.name_size, watch.policy = first.name_at, first.name_size, first.policy
        time_us = first.time_us
        for index in range(number - 1, entity.count):
            if entity.stored[index].name_at != first.name_at:
                break
            entity.stored[index].watch = entity.watch_count
    else:
        size, at = get_varint(at)
        if number or not 0 < size <= MAX_NAME_SIZE:
            return end + 1
        watch.name_at, watch.name_size = add_name(entity, at, size), size
        watch.policy, at = get_varint(at + size)
    entity.watch_count += 1
    heard_us, at = get_varint(at)
    unchanged_us, at = get_varint(at)
    watch.heard_us = time_us - unzigzag(heard_us)
    watch.unchanged_since_us = time_us - unzigzag(unchanged_us)
    mask, at = get_uint16(at)
    signs = watch.signs
    clear_record(signs)
    if mask >> SIGNS_WORDS or not 0 <= watch.policy < entity.layout.policy_count:
        return end + 1
    words = SIGNS_WORDS if mask >> _PLAIN_WORDS else _PLAIN_WORDS
    for index in range(words):
        is_used = mask >> index & 1
        put_uint32(address_of(signs) + 4 * index, get_uint32(at)[0] * is_used)
        at += 4 * is_used
    return at if max(signs.fault, signs.shared_fault) < _FAULTS else end + 1

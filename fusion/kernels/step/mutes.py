"""Which sources are muted.

A stored report holds the end of its own mute, so a state can be judged alone. The table here is
read only when a report is stored, and when the mutes or the settings change.
"""

from fusion.kernels.runtime.jit import entry, kernel
from fusion.kernels.runtime.memory import digest_bytes, line_size, mix, start_of, view
from fusion.kernels.runtime.record import Address, Record, Span
from fusion.kernels.step.entity import MUTED, Entity, StoredReport, name_of


class MuteTable(Record):
    """A frame's mutes, in order of `mute_key`."""

    keys: Span[int]
    ends_us: Span[int]


@entry
def mute_key(source: bytes, entity: bytes) -> int:
    """From the inside of the source's JSON, and the entity's whole JSON or nothing for all."""
    of_source = digest_bytes(start_of(source), len(source))
    return int(mix(of_source, digest_bytes(start_of(entity), len(entity))))


@kernel
def _end_us(table: MuteTable, key: int) -> int:
    keys = view(table.keys)
    low, high = 0, table.keys.size
    while low < high:
        middle = (low + high) // 2
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return view(table.ends_us)[low] if low < table.keys.size and keys[low] == key else 0


@kernel
def muted_until_us(
    table: MuteTable, source: Address, size: int, entity: Address, time_us: int
) -> int:
    """When a source stops being muted for an entity, which is a line of JSON. 0 if it is not."""
    if not table.keys.size:
        return 0
    of_source = digest_bytes(source, size)
    for_all = _end_us(table, mix(of_source, digest_bytes(entity, 0)))
    for_one = _end_us(table, mix(of_source, digest_bytes(entity, line_size(entity))))
    end_us = max(for_all, for_one)
    return end_us if end_us > time_us else 0


@kernel
def set_mute(stored: StoredReport, end_us: int) -> None:
    """Mute a stored report until a time, or with 0 end its mute."""
    stored.muted_until_us = end_us
    stored.flags = stored.flags | MUTED if end_us else stored.flags & ~MUTED


@kernel
def follow_mutes(
    table: MuteTable, entity: Entity, name: Address, time_us: int
) -> tuple[bool, bool]:
    """Mute just the reports that the table does.

    Returns whether any changed, and whether any mute began or ended, rather than got another end.
    """
    has_changed = has_toggled = False
    for index in range(entity.count):
        stored = entity.stored[index]
        before_us = stored.muted_until_us if stored.flags & MUTED else 0
        end_us = muted_until_us(table, name_of(entity, stored), stored.name_size, name, time_us)
        has_changed |= end_us != before_us
        has_toggled |= (end_us == 0) != (before_us == 0)
        set_mute(stored, end_us)
    return has_changed, has_toggled

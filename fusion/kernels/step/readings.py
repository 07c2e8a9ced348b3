"""A batch's readings: one for each source of a report's `values`, and one for any other event."""

from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.memory import next_line
from fusion.kernels.runtime.record import Address, Array, Int16, Int32, Record
from fusion.limits import NONE, SKIP, VALUE, VALUES


class Event(Record):
    """One event of a batch, as `fusion.engine.events.EVENT` packs it."""

    kind: Int16
    is_stamped: Int16  # its time is when a client sent it, and not the producer's own
    slot: Int32  # its entity's
    policy: Int32
    end: Int32  # of its keys and numbers, which start where the last event's end
    time: float  # as the producer gave it, or NaN


class ReadingRow(Record):
    """What one source says in one event."""

    event: Int32
    kind: Int32  # its event's; of a report's `values`, VALUE or SKIP
    policy: Int32
    first: Int32  # its keys and numbers
    end: Int32
    source_slot: Int32  # once it is applied, else NONE
    id: Address  # a line of JSON
    source: Address  # a line of JSON
    is_last: bool  # of its event


class AppliedReading(Record):
    """A reading of the current report that has been stored, and waits for the report's result."""

    name: Address  # of its source, as the inside of a JSON string
    name_size: int
    policy: int
    source: int  # its slot
    is_repeat: bool


@kernel
def list_readings(
    readings: Array[ReadingRow], events: Array[Event], source_lists: Array[Int32], names: Address
) -> None:
    """Fill the readings from the columns of `fusion.engine.events.Events`."""
    count = listed = first = 0
    for index in range(len(events)):
        event = events[index]
        size = source_lists[listed] if event.kind == VALUES else 1
        id_line = names
        names = next_line(names)
        for position in range(size):
            reading = readings[count + position]
            reading.event, reading.is_last = index, position == size - 1
            reading.id, reading.source = id_line, names
            reading.source_slot = NONE
            reading.first = first
            if event.kind == VALUES:
                rows = source_lists[listed + 1 + size + position]
                reading.kind = SKIP if rows == NONE else VALUE
                reading.policy = source_lists[listed + 1 + position]
                reading.end = first + max(rows, 0)
            else:
                reading.kind, reading.policy, reading.end = event.kind, event.policy, event.end
            first = reading.end
            names = next_line(names)
        count += size
        if event.kind == VALUES:
            listed += 1 + 2 * size

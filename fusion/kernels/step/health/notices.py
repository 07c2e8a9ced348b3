"""The starts and ends of trouble in a step. `fusion/engine/health.py` puts them into words."""

from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.memory import NEWLINE, put_byte, put_bytes, start_of
from fusion.kernels.runtime.record import Array, Byte, Record, array
from fusion.kernels.step.entity import MAX_NAME_SIZE, MAX_WATCHES, Entity
from fusion.limits import MAX_SOURCES

ENOUGH_NOTICES = 1024
"""With so many, the step stops until Python has taken them."""
NAMED_WITNESSES = 3
MAX_WITNESS_SIZE = 80
"""A longer name is not quoted in another source's notice."""
# One report can end and start trouble for each watch, and for each source across entities.
_MAX_NOTICES = ENOUGH_NOTICES + 2 * MAX_WATCHES + 3 * MAX_SOURCES
_NAME_BYTES = MAX_NAME_SIZE + 1 + NAMED_WITNESSES * (MAX_WITNESS_SIZE + 1)


class Notice(Record):
    """The start or the end of one source's trouble, with the figures that describe it."""

    event: int  # that caused it, or that it came before
    time_us: int
    entity: int  # its slot in the batch, or NONE across entities
    source: int  # its slot, if no name is given
    names_at: int  # lines: the source's name, then those of some witnesses
    names_size: int
    fault: int
    ending: int  # an `Ending`
    policy: int
    value_flags: int
    value: float
    seconds: float
    amount: float
    limit: float
    verdict: int


class Notices(Record):
    """Those that Python has not yet taken."""

    count: int
    rows: Array[Notice] = array(_MAX_NOTICES)
    names_used: int
    names: Array[Byte] = array((ENOUGH_NOTICES + 2 * MAX_WATCHES) * _NAME_BYTES)


@kernel
def add_name_line(notices: Notices, entity: Entity, name_at: int, name_size: int) -> None:
    """Add a name from the entity's pool to the last notice."""
    at = start_of(notices.names) + notices.names_used
    put_byte(put_bytes(at, start_of(entity.names) + name_at, name_size), NEWLINE)
    notices.names_used += name_size + 1
    notices.rows[notices.count - 1].names_size += name_size + 1

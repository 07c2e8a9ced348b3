"""What is remembered of a source in order to judge its health: for one entity, and across many."""

from fusion.kernels.runtime.record import Byte, Float32, Int16, Record, UInt16, UInt32

# The marks of a source. They are stored, so their values never change.
HAS_REPORTED = 1  # in the report that is being applied
HAS_WITHDRAWN = 2  # in its last report
HAS_CHANGED = 4  # its reading, since its trouble began
WAS_OUTVOTED = 8  # at the entity's last report
IS_SPELL_COUNTED = 16
IS_COMPARED = 32  # this entity has counted in its verdict across entities
IS_OFFLINE = 64  # its last report withdrew, and said so

TWO_WITNESSES = -1
REGULAR = 100
"""With this `regularity`, a source is expected to go on reporting."""
MOST_MS = (1 << 32) - 1


class Trend(Record):
    """Statistics of a fitted source's readings, in deviations from its healthy mean."""

    level: Float32  # the last reading
    change: Float32  # from the one before
    centre: Float32  # of the steady run
    noise: Float32
    mean: Float32
    repeats: UInt16  # of one reading, after its first
    steady: UInt16  # readings near `centre`, after the first
    samples: UInt16
    tag: UInt16  # of the limits under which it was gathered


class Signs(Record):
    """The part of a watch that is stored as it is. Its fields never move, and 0 is their start."""

    marks: Byte
    leaning: Byte  # 1 + the hypothesis that it favours
    regularity: Byte
    spell: Byte  # the readings for which the others have now opposed its present reading
    witness: Int16  # 1 + the watch of another that has changed its leaning, or TWO_WITNESSES
    spells: Byte  # in eighths: the long ones so far
    outside: Byte  # readings out of range, less those in range
    fault: Byte  # a `Symptom`
    shared_fault: Byte  # the source's fault across entities, as of its last report
    calm_minutes: UInt16
    reading: UInt32  # a digest
    quiet_ms: UInt32  # since its last report, while the others went on
    longest_gap_ms: UInt32
    last_gap_ms: UInt32
    conflict: Float32  # the moving mean of its conflict with a majority of the others
    trend: Trend


SIGNS_WORDS = Signs.dtype.itemsize // 4


class Watch(Record):
    """One source of one entity. It outlasts the source's reports while there is a reason to."""

    signs: Signs
    name_at: int
    name_size: int
    policy: int
    heard_us: int  # the arrival of its last report
    unchanged_since_us: int  # the time of its first report of the present reading
    index: int  # working memory: of its first stored report, or its own new one


class SharedWatch(Record):
    """One source across the entities of a shard. It is saved as it is, in the source's account."""

    signs: Signs
    heard_us: int
    last_entity: int  # a digest of the last that it joined
    joined_us: int  # when it first reported on that one
    entities: int  # that it has joined
    pace_seconds: float  # the usual time between those
    compared: int  # entities on which it could be compared with others
    changes: int  # of its reading
    run: int  # entities that it has joined with its present reading
    outvoted: int  # on how many entities, since it had another reading
    overdue: int  # seconds in which others joined new entities, and it was expected

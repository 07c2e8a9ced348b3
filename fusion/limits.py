"""The bounds, the fixed lists of names, and the two rules that Python and the kernels share.

It imports nothing of ours, and it is all that the kernels import from outside their own folder.
A kernel holds a name from one of the lists as its index in that list.
"""

from enum import IntEnum, auto
from typing import Literal, get_args

TOLERANCE = 1e-9
"""Ties and thresholds are judged to within this."""
SUM_SLACK = 0.02
"""Masses or shares that sum to within this of 1 were meant to sum to 1."""

# A frame's settings.
MAX_HYPOTHESES = 64
MAX_KEEP = 1024
MAX_NAMED_SOURCES = 4096
MAX_POLICIES = MAX_NAMED_SOURCES + 1
"""A policy is the settings of one entry of `sources`, or the defaults."""
MAX_PARAMETERS = 1 << 22
"""Numbers in all of a frame's sensor models."""
MAX_JOINT_SOURCES = 64
FEATURES = ("reading", "mean", "change", "rise")
"""What a `scores` model knows of a source. All but the first need a window."""
BASELINE_WINDOWS = 12.0
"""The length of its `baseline`, unless it is given one."""

# A report.
MAX_NAME_BYTES = 256
MAX_REPORT_SETS = 1024
MAX_READINGS = 4096
"""In the `values` of one report."""
LAST_TIME_US = 253_402_300_799_000_000
"""The end of the year 9999."""

# An entity.
MAX_STORED = 16_384
"""Reports stored for one entity, over all its sources."""
MAX_STORED_SETS = 1 << 19
"""Their focal sets together."""
MAX_RECEIPTS = 1 << 18
"""What one entity remembers of resends under keep = "all": up to two receipts a report."""
MAX_EXACT_EXPIRIES = 256
"""With more stored reports, an entity expires them in groups: this many for each `ttl`."""
TICK_MS = 250
"""Timers are grouped by ticks of this length."""
STATE_FORMAT = 2
"""The version of the packed state that this release writes."""
MEASURE_STEPS = 255
"""A state keeps its conflict measure as this many steps from 0 to 1."""

# One combination.
MAX_INPUTS = 1 << 16
MAX_INPUT_SETS = 1 << 21
"""Focal sets of all inputs together."""
MAX_FUSED_SETS = 1 << 14
"""Focal sets of a result in the service."""
MAX_EXACT_SETS = 1 << 18
"""Focal sets of a result in the library."""

MAX_SOURCES = 16_384
"""Sources of which one frame of one shard keeps statistics."""
MAX_MUTES = 10_000
"""Mutes in force in one frame of one shard."""

NONE = -1
"""In place of an index: no hypothesis, no source, no row."""
NEVER = 1 << 61
"""In microseconds: a time or a duration that is never reached, and can be added to another."""

Status = Literal["unknown", "ok", "contested", "conflict"]
STATUSES: tuple[str, ...] = get_args(Status)
UNKNOWN = STATUSES.index("unknown")
OK = STATUSES.index("ok")
CONTESTED = STATUSES.index("contested")
CONFLICT = STATUSES.index("conflict")

NormalRule = Literal[
    "dempster",
    "discounted",
    "disjunctive",
    "yager",
    "dubois_prade",
    "pcr5",
    "pcr6",
    "pcr6_plus",
    "murphy",
    "deng",
    "cautious",
    "conflict_discount",
]
"""The rules that put no mass on the empty set, and so can fuse a frame."""
RULES_USED: tuple[str, ...] = (*get_args(NormalRule), "abstain")
"""What a result's `rule` can say."""
ABSTAIN = RULES_USED.index("abstain")

Measure = Literal["disagreement", "conflict"]
MEASURES: tuple[Measure, ...] = get_args(Measure)
DISAGREEMENT = MEASURES.index("disagreement")

Criterion = Literal["pignistic", "belief", "plausibility", "interval_dominance", "cost"]
CRITERIA: tuple[Criterion, ...] = get_args(Criterion)
BELIEF = CRITERIA.index("belief")
PLAUSIBILITY = CRITERIA.index("plausibility")
INTERVAL_DOMINANCE = CRITERIA.index("interval_dominance")
COST = CRITERIA.index("cost")

Transform = Literal["pignistic", "plausibility"]
"""How fused masses become probabilities."""

ResultsMode = Literal["every", "latest", "off"]
RESULTS_MODES: tuple[ResultsMode, ...] = get_args(ResultsMode)
LATEST = RESULTS_MODES.index("latest")
OFF = RESULTS_MODES.index("off")

HealthState = Literal["ok", "stuck", "noisy", "out_of_range", "silent", "dissenting", "muted"]
"""What is wrong with a source, if anything."""
HEALTH_STATES: tuple[HealthState, ...] = get_args(HealthState)

HealthMode = Literal["exclude", "report", "off"]
"""What is done about an unhealthy source."""
HEALTH_MODES: tuple[HealthMode, ...] = get_args(HealthMode)
EXCLUDE = HEALTH_MODES.index("exclude")
HEALTH_OFF = HEALTH_MODES.index("off")
MAX_RUN = 65_535
"""The longest run of readings that is counted."""
MANY_ENTITIES = 50
"""A source that has served this many is judged across them."""


class Symptom(IntEnum):
    """The rule by which a source is unhealthy. It is stored, so the values never change."""

    NO_FAULT = 0
    UNCHANGED = 1
    """One reading for `stuck_after`."""
    UNMOVED = 2
    """One reading, which the others have opposed again and again."""
    REPEATING = 3
    """One reading, more often than `repeats`."""
    STEADY = 4
    """Nearly one reading, more often than `steady`."""
    ERRATIC = 5
    """More zigzag than `noise`."""
    OUTSIDE = 6
    """Outside its `range`."""
    GAP = 7
    """No report for `silent_after`."""
    OUTVOTED = 8
    """Often in conflict with the others."""
    OFFSET = 9
    """Past `above` or `below`."""
    OFFLINE = 10
    """Its last report said that it is offline."""


FAULT_STATES: tuple[HealthState, ...] = (
    *("ok", "stuck", "stuck", "stuck", "stuck"),
    *("noisy", "out_of_range", "silent", "dissenting", "dissenting", "silent"),
)
"""For each `Symptom`."""


class Ending(IntEnum):
    """Why a source's trouble ends."""

    NOT_YET = 0
    RECOVERED = auto()
    EXPIRED = auto()
    GONE = auto()
    LAPSED = auto()
    UNWATCHED = auto()


LeftOut = Literal[
    "expired",
    "withdrawn",
    "vacuous",
    "muted",
    "stuck",
    "noisy",
    "out_of_range",
    "silent",
    "dissenting",
    "outlier",
]
"""Why a stored report gives no input."""
LEFT_OUT_REASONS: tuple[LeftOut, ...] = get_args(LeftOut)
TOO_OLD = LEFT_OUT_REASONS.index("expired")
WITHDRAWN = LEFT_OUT_REASONS.index("withdrawn")
VACUOUS = LEFT_OUT_REASONS.index("vacuous")
IS_MUTED = LEFT_OUT_REASONS.index("muted")
OUTSIDE_RANGE = LEFT_OUT_REASONS.index("out_of_range")
OUTLIER = LEFT_OUT_REASONS.index("outlier")

TO_RESULTS, TO_CHANGES = 1, 2
"""The bits of a result's route, which says what streams it goes to."""

SKIP, MASS, VALUE, VALUES, WAKE, QUERY, REJUDGE, REMUTE = range(8)
"""Kinds of event: a rejected report, three kinds of report, a timer, a lookup, new settings, and
new mutes."""

OUTCOMES = ("applied", "superseded", "duplicate", "rejected")
"""What can become of a report, or of each reading of its `values`."""
APPLIED = OUTCOMES.index("applied")
SUPERSEDED = OUTCOMES.index("superseded")
DUPLICATE = OUTCOMES.index("duplicate")
REJECTED = OUTCOMES.index("rejected")
BAD_MASS, FUTURE, EXPIRED, ENTITY_FULL, DAMAGED = range(len(OUTCOMES), len(OUTCOMES) + 5)
"""The outcomes of a report that the compiled step rejects. They say why."""
NEEDS_PAGES = -1
"""No outcome yet: the step stops until Python has loaded the entity's pages of receipts."""


class Format(IntEnum):
    """How a field of a result is held by the kernels, and written as JSON."""

    FRAME = auto()
    """The frame's name, which is not held."""
    JSON = auto()
    """The address of a line of JSON, or 0 for null."""
    TIME = auto()
    """Microseconds, written as seconds."""
    COUNT = auto()
    """An integer from 0 up."""
    SHARE = auto()
    """A float from 0 to 1, written to six decimal places."""
    PER_HYPOTHESIS = auto()
    """An array of shares, written as an object."""
    CHOICE = auto()
    """An index in a list of names, or NONE for null."""
    SOURCE = auto()
    """One of `Judge.sources`, written as its name, or NONE for null."""
    HYPOTHESES = auto()
    """A set, written as a list."""
    FUSED_MASSES = auto()
    """The workspace's fused masses, written as an object."""
    FLAG = auto()
    """A bool, which is written only when true."""


def completion(total: float, names_whole: bool) -> tuple[float, float]:
    """How masses that sum to `total` reach 1: (their divisor, the rest for the whole frame).

    `names_whole` says whether the whole frame is one of their sets. The divisor is 0 when the sum
    is not allowed.
    """
    if not total <= 1.0 + SUM_SLACK + TOLERANCE:
        return 0.0, 0.0
    if names_whole and total < 1.0 - SUM_SLACK - TOLERANCE:
        return 0.0, 0.0
    if names_whole or total > 1.0 - TOLERANCE:
        return total, 0.0
    return 1.0, 1.0 - total


def to_microseconds(time: float) -> int:
    """From Unix seconds, or from milliseconds if it is 1e11 or more. -1 if it is out of range."""
    if not 0 <= time <= LAST_TIME_US // 1000:
        return -1
    whole = int(time)
    unit_us = 1000 if time >= 1e11 else 1_000_000
    return whole * unit_us + int((time - whole) * unit_us + 0.5)

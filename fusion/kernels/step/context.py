"""All the records that the step works in. Each part is declared beside the kernels that own it."""

from fusion.kernels.joint import JointModel
from fusion.kernels.runtime.record import Address, Array, Record, array
from fusion.kernels.sensors import Evidence
from fusion.kernels.step.entity import Entity
from fusion.kernels.step.health.notices import Notices
from fusion.kernels.step.health.peers import PeerTable
from fusion.kernels.step.heap import StateHeap
from fusion.kernels.step.learning.witnesses import LearningScratch
from fusion.kernels.step.mutes import MuteTable
from fusion.kernels.step.policy import StepSettings
from fusion.kernels.step.readings import AppliedReading
from fusion.kernels.step.render import ResultWriter
from fusion.kernels.step.report import IncomingReport
from fusion.kernels.step.sources import SourceTable
from fusion.kernels.verdict.records import Judge
from fusion.kernels.windows import Window
from fusion.limits import MAX_READINGS


class BatchCursor(Record):
    """How far the step has come in a batch. It can stop for room or for pages, and then go on."""

    event: int  # the index of the current one
    reading: int  # the index of the current one, among those of all events
    done_readings: int  # those of the events before this one
    has_run_timers: bool  # for this event: none may run between two of its readings
    applied: int  # how many of the event's readings are stored so far
    arrival_us: int
    source: Address  # a line of JSON
    cause: Address  # a line of JSON
    clock_us: int  # the time when the batch was read, or NEVER
    effort: int  # a rough measure of the work since Python last resumed it
    has_rewound: bool  # any entity so far
    has_rejected: bool  # any report so far
    needs_pages: bool  # of the open entity's receipts


class Restating(Record):
    """The arguments and the working memory of `restating.py`."""

    time_us: int
    without: int  # the `name_at` of a source to leave out, or NONE
    joint: JointModel
    window: Window
    evidence: Evidence


class StepContext(Record):
    """One frame's engine, as the kernels see it."""

    settings: StepSettings
    sources: SourceTable
    mutes: MuteTable
    cursor: BatchCursor
    heap: StateHeap
    report: IncomingReport
    applied: Array[AppliedReading] = array(MAX_READINGS)
    entity: Entity
    restating: Restating
    learning: LearningScratch
    peers: PeerTable
    notices: Notices
    judge: Judge
    writer: ResultWriter

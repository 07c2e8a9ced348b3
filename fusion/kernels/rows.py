"""The entries for fitting: tables of readings, through the kernels that the service runs."""

import math

import numpy as np
from numpy.typing import NDArray

from fusion.kernels.joint import JointModel, score_jointly
from fusion.kernels.rules.inputs import discount
from fusion.kernels.runtime.jit import call, entry, kernel
from fusion.kernels.runtime.record import Address, Array, Record, array
from fusion.kernels.sensors import (
    CompiledModel,
    Evidence,
    add_evidence_input,
    finish,
    sense,
    set_number,
    use_scores,
)
from fusion.kernels.verdict.decision import decide
from fusion.kernels.verdict.records import Judge
from fusion.kernels.windows import Window, advance_window, read_window, start_window
from fusion.limits import NONE

Floats = NDArray[np.float64]


class SourceColumn(Record):
    """How to read one column of the table."""

    model: CompiledModel
    reliability: float
    range: Array[float] = array(2)
    joint: int  # its index among the sources of the joint model, or NONE


class RowContext(Record):
    """All that `judge_rows` works in."""

    judge_inputs: Address
    judge: Judge
    evidence: Evidence
    joint: JointModel


@entry
def judge_rows(
    box: Array[RowContext],
    columns: Array[SourceColumn],
    features: Floats,
    bounds: Floats,
    disagreements: Floats,
) -> None:
    """Fill `bounds` with each row's belief, plausibility and probability.

    `features` is (rows, sources, some FEATURES), with NaN where a source has no reading.
    """
    context = box[0]
    judge, evidence, joint = context.judge, context.evidence, context.joint
    judge.previous = NONE
    for row in range(len(features)):
        judge.work.input_count = 0
        for index in range(len(columns)):
            if columns[index].joint != NONE:
                joint.readings[columns[index].joint] = _usable(
                    columns[index], features[row, index, 0]
                )
        is_joint = score_jointly(joint)
        for index in range(len(columns)):
            column = columns[index]
            reading = _usable(column, features[row, index, 0])
            if is_joint and column.joint != NONE:
                if math.isnan(joint.readings[column.joint]):
                    continue
                for hypothesis in range(evidence.size):
                    evidence.masses[hypothesis] = joint.scores[column.joint, hypothesis]
                use_scores(evidence)
                finish(evidence, 1.0)
            elif math.isnan(reading):
                continue
            else:
                set_number(evidence, reading)
                evidence.state = int(reading) if column.model.state_codes.size else 0
                for feature in range(features.shape[2]):
                    evidence.features[feature] = features[row, index, feature]
                sense(evidence, column.model)
            _add_input(judge, evidence, column.reliability)
        call(context.judge_inputs, judge)
        disagreements[row] = judge.findings.disagreement
        for hypothesis in range(judge.work.size):
            bounds[0, row, hypothesis] = judge.findings.belief[hypothesis]
            bounds[1, row, hypothesis] = judge.findings.plausibility[hypothesis]
            bounds[2, row, hypothesis] = judge.findings.probability[hypothesis]


@kernel
def _usable(column: SourceColumn, reading: float) -> float:
    is_usable = column.reliability > 0 and column.range[0] <= reading <= column.range[1]
    return reading if is_usable else math.nan


@kernel
def _add_input(judge: Judge, evidence: Evidence, reliability: float) -> None:
    if evidence.count > 1 or evidence.sets[0] != evidence.whole:
        judge.sources[judge.work.input_count] = judge.work.input_count
        add_evidence_input(judge.work, evidence)
        discount(judge.work, reliability)


@entry
def score_rows_jointly(
    box: Array[JointModel], readings: Floats, scores: Floats, surprises: Floats
) -> None:
    """Fill each row's sum of scores and its surprise; NaN where the model does not apply."""
    model = box[0]
    for row in range(len(readings)):
        for source in range(readings.shape[1]):
            model.readings[source] = readings[row, source]
        applies = score_jointly(model)
        surprises[row] = model.surprise if applies else math.nan
        for hypothesis in range(model.size):
            scores[row, hypothesis] = 0.0 if applies else math.nan
            for source in range(readings.shape[1]):
                if not math.isnan(model.readings[source]):
                    scores[row, hypothesis] += model.scores[source, hypothesis]


@entry
def decide_rows(
    box: Array[Judge], probabilities: Floats, starts: Array[bool], decisions: Array[int]
) -> None:
    """Decide on rows in order, with hysteresis. No decision is in force at a row that `starts`."""
    judge = box[0]
    for row in range(len(probabilities)):
        judge.previous = NONE if starts[row] else judge.findings.decision
        for hypothesis in range(judge.work.size):
            judge.findings.probability[hypothesis] = probabilities[row, hypothesis]
        decide(judge)
        decisions[row] = judge.findings.decision


class ColumnWindow(Record):
    """The settings of one source, and the working memory of `follow_column`."""

    window: float  # in seconds, or 0
    baseline_windows: float
    usual: Array[float] = array(2)
    ttl: float
    holds: bool
    stored: Window
    held: Window


@entry
def follow_column(
    box: Array[ColumnWindow],
    times: Floats,
    readings: Floats,
    ends: Array[bool],
    wanted: Array[int],
    features: Floats,
) -> None:
    """Fill a source's FEATURES as of the `wanted` rows, which rise. They must start as NaN.

    A NaN reading is none. What the source sent before a row that `ends` it counts no more.
    """
    column = box[0]
    sent = -math.inf
    row = 0
    for index in range(len(wanted)):
        while row <= wanted[index]:
            if ends[row] or times[row] - sent >= column.ttl:
                sent = -math.inf
            if not math.isnan(readings[row]):
                if sent == -math.inf or not column.window:
                    start_window(column.stored, readings[row])
                else:
                    elapsed = (times[row] - sent) / column.window
                    advance_window(
                        column.stored,
                        column.stored,
                        elapsed,
                        readings[row],
                        column.holds,
                        column.baseline_windows,
                    )
                sent = times[row]
            row += 1
        if sent > -math.inf:
            elapsed = (times[row - 1] - sent) / column.window if column.holds else 0.0
            advance_window(
                column.held,
                column.stored,
                elapsed,
                column.stored.last,
                True,
                column.baseline_windows,
            )
            read_window(column.held, column.usual, features[index])

"""From a reading to a mass function: the kernels of the sensor models.

A model in `fusion/settings/models.py` names one of the plain functions here as its `kernel`, and
its `parameters` fill, by name, the record that is that function's second argument. The function
replaces the evidence by sets and their weights, on any scale; `sense` does the rest.
"""

import math

from fusion.kernels.rules.inputs import add_focal_set, begin_input
from fusion.kernels.rules.workspace import Workspace
from fusion.kernels.runtime.bits import largest_of, singleton
from fusion.kernels.runtime.jit import call_with, kernel
from fusion.kernels.runtime.memory import view
from fusion.kernels.runtime.record import Address, Array, Bits, Record, Span, array
from fusion.limits import FEATURES, MAX_HYPOTHESES, MAX_REPORT_SETS, TOLERANCE

_LEAST_SCORE = -50.0
"""Below the best. So no score, however low, rules a hypothesis out."""


class Evidence(Record):
    """What one report says: a reading before `sense`, and a mass function after it."""

    size: int  # hypotheses in the frame
    whole: Bits
    # A reading is a `number`, the index of a `state`, or labels as `sets` with their confidences.
    number: float
    state: int
    features: Array[float] = array(len(FEATURES))  # NaN for each that is not known
    count: int  # of rows; 0 for a withdrawal
    sets: Array[Bits] = array(MAX_REPORT_SETS + 1)
    masses: Array[float] = array(MAX_REPORT_SETS + 1)


class CompiledModel(Record):
    """A source's sensor model, ready for `sense`."""

    kernel: Address  # 0 if the source has no model
    parameters: Address
    certainty: float
    window_us: int  # 0 if it has none
    baseline_windows: float
    usual: Array[float] = array(2)  # the bounds of the baseline
    holds: bool
    state_codes: Span[float]  # by index, if its readings are states


@kernel
def set_number(evidence: Evidence, number: float) -> None:
    """Make the reading a number, or the index of a state, with nothing known of earlier ones."""
    evidence.number = evidence.features[0] = number
    for feature in range(1, len(FEATURES)):
        evidence.features[feature] = math.nan


@kernel
def say_nothing(evidence: Evidence) -> None:
    evidence.count = 0
    _add(evidence, evidence.whole, 1.0)


@kernel
def sense(evidence: Evidence, model: CompiledModel) -> None:
    """Replace a reading by a mass function."""
    call_with(model.kernel, evidence, model.parameters)
    finish(evidence, model.certainty)


@kernel
def finish(evidence: Evidence, certainty: float) -> None:
    """Make weighted sets distinct, with masses that sum to 1 and commit at most `certainty`."""
    committed = unknown = 0.0
    for row in range(evidence.count):
        if evidence.sets[row] == evidence.whole:
            unknown += evidence.masses[row]
            evidence.masses[row] = 0.0
        committed += evidence.masses[row]
    total = committed + unknown
    if committed == 0:
        scale, unknown = 0.0, 1.0
    elif unknown < (1 - certainty) * total:
        scale, unknown = certainty, 1 - certainty
    else:
        scale, unknown = committed / total, unknown / total
    count = evidence.count
    evidence.count = 0
    for row in range(count):
        _add(evidence, evidence.sets[row], evidence.masses[row] / committed * scale)
    _add(evidence, evidence.whole, unknown)


@kernel
def _add(evidence: Evidence, bits: Bits, weight: float) -> None:
    if weight > 0:
        evidence.sets[evidence.count], evidence.masses[evidence.count] = bits, weight
        evidence.count += 1


class NoParameters(Record):
    """For a kernel that needs none."""


def as_given(evidence: Evidence, model: NoParameters) -> None:
    """The reading is labels with their confidences. The whole frame gets what they leave of 1."""
    rest = 1.0
    for row in range(evidence.count):
        rest -= evidence.masses[row]
    if rest > TOLERANCE:
        _add(evidence, evidence.whole, rest)


class SigmoidParameters(Record):
    """A threshold, and the sets that readings on each side of it support."""

    threshold: float
    scale: float
    above: Bits
    below: Bits


def sigmoid(evidence: Evidence, model: SigmoidParameters) -> None:
    # Each side is computed apart and kept above 0, so that the smaller keeps its digits.
    odds = math.exp(min(max((evidence.number - model.threshold) / model.scale, -700.0), 700.0))
    evidence.count = 0
    _add(evidence, model.above, odds / (1 + odds))
    _add(evidence, model.below, 1 / (1 + odds))


class GaussianParameters(Record):
    """A normal distribution for each hypothesis."""

    means: Array[float] = array(MAX_HYPOTHESES)
    deviations: Array[float] = array(MAX_HYPOTHESES)
    log_deviations: Array[float] = array(MAX_HYPOTHESES)
    # Further out than these, a float would be too coarse to tell the means apart.
    lowest: float
    highest: float


def gaussian(evidence: Evidence, model: GaussianParameters) -> None:
    """Each hypothesis's likelihood over the largest, by logarithms: far out, all would be 0."""
    number = min(max(evidence.number, model.lowest), model.highest)
    largest = -math.inf
    for hypothesis in range(evidence.size):
        distance = min(abs(number - model.means[hypothesis]) / model.deviations[hypothesis], 1e150)
        evidence.masses[hypothesis] = -0.5 * distance * distance - model.log_deviations[hypothesis]
        largest = max(largest, evidence.masses[hypothesis])
    for hypothesis in range(evidence.size):
        evidence.sets[hypothesis] = singleton(hypothesis)
        evidence.masses[hypothesis] = math.exp(evidence.masses[hypothesis] - largest)
    evidence.count = evidence.size
    _split_likelihoods(evidence)


class ScoresParameters(Record):
    """For each of the FEATURES, some knots, and at each knot a score for each hypothesis."""

    starts: Array[int] = array(len(FEATURES) + 1)  # of each feature's knots, and then their end
    knots: Span[float]
    scores: Span[float]  # [knot, hypothesis]


def scores(evidence: Evidence, model: ScoresParameters) -> None:
    """Add up the features' scores, which run straight between knots and level beyond them."""
    knots, table, size = view(model.knots), view(model.scores), evidence.size
    for hypothesis in range(size):
        evidence.masses[hypothesis] = 0.0
    for feature in range(len(FEATURES)):
        first, last = model.starts[feature], model.starts[feature + 1] - 1
        number = evidence.features[feature]
        if last < first or math.isnan(number):
            continue
        low = max(first, _first_above(knots, first, last + 1, number) - 1)
        high = min(low + 1, last)
        share = 0.0
        if low < high and number > knots[low]:
            share = (number - knots[low]) / (knots[high] - knots[low])
        for hypothesis in range(size):
            below, above = table[low * size + hypothesis], table[high * size + hypothesis]
            evidence.masses[hypothesis] += below + share * (above - below)
    use_scores(evidence)


@kernel
def use_scores(evidence: Evidence) -> None:
    """From each hypothesis's score, in `masses`, to plausibilities in proportion to exp(score)."""
    best = largest_of(evidence.masses, evidence.size)
    for hypothesis in range(evidence.size):
        evidence.sets[hypothesis] = singleton(hypothesis)
        score = max(evidence.masses[hypothesis] - best, _LEAST_SCORE)
        evidence.masses[hypothesis] = math.exp(score)
    evidence.count = evidence.size
    _split_likelihoods(evidence)


@kernel
def _first_above(rising: Array[float], low: int, high: int, number: float) -> int:
    """The first index from `low` whose entry is above a number, or else `high`."""
    while low < high:
        middle = (low + high) // 2
        if number >= rising[middle]:
            low = middle + 1
        else:
            high = middle
    return low


class TableParameters(Record):
    """A row of sets and numbers for each state, or for each bin between edges."""

    edges: Span[float]  # none for states
    starts: Span[int]  # of each row in `sets` and `numbers`, and then their end
    sets: Span[Bits]
    numbers: Span[float]


def mass_table(evidence: Evidence, model: TableParameters) -> None:
    _copy_row(evidence, model)


def likelihood_table(evidence: Evidence, model: TableParameters) -> None:
    _copy_row(evidence, model)
    _split_likelihoods(evidence)


@kernel
def _copy_row(evidence: Evidence, model: TableParameters) -> None:
    """Copy the row of the reading's state, or of the bin that holds its number."""
    edges = view(model.edges)
    row = _first_above(edges, 0, len(edges), evidence.number) if len(edges) else evidence.state
    first, end = view(model.starts)[row], view(model.starts)[row + 1]
    evidence.count = end - first
    for index in range(evidence.count):
        evidence.sets[index] = view(model.sets)[first + index]
        evidence.masses[index] = view(model.numbers)[first + index]


@kernel
def _split_likelihoods(evidence: Evidence) -> None:
    """Move what all hypotheses' likelihoods share to the whole frame.

    Plausibilities stay in proportion to likelihoods, so Dempster's rule ranks as Bayes's does;
    and unlike nested sets, singletons combine in linear time on a frame of any size.
    """
    shared = math.inf
    for row in range(evidence.count):
        shared = min(shared, evidence.masses[row])
    for row in range(evidence.count):
        evidence.masses[row] -= shared
    _add(evidence, evidence.whole, shared)


@kernel
def add_evidence_input(work: Workspace, evidence: Evidence) -> None:
    """Make a mass function the workspace's next input."""
    begin_input(work)
    for row in range(evidence.count):
        add_focal_set(work, evidence.sets[row], evidence.masses[row], 0)

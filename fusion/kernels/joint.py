"""Evidence from sources that say little alone and much together, because their readings cancel.

Under each hypothesis the readings have one multivariate normal distribution, and all hypotheses
share its covariance: linear discriminant analysis. By the chain rule its likelihood is the product
of each source's likelihood given the sources before it, so each is still one input of Dempster's
rule. A source that is absent is simply left out of the product.
"""

import math

from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.memory import view
from fusion.kernels.runtime.record import Array, Record, Span, array
from fusion.limits import MAX_HYPOTHESES, MAX_JOINT_SOURCES, NONE, TOLERANCE

MAX_OUTLIERS = 2


class JointParameters(Record):
    """`JointSettings`, field for field."""

    sources: int  # how many; 0 if the frame has no joint model
    mean: Span[float]  # [hypothesis, source]
    deviation: Span[float]
    correlation: Span[float]  # [source, source]
    outlier: float
    sharpness: float


class JointModel(Record):
    """The parameters, and what `score_jointly` reads and writes."""

    parameters: JointParameters
    size: int  # hypotheses in the frame
    readings: Array[float] = array(MAX_JOINT_SOURCES)  # NaN for a source that is absent
    scores: Array[float] = array(MAX_JOINT_SOURCES, MAX_HYPOTHESES)  # logs of likelihoods
    surprise: float  # of the reading that the others least explain, in deviations

    # Working memory: the sources that are present, and a row for each of them, which has its
    # correlations and then its distance from each hypothesis's mean.
    present: Array[int] = array(MAX_JOINT_SOURCES)
    matrix: Array[float] = array(MAX_JOINT_SOURCES, MAX_JOINT_SOURCES + MAX_HYPOTHESES)
    squares: Array[float] = array(MAX_HYPOTHESES)  # of the Mahalanobis distances


@kernel
def score_jointly(model: JointModel) -> bool:
    """Fill `scores`, and make the reading of each outlier NaN. False if the model does not apply.

    It does not to fewer than two readings, or to readings with too many outliers.
    """
    for _ in range(MAX_OUTLIERS + 1):
        count = _fill_matrix(model)
        if count < 2:
            return False
        for pivot in range(count):
            _condition_on(model, pivot, count)
        source = _most_surprising(model, count)
        if source == NONE:
            return False
        if model.surprise <= model.parameters.outlier + TOLERANCE:
            return True
        model.readings[source] = math.nan
    return False


@kernel
def _fill_matrix(model: JointModel) -> int:
    """Returns the number of sources that are present."""
    given = model.parameters
    count = 0
    for source in range(given.sources):
        model.present[count] = source
        count += not math.isnan(model.readings[source])
    for row in range(count):
        source = model.present[row]
        for column in range(count):
            cell = source * given.sources + model.present[column]
            model.matrix[row, column] = view(given.correlation)[cell]
        for hypothesis in range(model.size):
            distance = (
                model.readings[source] - view(given.mean)[hypothesis * given.sources + source]
            )
            model.matrix[row, count + hypothesis] = distance / view(given.deviation)[source]
    for hypothesis in range(model.size):
        model.squares[hypothesis] = 0.0
    return count


@kernel
def _condition_on(model: JointModel, pivot: int, count: int) -> None:
    """Score one source given those before it, and take one step of Gauss-Jordan inversion.

    After the last, the matrix has the inverse correlations, and their product with the distances.
    """
    matrix = model.matrix
    precision = 1 / matrix[pivot, pivot]
    for hypothesis in range(model.size):
        square = matrix[pivot, count + hypothesis] ** 2 * precision
        model.squares[hypothesis] += square
        model.scores[model.present[pivot], hypothesis] = -model.parameters.sharpness * square / 2
    matrix[pivot, pivot] = 1.0
    for column in range(count + model.size):
        matrix[pivot, column] *= precision
    for row in range(count):
        if row != pivot:
            factor = matrix[row, pivot]
            matrix[row, pivot] = 0.0
            for column in range(count + model.size):
                matrix[row, column] -= factor * matrix[pivot, column]


@kernel
def _most_surprising(model: JointModel, count: int) -> int:
    """The source without which the readings come nearest to some hypothesis. NONE on overflow."""
    with_all = without_one = math.inf
    source = NONE
    for hypothesis in range(model.size):
        with_all = min(with_all, model.squares[hypothesis])
        for row in range(count):
            own = model.matrix[row, count + hypothesis] ** 2 / model.matrix[row, row]
            if model.squares[hypothesis] - own < without_one:
                without_one, source = model.squares[hypothesis] - own, model.present[row]
    model.surprise = math.sqrt(max(with_all - without_one, 0.0))
    return source

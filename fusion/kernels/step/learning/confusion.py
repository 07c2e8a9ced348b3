"""A source's confusion matrix: how often it said each thing (column) of each truth (row).

All rows forget together, so their sums are also how common each hypothesis is: the class prior.
The constants here and in `update.py` were chosen on the streams of `benchmarks/streams.py`.
"""

from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.memory import view
from fusion.kernels.runtime.record import Array
from fusion.kernels.step.sources import SourceTable, confusion_start

PRIOR_ACCURACY = 0.7
ACCURACY_COUNTS = 25.0
"""A source's accuracy starts at `PRIOR_ACCURACY`, worth so many counts for each hypothesis."""
TRUST_COUNTS = 4.0
"""The same for its trust, which follows the counts sooner."""
ROW_COUNTS = 6.0
"""Each row starts at its source's accuracy, worth so many counts..."""
ROW_SHARE = 0.08
"""...and this share of the matrix, over the number of sources. A rare hypothesis has few counts of
its own, and could otherwise come to stand for one source's mistakes."""
MEMORY_COUNTS = 500.0
"""A matrix forgets over about so many counts for each hypothesis."""
USUAL_DISTANCE = 0.02
"""A claim this near to the mean of a source's claims is about all that it ever says."""


@kernel
def truth_count(table: SourceTable, slot: int, size: int, truth: int) -> float:
    """The sum of a row."""
    return view(table.confusions)[confusion_start(table, slot) + truth * (size + 1) + size]


@kernel
def total_count(table: SourceTable, slot: int, size: int) -> float:
    total = 0.0
    for truth in range(size):
        total += truth_count(table, slot, size, truth)
    return total


@kernel
def accuracy(table: SourceTable, slot: int, size: int, prior_counts: float) -> float:
    right = 0.0
    for truth in range(size):
        right += view(table.confusions)[confusion_start(table, slot) + truth * (size + 2)]
    assumed = prior_counts * size
    return (right + PRIOR_ACCURACY * assumed) / (total_count(table, slot, size) + assumed)


@kernel
def is_only_claim(table: SourceTable, slot: int, size: int, claim: Array[float]) -> bool:
    """Whether a source has said next to nothing else."""
    counts, start = view(table.confusions), confusion_start(table, slot)
    total = total_count(table, slot, size)
    distance = 0.0
    for said in range(size):
        seen = 0.0
        for truth in range(size):
            seen += counts[start + truth * (size + 1) + said]
        distance += abs(seen - total * claim[said]) / 2
    return distance <= USUAL_DISTANCE * total


@kernel
def find_chances(
    table: SourceTable, slot: int, size: int, claim: Array[float], sources: int, out: Array[float]
) -> None:
    """Fill `out` with the chance that a source makes a claim when each hypothesis is true."""
    counts = view(table.confusions)
    right = accuracy(table, slot, size, ACCURACY_COUNTS)
    wrong = (1 - right) / (size - 1)
    assumed = ROW_COUNTS + ROW_SHARE * total_count(table, slot, size) / sources
    for truth in range(size):
        row = confusion_start(table, slot) + truth * (size + 1)
        seen = assumed * (right * claim[truth] + wrong * (1 - claim[truth]))
        for said in range(size):
            seen += counts[row + said] * claim[said]
        out[truth] = seen / (counts[row + size] + assumed)


@kernel
def count_claim(
    table: SourceTable,
    slot: int,
    size: int,
    claim: Array[float],
    truths: Array[float],
    weight: float,
    kept: float,
) -> None:
    """Keep a share of all counts, and add a claim under the probability of each truth."""
    counts = view(table.confusions)
    table.changed[slot] = True
    for truth in range(size):
        added = weight * truths[truth]
        row = confusion_start(table, slot) + truth * (size + 1)
        for said in range(size):
            counts[row + said] = counts[row + said] * kept + added * claim[said]
        counts[row + size] = counts[row + size] * kept + added

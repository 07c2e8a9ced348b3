"""How well settings decide on labelled rows: as they are, and with one source broken."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from fusion.errors import InputError
from fusion.fitting.faults import faults_of, with_fault
from fusion.fitting.samples import Samples
from fusion.fitting.simulation import ABSTAINED, Outcomes, concatenate, simulate, without_refusals
from fusion.settings import FrameSettings

CALIBRATION_BINS = 10
_FAULT_REPORTS = 4_000_000
"""The faults of one split share this many reports, so on a long table they use its last rows."""
_MIN_FAULT_ROWS = 100


class Split(NamedTuple):
    """Settings, and the rows to test them on."""

    settings: FrameSettings
    train: Samples
    """The rows that were fitted, or else the test rows. A stuck source takes its reading here."""
    test: Samples


class CalibrationBin(msgspec.Struct, frozen=True):
    """The rows whose highest probability is in one tenth of 0 to 1, and how often it was right."""

    rows: int
    probability: float
    accuracy: float


class FaultScore(msgspec.Struct, frozen=True):
    """How well the settings decide while one source has one fault."""

    source: str
    fault: str
    rows: int
    accuracy: float
    abstentions: float
    flagged: float


class Evaluation(msgspec.Struct, frozen=True, kw_only=True):
    """What `dsfusion evaluate` prints. Shares are of all rows, so abstaining lowers `accuracy`."""

    hypotheses: list[str]
    rows: int
    accuracy: float
    abstentions: float
    flagged: float
    """The share of rows that were contested or in conflict."""
    majority: float
    """The accuracy of always naming the commonest hypothesis."""
    confusion: list[list[int]]
    """A row for each truth: how often each hypothesis was decided, then how often none was."""
    brier: float
    calibration_error: float
    calibration: list[CalibrationBin]
    faults: list[FaultScore]
    """The worst first."""
    refusals: list[str]
    """A message for each source whose model refused readings. They were treated as missing."""


def folds(samples: Samples, count: int, fit: Callable[[Samples], FrameSettings]) -> Iterator[Split]:
    """Fit on some rows and test on others: on later ones, if the rows have times.

    A shuffled time series would test on the neighbours of fitted rows, and so score too high.
    """
    rows = np.arange(len(samples))
    if len(rows) < 2 * (count + 1):
        raise InputError(f"--folds: {len(rows)} rows are too few for {count}; give fewer")
    if samples.times is None:
        shuffled = np.random.default_rng(0).permutation(rows)
        by_label = shuffled[np.argsort(samples.labels[shuffled], kind="stable")]
        tests = [np.sort(by_label[fold::count]) for fold in range(count)]
    else:
        tests = np.array_split(rows, count + 1)[1:]
    for test in tests:
        train = samples.take(np.delete(rows, test) if samples.times is None else rows[: test[0]])
        yield Split(fit(train), train, samples.take(test))


def evaluate(splits: Iterable[Split], faults: bool = True) -> Evaluation:
    """Score all the splits together. With `faults`, also break each source in turn."""
    hypotheses: list[str] = []
    refusals: list[str] = []
    healthy: list[Outcomes] = []
    broken: dict[tuple[str, str], list[Outcomes]] = defaultdict(list)
    for settings, train, raw in splits:
        test, refused = without_refusals(settings, raw)
        if refused:
            train, _ = without_refusals(settings, train)
        hypotheses = list(settings.frame)
        refusals += refused
        healthy.append(simulate(settings, test))
        if not faults:
            continue
        cases = [fault for index in range(len(test.sources)) for fault in faults_of(train, index)]
        rows = max(_FAULT_REPORTS // (len(test.sources) * len(cases) + 1), _MIN_FAULT_ROWS)
        for fault in cases:
            outcomes = simulate(settings, with_fault(test.take(slice(-rows, None)), fault))
            broken[test.sources[fault.source_index], fault.kind].append(outcomes)
    scores = [
        FaultScore(source, kind, *_shares(concatenate(parts)))
        for (source, kind), parts in broken.items()
    ]
    scores.sort(key=lambda score: (score.accuracy, score.source))
    return _summary(hypotheses, concatenate(healthy), scores, refusals)


def _shares(outcomes: Outcomes) -> tuple[int, float, float, float]:
    """The number of rows, and the shares of them that were right, undecided and flagged."""
    right = outcomes.decisions == outcomes.labels
    undecided = outcomes.decisions == ABSTAINED
    return len(right), float(right.mean()), float(undecided.mean()), float(outcomes.flagged.mean())


def _summary(
    hypotheses: list[str], outcomes: Outcomes, faults: list[FaultScore], refusals: list[str]
) -> Evaluation:
    rows, accuracy, abstentions, flagged = _shares(outcomes)
    confusion = np.zeros((len(hypotheses), len(hypotheses) + 1), np.int64)
    np.add.at(confusion, (outcomes.labels, outcomes.decisions), 1)  # ABSTAINED (-1): last column
    errors = outcomes.probabilities - np.eye(len(hypotheses))[outcomes.labels]
    bins = _calibration(outcomes)
    return Evaluation(
        hypotheses=hypotheses,
        rows=rows,
        accuracy=accuracy,
        abstentions=abstentions,
        flagged=flagged,
        majority=float(confusion.sum(axis=1).max() / rows),
        confusion=confusion.tolist(),
        brier=float((errors**2).sum() / rows),
        calibration_error=sum(b.rows * abs(b.probability - b.accuracy) for b in bins) / rows,
        calibration=bins,
        faults=faults,
        refusals=refusals,
    )


def _calibration(outcomes: Outcomes) -> list[CalibrationBin]:
    highest = outcomes.probabilities.max(axis=1)
    right = outcomes.probabilities.argmax(axis=1) == outcomes.labels
    bin_of_row = (highest * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    masks = (bin_of_row == index for index in np.unique(bin_of_row))
    return [
        CalibrationBin(int(m.sum()), float(highest[m].mean()), float(right[m].mean()))
        for m in masks
    ]

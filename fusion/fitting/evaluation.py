"""How well settings decide on labelled rows: as they are, and with one source broken."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from fusion.errors import InputError
from fusion.fitting.samples import Samples
from fusion.fitting.trial import ABSTAINED, Outcomes, join, run_trial, without_refusals
from fusion.settings import FrameSettings

CALIBRATION_BINS = 10
_FAULT_REPORTS = 4_000_000
"""The faults of one split share this many reports, so on a long table they use its last rows."""
_FEWEST_FAULT_ROWS = 100


class Split(NamedTuple):
    settings: FrameSettings
    known: Samples
    """Where a stuck source's reading comes from: the rows that were fitted, if any."""
    test: Samples


class Band(msgspec.Struct, frozen=True):
    """The rows whose highest probability lies in one tenth of its range."""

    rows: int
    probability: float
    accuracy: float


class FaultScore(msgspec.Struct, frozen=True):
    source: str
    fault: str
    rows: int
    accuracy: float
    abstentions: float
    flagged: float


class Evaluation(msgspec.Struct, frozen=True, kw_only=True):
    """Shares are of all rows, so an abstention counts against `accuracy`."""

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
    calibration: list[Band]
    faults: list[FaultScore]
    """The worst first."""
    refusals: list[str]
    """What the models refused, which was taken as missing."""


def folds(samples: Samples, count: int, fit: Callable[[Samples], FrameSettings]) -> Iterator[Split]:
    """Fit on some rows and test on others: on later ones, if the rows have times.

    Shuffling a time series would test on the neighbours of fitted rows, which flatters any model.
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
        known = samples.take(np.delete(rows, test) if samples.times is None else rows[: test[0]])
        yield Split(fit(known), known, samples.take(test))


def evaluate(splits: Iterable[Split], faults: bool = True) -> Evaluation:
    """The figures of all the splits' tests together."""
    healthy, hypotheses, refusals = [], list[str](), []
    broken: dict[tuple[str, str], list[Outcomes]] = defaultdict(list)
    for settings, known, raw in splits:
        test, refused = without_refusals(settings, raw)
        known, _ = without_refusals(settings, known) if refused else (known, refused)
        hypotheses = list(settings.frame)
        refusals += refused
        healthy.append(run_trial(settings, test))
        cases = [
            fault for place in range(len(test.sources) * faults) for fault in known.faults(place)
        ]
        rows = max(_FAULT_REPORTS // (len(test.sources) * len(cases) + 1), _FEWEST_FAULT_ROWS)
        for fault in cases:
            outcomes = run_trial(settings, test.take(slice(-rows, None)).under(fault))
            broken[test.sources[fault.place], fault.kind].append(outcomes)
    scores = [
        FaultScore(source, kind, *_shares(join(parts))) for (source, kind), parts in broken.items()
    ]
    scores.sort(key=lambda score: (score.accuracy, score.source))
    return _summary(hypotheses, join(healthy), scores, refusals)


def _shares(outcomes: Outcomes) -> tuple[int, float, float, float]:
    """The rows, and the shares of them that were right, undecided and flagged."""
    right, undecided = outcomes.decisions == outcomes.labels, outcomes.decisions == ABSTAINED
    return len(right), float(right.mean()), float(undecided.mean()), float(outcomes.flagged.mean())


def _summary(
    hypotheses: list[str], outcomes: Outcomes, faults: list[FaultScore], refusals: list[str]
) -> Evaluation:
    rows, accuracy, abstentions, flagged = _shares(outcomes)
    confusion = np.zeros((len(hypotheses), len(hypotheses) + 1), np.int64)
    np.add.at(confusion, (outcomes.labels, outcomes.decisions), 1)  # ABSTAINED is the last
    errors = outcomes.probabilities - np.eye(len(hypotheses))[outcomes.labels]
    bands = _bands(outcomes)
    return Evaluation(
        hypotheses=hypotheses,
        rows=rows,
        accuracy=accuracy,
        abstentions=abstentions,
        flagged=flagged,
        majority=float(confusion.sum(axis=1).max() / rows),
        confusion=confusion.tolist(),
        brier=float((errors**2).sum() / rows),
        calibration_error=sum(b.rows * abs(b.probability - b.accuracy) for b in bands) / rows,
        calibration=bands,
        faults=faults,
        refusals=refusals,
    )


def _bands(outcomes: Outcomes) -> list[Band]:
    highest = outcomes.probabilities.max(axis=1)
    right = outcomes.probabilities.argmax(axis=1) == outcomes.labels
    places = (highest * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    members = (places == place for place in np.unique(places))
    return [Band(int(m.sum()), float(highest[m].mean()), float(right[m].mean())) for m in members]

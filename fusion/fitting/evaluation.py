"""How well settings decide on labelled rows: as they are, and with one source broken."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from fusion.errors import NoInformation
from fusion.fitting.faults import faults_of, with_fault
from fusion.fitting.folds import Folds, period
from fusion.fitting.samples import UNLABELLED, Array, Samples
from fusion.fitting.scoring import (
    CalibrationBin,
    ChangeCounts,
    DecisionCounts,
    EntityErrors,
    ProbabilityCounts,
    count_changes,
)
from fusion.fitting.simulation import Outcomes, simulate, without_refusals
from fusion.settings import FrameSettings

FAULT_CELLS = 40_000_000
"""The faults of one split share this many cells, so on a very long table they use a part of it."""
_MIN_FAULT_ROWS = 100
_LUCK = (0.01, 0.15)
"""The least and the most by which a score may beat a guess and still be taken for luck."""


class Split(NamedTuple):
    """Settings, and the rows to test them on."""

    settings: FrameSettings | None
    """None if the training rows had no information. Their commonest class is then named."""
    train: Samples
    """The rows that were fitted, or else the test rows. A stuck source takes its reading here."""
    test: Samples


class FaultScore(msgspec.Struct, frozen=True):
    """How well the settings decide while one source has one fault."""

    source: str
    fault: str
    rows: int
    accuracy: float
    balanced_accuracy: float
    abstentions: float
    flagged: float


class Evaluation(msgspec.Struct, frozen=True, kw_only=True):
    """What `dsfusion evaluate` prints. Shares are of all rows, so abstaining lowers `accuracy`."""

    hypotheses: list[str]
    rows: int
    unit: Literal["rows", "seconds"]
    """What the shares and `confusion` count."""
    balanced_accuracy: float
    """The mean recall of the hypotheses that were ever true."""
    recall: dict[str, float | None]
    """How much of each truth was decided so. None if it was never true."""
    precision: dict[str, float | None]
    """How much of each decision was right. None if it was never made."""
    accuracy: float
    abstentions: float
    flagged: float
    """The share of rows that were contested or in conflict."""
    majority: float
    """The accuracy of always naming the commonest hypothesis."""
    beats_majority: bool
    """Whether either accuracy is above that of doing so, by more than luck would explain."""
    changes: int | None
    """Of the decision, to or from none too. None if the rows have no times."""
    true_changes: int | None
    confusion: list[list[int]]
    """A row for each truth: how often each hypothesis was decided, then how often none was."""
    worst_entities: dict[str, float]
    """If a few entities have most of the errors: each one's share of them."""
    brier: float
    calibration_error: float
    calibration: list[CalibrationBin]
    faults: list[FaultScore]
    """The lowest accuracy first."""
    refusals: list[str]
    """A message for each source whose model refused readings. They were treated as missing."""
    uninformed_splits: int
    """How many had nothing to fit."""
    untrained: list[str]
    """The hypotheses that some split tested, but had no rows to fit."""

    @property
    def chance(self) -> float:
        """The balanced accuracy of always naming one hypothesis."""
        return 1 / sum(recall is not None for recall in self.recall.values())

    def least_balanced(self, count: int) -> list[FaultScore]:
        """The faults with the lowest balanced accuracy."""
        return sorted(self.faults, key=lambda score: score.balanced_accuracy)[:count]


def fitted_splits(
    samples: Samples, folds: Folds, fit: Callable[[Samples], FrameSettings]
) -> Iterator[Split]:
    for rows in folds.tests:
        train, test = folds.train_and_test(samples, rows)
        settings = None
        if np.count_nonzero(train.counts()) > 1:
            with suppress(NoInformation):
                settings = fit(train)
        yield Split(settings, train, test)


def evaluate(splits: Iterable[Split], faults: bool = True) -> Evaluation:
    """Score all the splits together. With `faults`, also break each source in turn."""
    splits = list(splits)
    first = splits[0].test
    names = list(first.hypotheses)
    healthy, probabilities = DecisionCounts(len(names)), ProbabilityCounts()
    broken = defaultdict[tuple[str, str], DecisionCounts](lambda: DecisionCounts(len(names)))
    errors = EntityErrors(first.entity_names)
    changes: list[ChangeCounts] = []
    refusals: list[str] = []
    for given in splits:
        split, refused = _as_accepted(given)
        refusals += refused
        outcomes = _outcomes(split, split.test, probabilities=True)
        healthy.add(split.test, outcomes)
        errors.add(split.test, outcomes)
        probabilities.add(split.test, outcomes)
        changes.append(count_changes(split.test, outcomes))
        if faults:
            _add_faults(split, broken)
    scores = [
        FaultScore(*key, c.rows, c.accuracy, c.balanced_accuracy, c.abstentions, c.flagged)
        for key, c in broken.items()
    ]
    untrained = np.any([(s.test.counts() > 0) & (s.train.counts() == 0) for s in splits], axis=0)
    return Evaluation(
        hypotheses=names,
        rows=healthy.rows,
        unit="rows" if first.weights is None else "seconds",
        balanced_accuracy=healthy.balanced_accuracy,
        recall=dict(zip(names, healthy.recall, strict=True)),
        precision=dict(zip(names, healthy.precision, strict=True)),
        accuracy=healthy.accuracy,
        abstentions=healthy.abstentions,
        flagged=healthy.flagged,
        majority=healthy.majority,
        beats_majority=_beats_majority(healthy, np.sum([c.episodes for c in changes], axis=0)),
        changes=None if first.times is None else sum(c.decided for c in changes),
        true_changes=None if first.times is None else sum(c.true for c in changes),
        confusion=np.rint(healthy.confusion).astype(np.int64).tolist(),
        worst_entities=errors.worst,
        brier=probabilities.brier,
        calibration_error=probabilities.error,
        calibration=probabilities.bins,
        faults=sorted(scores, key=lambda score: (score.accuracy, score.source)),
        refusals=refusals,
        uninformed_splits=sum(split.settings is None for split in splits),
        untrained=[names[index] for index in np.flatnonzero(untrained)],
    )


def _as_accepted(split: Split) -> tuple[Split, list[str]]:
    """The split without the sources that have no model, and the readings that are refused."""
    settings, train, test = split
    if settings is None:
        return split, []
    sources = [source for source in test.sources if settings.model_of(source)]
    test, refusals = without_refusals(settings, test.only(sources))
    train = train.only(sources)
    if refusals:
        train, _ = without_refusals(settings, train)
    return Split(settings, train, test), refusals


def _outcomes(split: Split, test: Samples, probabilities: bool) -> Outcomes:
    if split.settings is not None:
        return simulate(split.settings, test, probabilities)
    labelled = split.train.take(split.train.is_labelled)
    totals = np.bincount(labelled.labels, labelled.weights, len(test.hypotheses))
    never = np.zeros(len(test), bool)
    shares = np.tile(totals / totals.sum(), (len(test), 1))
    return Outcomes(np.full(len(test), totals.argmax()), never, never, shares)


def _add_faults(split: Split, counts: Mapping[tuple[str, str], DecisionCounts]) -> None:
    """Count each fault of each source. Only the entities that have the source are fused again."""
    faults = [faults_of(split.train, index) for index in range(len(split.test.sources))]
    affected = (_affected(split, split.test, index) for index in range(len(faults)))
    pairs = zip(faults, affected, strict=True)
    cells = sum(len(own) * int(rows.sum()) * len(sources) for own, (rows, sources) in pairs)
    test = _shortened(split.test, FAULT_CELLS / max(cells, 1))
    healthy = _outcomes(split, test, probabilities=False)
    for index, source in enumerate(test.sources):
        rows, sources = _affected(split, test, index)
        part = test.take(rows).only(sources)
        others = replace(test, labels=np.where(rows, UNLABELLED, test.labels))
        for fault in faults[index]:
            counts[source, fault.kind].add(others, healthy)
            if len(part):
                broken = with_fault(part, replace(fault, source_index=sources.index(source)))
                outcomes = _outcomes(split, broken, probabilities=False)
                counts[source, fault.kind].add(broken, outcomes)


def _affected(split: Split, test: Samples, index: int) -> tuple[Array, list[str]]:
    """The rows that a source's fault can change, and the sources that those rows have."""
    if test.times is None or test.entities is None or (split.settings and split.settings.learn):
        return np.ones(len(test), bool), list(test.sources)
    rows = np.isin(test.entities, test.entities[~np.isnan(test.readings[:, index])])
    is_sent = np.flatnonzero(~np.isnan(test.readings[rows]).all(axis=0))
    return rows, [test.sources[column] for column in is_sent.tolist()]


def _shortened(test: Samples, share: float) -> Samples:
    """A share of the rows: the last ones, or a sample if they have no times."""
    count = max(int(share * len(test)), _MIN_FAULT_ROWS)
    if len(test) <= count:
        return test
    if test.times is None:
        return test.subsample(count)[0]
    end = np.flatnonzero(test.is_labelled)[-1] + 1
    return period(test, max(end - count, 0), end)


def _beats_majority(counts: DecisionCounts, episodes: Array) -> bool:
    """Luck is twice the standard error of the balanced accuracy of a guess."""
    episodes = episodes[episodes > 0]
    chance = 1 / len(episodes)
    error = chance * np.sqrt((chance * (1 - chance) / episodes).sum())
    lead = max(counts.balanced_accuracy - chance, counts.accuracy - counts.majority)
    return bool(lead > np.clip(2 * error, *_LUCK))

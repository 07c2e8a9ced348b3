"""How one table is split into rows to fit and rows to test, so that the test is a fair one."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from fusion.errors import InputError
from fusion.fitting.samples import UNLABELLED, Array, Samples


class Folds(NamedTuple):
    """The rows of each test."""

    kind: Literal["shuffled", "by entity", "time-ordered"]
    tests: list[Array]

    def train_and_test(self, samples: Samples, test: Array) -> tuple[Samples, Samples]:
        """A time-ordered test is fitted on the past, and any other on all the other rows."""
        if self.kind == "time-ordered":
            return samples.take(slice(test[0])), period(samples, test[0], test[-1] + 1)
        return samples.take(np.delete(np.arange(len(samples)), test)), samples.take(test)


def make_folds(samples: Samples, count: int) -> Folds:
    """`count` tests, or fewer if there are too few entities.

    The rows of one entity are alike, and so are neighbours in time. To fit on some and test on the
    others would score a model for remembering them.
    """
    labelled = np.flatnonzero(samples.is_labelled)
    if len(labelled) < 2 * (count + 1):
        raise InputError(f"--folds: {len(labelled)} rows are too few for {count}; give fewer")
    if samples.entities is not None and np.ptp(samples.entities[labelled]):
        tests = _deal(samples, samples.entities, count)
        if samples.times is None or _share_sources(samples, tests):
            return Folds("by entity", tests)
    if samples.times is None:
        return Folds("shuffled", _deal(samples, np.arange(len(samples)), count))
    parts = np.array_split(labelled, count + 1)[1:]
    return Folds("time-ordered", [np.arange(part[0], part[-1] + 1) for part in parts])


def _deal(samples: Samples, groups: Array, count: int) -> list[Array]:
    """Deal whole groups in turn, those with the rarest class first, so each test gets its share."""
    _, groups = np.unique(groups, return_inverse=True)
    classes = len(samples.hypotheses)
    ranks = np.append(samples.counts().argsort().argsort(), classes)  # UNLABELLED is the last
    rarest = np.full(groups.max() + 1, classes)
    np.minimum.at(rarest, groups, ranks[samples.labels])
    shuffled = np.random.default_rng(0).permutation(len(rarest))
    order = shuffled[np.argsort(rarest[shuffled], kind="stable")]
    most = int(np.count_nonzero(rarest < classes))
    if ((rarest[groups] == ranks[samples.labels]) | ~samples.is_labelled).all():
        # Each group has one class. A test of fewer groups than classes would take its own class
        # out of the training rows, and so score below chance.
        most = max(most // int(np.count_nonzero(samples.counts())), 2)
    count = min(count, most)
    fold_of_row = (np.argsort(order) % count)[groups]
    return [np.flatnonzero(fold_of_row == fold) for fold in range(count)]


def _share_sources(samples: Samples, tests: list[Array]) -> bool:
    """False if entities mostly have sources of their own, which no other entity could teach."""
    counts = np.array([(~np.isnan(samples.readings[test])).sum(axis=0) for test in tests])
    is_shared = np.count_nonzero(counts, axis=0) > 1
    return bool(2 * counts[:, is_shared].sum() >= counts.sum())


def period(samples: Samples, start: int, end: int) -> Samples:
    """Timed rows from `start`, after unlabelled ones that hold each source's last reading.

    Without those, a device that sends only on change would be unknown until it next changed.
    """
    sent = ~np.isnan(samples.readings[:start])
    if samples.withdrawn is not None:
        sent |= samples.withdrawn[:start]
    entities = samples.series[:start]
    rows = []
    for column in sent.T:
        newest_first = np.flatnonzero(column)[::-1]
        rows.append(newest_first[np.unique(entities[newest_first], return_index=True)[1]])
    earlier = np.unique(np.concatenate(rows))
    taken = samples.take(np.append(earlier, np.arange(start, end)))
    labels = np.append(np.full(len(earlier), UNLABELLED), samples.labels[start:end])
    return replace(taken, labels=labels)

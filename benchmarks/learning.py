"""`learn` on against off, on the streams of streams.py."""

import functools
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from benchmarks.streams import SILENT, Scene, scenes
from fusion.engine.core import Engine
from fusion.report import Report
from fusion.settings import FrameSettings

SIZES = ((2000, 2), (200, 2), (1500, 4))
"""Entities and classes."""
SEED = 2000
"""The constants of `learn` were chosen on lower seeds."""
FEW_CASES = 50
"""A recall is too noisy to compare if its class has fewer."""


class Score(NamedTuple):
    """In percent. An entity with no decision counts as wrong."""

    accuracy: float
    balanced: float
    """NaN if a class has few cases, as is `recall`."""
    recall: float
    """Of the alarms."""


@functools.cache
def _engine(classes: int, learn: bool) -> Engine:
    sources = {"*": {"model": "label"}}
    names = [f"c{label}" for label in range(classes)]
    settings = FrameSettings(
        hypotheses=names, ttl="never", results="off", learn=learn, sources=sources
    )
    return Engine("simulated", settings)


def _reports(rows: np.ndarray, as_values: bool) -> tuple[list[Report], np.ndarray]:
    """The reports, and the last of the rows that each stands for."""
    readings = [
        (str(entity), f"s{source}", None if label == SILENT else f"c{label}")
        for entity, source, label in rows[:, :3].tolist()
    ]
    if not as_values:
        return [Report(entity=e, source=s, value=label) for e, s, label in readings], rows
    reports = [
        Report(entity=entity, values={source: label for _, source, label in own})
        for entity, own in groupby(readings, lambda reading: reading[0])
    ]
    return reports, rows[np.diff(rows[:, 0], append=-1) != 0]


def compare(scene: Scene, seed: int) -> tuple[Score, Score]:
    """One stream's scores with `learn` and without, by each case's last published decision."""
    reports, rows = _reports(scene.draw(seed), scene.order == "values")
    _, from_end = np.unique(rows[::-1, 4], return_index=True)
    last = len(rows) - 1 - from_end
    events = _engine(scene.classes, True).read(reports)
    scores = []
    for learn in (True, False):
        engine = _engine(scene.classes, learn)
        engine.source_stats.restore({})
        step = engine.step(events, {}, np.arange(len(reports)), b"null\n" * len(reports))
        assert len(step.results.rows) == len(reports)
        scores.append(_score(step.results.rows["decision"][last], rows[last, 3], scene.classes))
    return scores[0], scores[1]


def _score(decisions: np.ndarray, truths: np.ndarray, classes: int) -> Score:
    right = 100.0 * (decisions == truths)
    cases = np.bincount(truths, minlength=classes)
    if cases.min() < FEW_CASES:
        return Score(right.mean(), np.nan, np.nan)
    recalls = np.bincount(truths, right) / cases
    return Score(right.mean(), recalls.mean(), recalls[1:].mean())


def run(scale: float = 1) -> Iterator[str]:
    """`scale` is the share of the scenes to run."""
    yield "| Streams | Accuracy, on / off | Balanced | Alarms found | Accuracy falls over 1 point |"
    yield "|---|--:|--:|--:|---|"
    random = np.random.default_rng(SEED)
    for entities, classes in SIZES:
        chosen = [scene for scene in scenes(entities, classes) if random.random() < scale]
        scores = np.array([compare(scene, random.integers(1 << 32)) for scene in chosen])
        means = (f"{on:.1f} / {off:.1f}" for on, off in np.nanmean(scores, axis=0).T)
        losses = scores[:, 1, 0] - scores[:, 0, 0]
        losers = np.sum(losses > 1 + 1e-9)
        worst = f"{losers}, by up to {losses.max():.1f}" if losers else "none"
        what = f"{len(chosen)} of {entities:,} entities, {classes} classes"
        yield f"| {what} | {' | '.join(means)} | {worst} |"

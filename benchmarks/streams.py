"""Simulated streams of labels, with their truth, on which `learn` is measured."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

ORDERS = (
    "entity",
    "values",
    "source",
    "shuffled",
    "common first",
    "rare first",
    "all day",
    "resent",
)
"""In "values", an entity has one report with the labels of all its sources."""
ROUNDS = 40
"""How often each source reports on each entity, in the orders "all day" and "resent"."""
CHANGE = 0.05
"""The chance in each round that an entity's truth is drawn again."""
SILENT = -1


@dataclass(frozen=True)
class Sensor:
    """A simulated source. Class 0 is the common one, and the others are alarms."""

    error: float
    miss: float | None = None
    """Its error on an alarm, if that is another."""
    only: int | None = None
    """The one label that it sends. In place of any other it is silent."""
    stuck: int | None = None
    """The label that it takes for true, whatever is."""


def _sensors(*errors: float) -> list[Sensor]:
    return [Sensor(error) for error in errors]


PANELS = {
    "3 at 10%": _sensors(0.1) * 3,
    "3 at 30%": _sensors(0.3) * 3,
    "4 at 15%": _sensors(0.15) * 4,
    "5 at 10%": _sensors(0.1) * 5,
    "5 at 30%": _sensors(0.3) * 5,
    "10 at 25%": _sensors(0.25) * 10,
    "3 unequal": _sensors(0.05, 0.2, 0.35),
    "3, 20, 30, 50, 90%": _sensors(0.03, 0.2, 0.3, 0.5, 0.9),
    "9 unequal": _sensors(0.45, 0.4, 0.35, 0.3, 0.25, 0.2, 0.15, 0.1, 0.05),
    "5 that miss": [Sensor(0.02, miss=0.35)] * 5,
    "1 stuck of 5": [*_sensors(0.1) * 4, Sensor(0, stuck=1)],
    "1 nearly stuck of 3": [*_sensors(0.1) * 2, Sensor(0.05, stuck=0)],
    "1 nearly stuck of 5": [*_sensors(0.15) * 4, Sensor(0.05, stuck=1)],
    "4 one-sided": [Sensor(0.1, only=1), Sensor(0.1, only=0)] * 2,
    "2 one-sided of 5": [*_sensors(0.1, 0.2, 0.3), Sensor(0.02, 0.2, 1), Sensor(0.05, only=0)],
    "3 alarm-only of 5": [*_sensors(0.15, 0.15), *[Sensor(0.03, 0.1, 1)] * 3],
}


@dataclass(frozen=True)
class Scene:
    """What a stream is drawn from."""

    panel: str
    alarms: float
    """Their share of the entities."""
    order: str
    classes: int = 2
    entities: int = 2000

    def draw(self, seed: int) -> np.ndarray:
        """A row for each report, in order of arrival: entity, source, label, truth and case.

        A case is scored by its last report's result. It is an entity, or one round of an entity.
        """
        random = np.random.default_rng(seed)
        repeats = self.order in ("all day", "resent")
        rounds = ROUNDS if repeats else 1
        entities = max(self.entities // 20, 1) if repeats else self.entities
        truth = self._truths(random, entities, rounds)
        if self.order.endswith("first"):
            truth = np.sort(truth)[:, :: -1 if self.order == "rare first" else 1]
        panel = PANELS[self.panel]
        labels = np.stack([self._labels(random, sensor, truth) for sensor in panel], axis=-1)
        if self.order == "resent":  # a source keeps its answer, right or wrong, until a change
            for now in range(1, rounds):
                same = truth[now] == truth[now - 1]
                labels[now, same] = labels[now - 1, same]
        turn, entity, source = np.indices(labels.shape).reshape(3, -1)
        case = turn * entities + entity
        rows = np.column_stack([entity, source, labels.ravel(), truth.ravel()[case], case])
        if not repeats:  # where an earlier label is stored, silence is a withdrawal
            rows = rows[rows[:, 2] != SILENT]
        if self.order == "source":
            return rows[np.argsort(random.permutation(len(panel))[rows[:, 1]], kind="stable")]
        return random.permutation(rows) if self.order == "shuffled" else rows

    def _truths(self, random: np.random.Generator, entities: int, rounds: int) -> np.ndarray:
        """By round and entity."""
        rare = self.classes - 1
        shares = [1 - self.alarms, *[self.alarms / rare] * rare]
        truth = random.choice(self.classes, (rounds, entities), p=shares)
        for now in range(1, rounds):
            truth[now] = np.where(random.random(entities) < CHANGE, truth[now], truth[now - 1])
        return truth

    def _labels(self, random: np.random.Generator, sensor: Sensor, truth: np.ndarray) -> np.ndarray:
        if sensor.stuck is not None:
            truth = np.full(truth.shape, sensor.stuck)
        error = np.where(truth, sensor.error if sensor.miss is None else sensor.miss, sensor.error)
        other = (truth + random.integers(1, self.classes, truth.shape)) % self.classes
        labels = np.where(random.random(truth.shape) < error, other, truth)
        return labels if sensor.only is None else np.where(labels == sensor.only, labels, SILENT)


def scenes(entities: int, classes: int) -> Iterator[Scene]:
    for panel, alarms, order in product(PANELS, (0.5, 0.1, 0.02, 0.005), ORDERS):
        yield Scene(panel, alarms, order, classes, entities)

"""A source's scores as a linear function of fitted numbers, and those numbers as a sensor model.

Each feature has a *shape*: a score for each hypothesis at each of a few knots.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from scipy import sparse

from fusion.fitting.likelihoods import as_masses
from fusion.fitting.samples import Array, readable
from fusion.fitting.timing import Timing
from fusion.fitting.training_rows import RISE, TrainingRows
from fusion.limits import FEATURES
from fusion.settings.models import Bins, States
from fusion.settings.scores import Scores, Shape

Form = Literal["scores", "gaussian", "bins", "states"]
"""Straight between knots; a parabola; level between knots; or one knot for each state."""

KNOTS = 11
BINS = 30
_EVEN_SHARE = 1 / 3
"""Knots follow the readings' quantiles, mixed with this much of an even spread."""
_OUTER_KNOT_SPANS = 0.25
_LEAST_SPAN = 1e-280
"""A slope over less would overflow."""

# Penalties, beside a loss that is the mean over rows.
_SIZE_PENALTY = 1e-4
_STEP_PENALTY = 3e-4
_WINDOW_PENALTY_FACTOR = 10
"""A window feature repeats itself from row to row, so its rows are worth less."""
_LONG_RISE_PENALTY_FACTOR = 0.1
"""Where entities differ, a rise over a long baseline carries over to others, unlike a reading."""
_FEW_ROWS = 300
"""With this many rows the penalties are doubled, and bends cost more."""
_BEND_PENALTY = 3e-3


@dataclass(frozen=True)
class Knots:
    """Where one feature of one source has fitted scores."""

    feature: int
    form: Form
    at: Array
    """Under `bins`, the edges, so that there is one score more than these."""
    first: int
    """The index of its first score among all the frame's."""
    penalty_factor: float = 1

    @property
    def size(self) -> int:
        return len(self.at) + (self.form == "bins")

    def own(self, scores: Array) -> Array:
        return scores[self.first : self.first + self.size]

    def locate(self, values: Array) -> tuple[Array, Array]:
        """For each value, the indexes of two scores, and their weights: 0 where it is NaN."""
        known = np.nan_to_num(values)
        if self.form == "bins":
            position = np.searchsorted(self.at, known, "right").astype(float)
        else:
            position = np.interp(known, self.at, np.arange(self.size))
        low = position.astype(np.int32)
        shares = np.column_stack([low + 1 - position, position - low]) * ~np.isnan(values)[:, None]
        return self.first + np.column_stack([low, np.minimum(low + 1, self.size - 1)]), shares

    def penalty(self, rows: float) -> sparse.csr_array:
        """The matrix of a quadratic form in its scores."""
        scarcity = _FEW_ROWS / rows
        if self.form == "states" or self.size == 1:
            return sparse.eye_array(self.size, format="csr") * (_SIZE_PENALTY + 0.03 / rows)
        identity = np.eye(self.size)
        steps, bends = np.diff(identity, axis=0), np.diff(identity, 2, axis=0)
        sizes = identity.copy()
        if self.form != "bins":  # an outer knot that has no rows follows its neighbour
            sizes[[0, -1]] = 0
        matrix = (1 + scarcity) * (_SIZE_PENALTY * sizes + _STEP_PENALTY * steps.T @ steps)
        matrix += scarcity * _BEND_PENALTY * bends.T @ bends
        if self.form == "gaussian":
            parabolas, _ = np.linalg.qr(np.vander((self.at - self.at[0]) / np.ptp(self.at), 3))
            matrix += identity - parabolas @ parabolas.T
        return sparse.csr_array(matrix * self.penalty_factor)


class Shapes:
    """The knots of all a frame's sources. Fitted scores are an array of (knots, hypotheses)."""

    def __init__(self, rows: TrainingRows, form: Form) -> None:
        self._rows, self._form = rows, form
        self.size = 0
        self.by_source: list[list[Knots]] = []
        for index, source in enumerate(rows.samples.sources):
            own = []
            states = rows.samples.states.get(source)
            for feature, values in enumerate(rows.features[:, index].T):
                is_known = ~np.isnan(values)
                known = values[is_known]
                varies = len(known) > 0 and np.ptp(known) > _LEAST_SPAN
                # A source with only one reading is still evidence if it is sometimes absent.
                if not (varies or (feature == 0 and 0 < len(known) < len(values) * 0.99)):
                    continue
                if states and feature == 0:
                    own.append(Knots(feature, "states", np.arange(len(states)), self.size))
                else:
                    at = _knot_values(known, rows.balanced_weights[is_known], form)
                    factor = _penalty_factor(feature, rows.timings[index])
                    own.append(Knots(feature, form, at, self.size, factor))
                self.size += own[-1].size
            self.by_source.append(own)

    def matrix(self, features: Array) -> sparse.csr_array:
        """What turns the fitted scores into each row's sum, from its (sources, features)."""
        parts = [
            knots.locate(features[:, index, knots.feature])
            for index, own in enumerate(self.by_source)
            for knots in own
        ]
        return self._join(parts, len(features))

    def source_matrix(self, index: int, features: Array) -> sparse.csr_array:
        """The same for one source's share of the sum, from its own features."""
        parts = [knots.locate(features[:, knots.feature]) for knots in self.by_source[index]]
        return self._join(parts, len(features))

    def penalty(self) -> sparse.csr_array:
        counts = np.unique(self._rows.labels, return_counts=True)[1]
        rows = float(len(counts) ** 2 / (1 / counts).sum())  # as many balanced rows tell as much
        blocks = [knots.penalty(rows) for own in self.by_source for knots in own]
        return sparse.csr_array(sparse.block_diag(blocks), dtype=np.float32)

    def _join(self, parts: Sequence[tuple[Array, Array]], count: int) -> sparse.csr_array:
        indexes, shares = (np.hstack(columns) for columns in zip(*parts, strict=True))
        starts = np.arange(count + 1, dtype=np.int32) * indexes.shape[1]
        matrix = sparse.csr_array(
            (shares.ravel().astype(np.float32), indexes.ravel(), starts), (count, self.size)
        )
        matrix.eliminate_zeros()
        return matrix

    def models(self, scores: Array) -> list[Scores | States | Bins]:
        """Each source's part of the fitted scores, as the simplest model that can hold it."""
        return [self._model(index, scores) for index in range(len(self.by_source))]

    def _model(self, index: int, scores: Array) -> Scores | States | Bins:
        samples, timing = self._rows.samples, self._rows.timings[index]
        names, states = samples.hypotheses, samples.states.get(samples.sources[index], ())
        own = {knots.feature: knots for knots in self.by_source[index]}
        tables = {feature: knots.own(scores).astype(float) for feature, knots in own.items()}
        has_window = any(own)
        if states and not has_window:
            masses = as_masses(tables.get(0, np.zeros((len(states), len(names)))), names)
            return States(kind="states", certainty=1, states=dict(zip(states, masses, strict=True)))
        if own and self._form == "bins":
            edges = own[0].at.tolist()
            return Bins(kind="bins", certainty=1, edges=edges, masses=as_masses(tables[0], names))
        model: dict[str, object] = {"kind": "scores"}
        if states:
            model["states"] = list(states)
        if has_window:
            model |= {"window": timing.window} | ({"holds": True} if timing.holds else {})
            if timing.baseline:
                model |= {"baseline": timing.baseline, "usual": list(timing.usual)}
        for feature, table in tables.items():
            centred = np.round(table - table.mean(axis=1, keepdims=True), 3) + 0.0
            by_name = dict(zip(names, centred.T.tolist(), strict=True))
            model[FEATURES[feature]] = Shape(at=own[feature].at.tolist(), scores=by_name)
        return Scores.model_validate(model)


def _penalty_factor(feature: int, timing: Timing) -> float:
    if feature == RISE and timing.baseline:
        return _LONG_RISE_PENALTY_FACTOR
    return _WINDOW_PENALTY_FACTOR if feature else 1


def _knot_values(values: Array, weights: Array, form: Form) -> Array:
    distinct, of_row = np.unique(values, return_inverse=True)
    if len(distinct) == 1:
        return distinct[: form != "bins"]
    span = distinct[-1] - distinct[0]
    count, even_share = (BINS + 1, 0.0) if form == "bins" else (KNOTS, _EVEN_SHARE)
    at = distinct
    if len(distinct) > count:
        # A value that is very common must not draw several knots.
        shares = np.minimum(np.bincount(of_row, weights / weights.sum()), 1 / count)
        ranks = np.cumsum(shares) - shares / 2 - shares[0] / 2
        mixed = (1 - even_share) * ranks / ranks[-1] + even_share * (distinct - distinct[0]) / span
        at = np.interp(np.linspace(0, 1, count), mixed, distinct)
    if form == "bins":
        at = at[1:-1] if len(distinct) > count else at[1:] / 2 + at[:-1] / 2
    reach = _OUTER_KNOT_SPANS * span
    at = np.unique([distinct[0] - reach, *at, distinct[-1] + reach])
    gaps = [math.inf, *np.diff(at).tolist(), math.inf]
    rounded = [
        readable(knot, 10 * min(near)) for knot, near in zip(at, pairwise(gaps), strict=True)
    ]
    return np.unique(rounded[1:-1] if form == "bins" else rounded)

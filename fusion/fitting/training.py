"""Fit all sources' scores together, by log-loss, on healthy rows and on rows that are not.

A source's plausibility for a hypothesis is exp(its score), and Dempster's rule multiplies
plausibilities. So the sum of the scores is the exact combination, and fitting it is logistic
regression (Denoeux 2019). Two more kinds of row keep any one source from being vital:

- *Sparse* rows have only some sources, so that none relies on another to cancel its bias.
- *Broken* rows have one source with a fault. Those that do the most harm get the most rows.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, optimize, sparse

from fusion.fitting.faults import Fault, faults_of
from fusion.fitting.samples import Array
from fusion.fitting.shapes import Shapes
from fusion.fitting.training_rows import RISE, TrainingRows

RARITY_POWER = 0.5
"""A hypothesis's rows are weighted by its rarity, 1 / share, to this power."""
_SPARSE_WEIGHT = 0.3
_FRESH_SHARE = 0.25
"""Of the sparse rows, these also have no history, as an entity's first reports have none."""
_MAX_SOURCES_TO_BREAK = 32
_HARM_ROWS = 1500
_EVEN_SHARE = 0.3
"""Of the broken rows, these are spread evenly over the faults."""
_STEPS = 30
_CURVATURE = 0.05
"""A usual second derivative of the loss by a row's sum of scores."""


class Trainer:
    """Finds scores, as an array of (knots, hypotheses)."""

    def __init__(self, rows: TrainingRows, shapes: Shapes) -> None:
        self.rows, self.shapes = rows, shapes
        self.folds = rows.folds()
        weights = rows.weights * rows.prior[rows.labels] ** -RARITY_POWER
        self.weights = (weights / weights.sum()).astype(np.float32)
        self.bias = ((1 - RARITY_POWER) * np.log(rows.prior)).astype(np.float32)
        self._random = np.random.default_rng(0)
        self.healthy = self.shapes.matrix(self.rows.features)
        self._sparse = self.shapes.matrix(self._sparse_features())
        self._broken = sparse.csr_array(self.healthy.shape, dtype=np.float32)
        """What a fault adds to each row of `healthy`."""
        self._penalty = self.shapes.penalty()
        self._whiteners = self._whiten()

    def solve(
        self,
        broken_share: float,
        start: Array | None = None,
        use: Array | None = None,
        sparse_weight: float = _SPARSE_WEIGHT,
    ) -> Array:
        """The scores with the least loss on the rows to `use`, searched for from `start`."""
        weights = self.weights if use is None else self.weights * use / self.weights[use].sum()
        labels = self.rows.labels
        shape = self.shapes.size, len(self.bias)
        origin = np.zeros(shape, np.float32) if start is None else start

        def scores_at(point: Array) -> Array:
            steps = point.reshape(shape).astype(np.float32)
            return origin + np.vstack([matrix.T @ steps[part] for part, matrix in self._whiteners])

        def loss_and_slope(point: Array) -> tuple[float, Array]:
            scores = scores_at(point)
            sums = self.healthy @ scores + self.bias
            loss, slopes = _log_loss(sums, labels, weights * (1 - broken_share))
            slope = 2 * (self._penalty @ scores)
            loss += float(np.vdot(slope, scores)) / 2
            if broken_share:
                more, own = _log_loss(sums + self._broken @ scores, labels, weights * broken_share)
                loss, slopes = loss + more, slopes + own
                slope += self._broken.T @ own
            more, own = _log_loss(
                self._sparse @ scores + self.bias, labels, weights * sparse_weight
            )
            slope += self._sparse.T @ own + self.healthy.T @ slopes
            whitened = np.vstack([matrix @ slope[part] for part, matrix in self._whiteners])
            return loss + more, whitened.ravel().astype(float)

        options = {"maxiter": _STEPS, "maxfun": 2 * _STEPS, "maxcor": 8, "ftol": 1e-5}
        found = optimize.minimize(
            loss_and_slope, np.zeros(origin.size), jac=True, method="L-BFGS-B", options=options
        )
        return scores_at(found.x)

    def faults(self, scores: Array) -> list[Fault]:
        """Those of the sources whose scores vary most."""
        spreads = {
            index: sum(np.ptp(knots.own(scores), axis=0).max() for knots in own)
            for index, own in enumerate(self.shapes.by_source)
            if own
        }
        strongest = sorted(spreads, key=spreads.__getitem__)[-_MAX_SOURCES_TO_BREAK:]
        return [fault for index in strongest for fault in faults_of(self.rows.samples, index)]

    def harms(self, by_fold: Sequence[Array], faults: Sequence[Fault], weights: Array) -> Array:
        """For each fault, the share of the weight that it turns from right to wrong, net.

        Each row is judged by the scores that are given for its fold.
        """
        steps = (np.arange(_HARM_ROWS) + 0.5) / _HARM_ROWS
        drawn = np.searchsorted(np.cumsum(weights, dtype=float) / weights.sum(dtype=float), steps)
        rows, counts = np.unique(drawn, return_counts=True)
        scores = np.hstack(by_fold)

        def total(matrix: sparse.csr_array) -> Array:
            sums: Array = (matrix @ scores).reshape(len(rows), len(by_fold), -1)
            return sums[np.arange(len(rows)), self.folds[rows]]

        sums = total(self.healthy[rows]) + self.bias

        def accuracy(sums: Array) -> float:
            return float(counts @ (sums.argmax(axis=1) == self.rows.labels[rows])) / _HARM_ROWS

        broken = [accuracy(sums + total(self._difference(fault, rows))) for fault in faults]
        harms: Array = accuracy(sums) - np.array(broken)
        return harms

    def break_rows(self, faults: Sequence[Fault], shares: Array) -> None:
        """Give each row one fault, in about those shares, for later calls of `solve`."""
        chances = (1 - _EVEN_SHARE) * shares / shares.sum() + _EVEN_SHARE / len(faults)
        chosen = self._random.choice(len(faults), len(self.rows), p=chances)
        rows = {index: np.flatnonzero(chosen == index) for index in np.unique(chosen)}
        stacked = sparse.vstack(
            [self._difference(faults[index], own) for index, own in rows.items()]
        )
        self._broken = stacked[np.argsort(np.concatenate(list(rows.values())))]

    def _difference(self, fault: Fault, rows: Array) -> sparse.csr_array:
        index = fault.source_index
        broken = self.shapes.source_matrix(index, self.rows.broken(fault, rows, self._random))
        return broken - self.shapes.source_matrix(index, self.rows.features[rows, index])

    def _sparse_features(self) -> Array:
        features = self.rows.features.copy()
        count, sources, depth = features.shape
        if depth > 1:
            fresh = self._random.random(count) < _FRESH_SHARE
            readings = features[fresh, :, 0]
            features[fresh] = readings[:, :, None] * [1, 1, np.nan, 0]
            least, most = np.transpose([timing.usual for timing in self.rows.timings])
            features[fresh, :, RISE] = readings - readings.clip(least, most)
        kept_share = np.maximum(self._random.beta(0.5, 0.5, (count, 1)), 1 / sources)
        features[self._random.random((count, sources)) >= kept_share] = np.nan
        return features

    def _whiten(self) -> list[tuple[slice, Array]]:
        """A preconditioner: coordinates in which few steps find the least loss.

        Among very many knots, each block of them has its own.
        """
        size = self.shapes.size
        block = size if size <= 1500 else 256
        columns = sparse.csc_array(self.healthy * np.sqrt(self.weights)[:, None])
        whiteners = []
        for start in range(0, size, block):
            part = slice(start, start + block)
            gram = _CURVATURE * (columns[:, part].T @ columns[:, part])
            lower = linalg.cholesky(
                (gram + 2 * self._penalty[part, part]).toarray().astype(float), lower=True
            )
            inverse = linalg.solve_triangular(lower, np.eye(len(lower)), lower=True)
            whiteners.append((part, inverse.astype(np.float32)))
        return whiteners


def _log_loss(sums: Array, labels: Array, weights: Array) -> tuple[float, Array]:
    """The weighted loss of the softmax of (rows, hypotheses), and its derivative by each."""
    sums = sums.T.copy()  # numpy is faster along the long axis
    sums -= sums.max(axis=0)
    odds = np.exp(sums.clip(-30))
    totals = odds.sum(axis=0)
    rows = np.arange(len(labels))
    loss = (weights * (np.log(totals) - sums[labels, rows])).sum(dtype=float)
    odds /= totals
    odds[labels, rows] -= 1
    return float(loss), (odds * weights).T

"""A frame's `joint` model, for sources that say little alone because their readings cancel."""

import numpy as np

from fusion.fitting.samples import Array, centre_and_spread, readable
from fusion.fitting.training_rows import FOLDS, TrainingRows
from fusion.fitting.validation import HeldOut
from fusion.frame import Frame
from fusion.kernels.joint import JointModel
from fusion.kernels.rows import score_rows_jointly
from fusion.limits import MAX_JOINT_SOURCES
from fusion.settings.joint import JointSettings

_ROWS_PER_SOURCE = 10
_RIDGE = 1e-6
"""It keeps the correlations invertible once they are rounded."""
_OUTLIER_SHARE = 0.01
"""Of the fitted rows. The limit is never under `_LEAST_OUTLIER` deviations."""
_LEAST_OUTLIER = 4.0


def fit_joint(
    rows: TrainingRows, folds: Array, least_recall: float
) -> tuple[HeldOut, JointSettings] | None:
    """The model of all numeric sources, if its mean recall on held-out rows is at least that."""
    samples = rows.samples
    readings = rows.features[:, :, 0]
    varies = np.fmin.reduce(readings) < np.fmax.reduce(readings)
    members = [
        i for i, name in enumerate(samples.sources) if varies[i] and name not in samples.states
    ]
    if least_recall > 1 or not 2 <= len(members) <= MAX_JOINT_SOURCES:
        return None
    names = [samples.sources[index] for index in members]
    readings = np.ascontiguousarray(readings[:, members])
    is_complete = ~np.isnan(readings).any(axis=1)
    counts = np.zeros((len(rows.prior), FOLDS), np.intp)
    np.add.at(counts, (rows.labels[is_complete], folds[is_complete]), 1)
    if np.count_nonzero(counts, axis=1).min() < 2 or counts.sum() < _ROWS_PER_SOURCE * len(members):
        return None

    def estimate(use: Array) -> JointSettings:
        return _estimate(names, list(samples.hypotheses), readings[use], rows.labels[use])

    sums = np.empty((len(rows), len(rows.prior)))
    for fold in range(FOLDS):
        sums[folds == fold], _ = _score(
            estimate(is_complete & (folds != fold)), readings[folds == fold]
        )
    held_out = HeldOut(rows, np.nan_to_num(sums))
    if held_out.recalls.mean() < least_recall:
        return None
    return held_out, estimate(is_complete).model_copy(update={"sharpness": held_out.sharpness})


def _estimate(
    sources: list[str], hypotheses: list[str], readings: Array, labels: Array
) -> JointSettings:
    centres, spreads = np.transpose([centre_and_spread(column) for column in readings.T])
    scaled = (readings - centres) / spreads
    means = np.array([scaled[labels == label].mean(axis=0) for label in range(len(hypotheses))])
    residuals = scaled - means[labels]
    covariance = residuals.T @ residuals / len(residuals) + _RIDGE * np.eye(len(sources))
    within = np.sqrt(covariance.diagonal())
    correlation = np.round(covariance / np.outer(within, within), 9).clip(-1, 1)
    deviations = [readable(deviation, deviation / 1e4) for deviation in within * spreads]
    joint = JointSettings(
        sources=sources,
        mean={
            name: [readable(mean, grain / 1e3) for mean, grain in zip(row, deviations, strict=True)]
            for name, row in zip(hypotheses, centres + means * spreads, strict=True)
        },
        deviation=deviations,
        correlation=np.minimum(correlation, correlation.T).tolist(),
        outlier=1e6,
    )
    _, surprises = _score(joint, readings[:: len(readings) // 5000 + 1].copy())
    outlier = max(float(np.quantile(surprises, 1 - _OUTLIER_SHARE)), _LEAST_OUTLIER)
    return joint.model_copy(update={"outlier": round(outlier, 1)})


def _score(joint: JointSettings, readings: Array) -> tuple[Array, Array]:
    """Each row's sum of scores and its surprise; NaN where the model does not apply."""
    model = JointModel()
    model.size = len(joint.mean)
    model.parameters.fill(joint.parameters(Frame(list(joint.mean))))
    sums, surprises = np.empty((len(readings), model.size)), np.empty(len(readings))
    score_rows_jointly(model.box, readings, sums, surprises)
    return sums, surprises

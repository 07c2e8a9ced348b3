"""The default method: scores that add up, as robust as they can be made at little cost."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fusion.fitting.faults import Fault
from fusion.fitting.joint import fit_joint
from fusion.fitting.samples import Array
from fusion.fitting.shapes import Form, Shapes
from fusion.fitting.training import Trainer
from fusion.fitting.training_rows import FOLDS, TrainingRows
from fusion.fitting.validation import HeldOut, keeps_every_class
from fusion.settings.joint import JointSettings
from fusion.settings.sensor_model import SensorModel

BROKEN_SHARES = (0.5, 0.25, 0.1, 0.03)
"""The weights of broken rows that are tried, in this order."""
_MOST_COST = 0.03
"""Of balanced accuracy while all sources are healthy..."""
_GAIN_PER_COST = 7
"""...where each point of it must buy this many under the worst fault."""
_LEAST_GAIN = 0.03
_ALONE_WEIGHT = 10.0
"""Of the sparse rows, in a frame with a joint model."""
_JOINT_GAIN = 0.05
_ACCURATE_JOINT_GAIN = 0.005
"""What a joint model must add to the balanced accuracy. It suffers more from a broken source."""


class Weakness(NamedTuple):
    """The fault that costs the most balanced accuracy on held-out rows."""

    fault: Fault
    harm: float
    harm_if_missing: float


class Additive(NamedTuple):
    """A fitted model for each source, and what validation found."""

    models: Sequence[SensorModel]
    held_out: HeldOut
    joint: JointSettings | None = None
    weakness: Weakness | None = None


def fit_additive(rows: TrainingRows, form: Form, accurate: bool) -> Additive:
    """Unless `accurate`, it is also fitted on rows in which a source is broken."""
    shapes = Shapes(rows, form)
    if not shapes.size:  # no source ever varies
        nothing = np.zeros((len(rows), len(rows.prior)))
        return Additive(shapes.models(nothing[:0]), HeldOut(rows, nothing))
    trainer = Trainer(rows, shapes)
    scores = trainer.solve(0)
    healthy = chosen = _validate(trainer, 0, [np.zeros_like(scores)] * FOLDS)
    enough = healthy.held_out.recalls.mean() + (_ACCURATE_JOINT_GAIN if accurate else _JOINT_GAIN)
    if form == "scores" and (found := fit_joint(rows, trainer.folds, enough)):
        # The sources' own models are then for few readings, so they must not rely on each other.
        scores = trainer.solve(0, sparse_weight=_ALONE_WEIGHT)
        return Additive(shapes.models(scores), *found)
    faults = trainer.faults(scores)
    if not accurate:
        start = _break_rows(trainer, faults, scores)
        if found_robust := _most_robust(trainer, faults, healthy):
            share, chosen = found_robust
            scores = trainer.solve(share, start)
    models = shapes.models(scores * chosen.held_out.sharpness)
    return Additive(models, chosen.held_out, None, _weakness(trainer, faults, chosen))


def held_out_loss(rows: TrainingRows) -> float:
    """Of plain scores on these features, with no broken source."""
    shapes = Shapes(rows, "scores")
    if not shapes.size:
        return 0.0
    nothing = np.zeros((shapes.size, len(rows.prior)), np.float32)
    return _validate(Trainer(rows, shapes), 0, [nothing] * FOLDS).held_out.loss


class _Validation(NamedTuple):
    """The scores that are fitted without each fold, and what they make of it."""

    by_fold: list[Array]
    held_out: HeldOut

    def harms(self, trainer: Trainer, faults: Sequence[Fault], weights: Array) -> Array:
        by_fold = [scores * self.held_out.sharpness for scores in self.by_fold]
        return trainer.harms(by_fold, faults, weights)


def _most_robust(
    trainer: Trainer, faults: Sequence[Fault], healthy: _Validation
) -> tuple[float, _Validation] | None:
    """The highest share of broken rows that gives up no class, and is worth what it costs.

    One that lowers neither the worst harm nor the loss would only distort the probabilities.
    """
    before = healthy.held_out
    worst_harm = healthy.harms(trainer, faults, trainer.weights).max()
    for share in BROKEN_SHARES:
        tried = _validate(trainer, share, healthy.by_fold)
        after = tried.held_out
        cost = before.recalls.mean() - after.recalls.mean()
        keeps_classes = keeps_every_class(after.recalls, before.recalls)
        if cost > _MOST_COST or not (keeps_classes and after.keeps_clear_cases(before)):
            continue
        gain = worst_harm - tried.harms(trainer, faults, trainer.weights).max()
        if after.loss <= before.loss or gain > max(_GAIN_PER_COST * cost, _LEAST_GAIN):
            return share, tried
    return None


def _validate(trainer: Trainer, broken_share: float, starts: Sequence[Array]) -> _Validation:
    sums = np.zeros((len(trainer.rows), len(trainer.bias)))
    by_fold = list(starts)
    for fold in range(FOLDS):
        is_held_out = trainer.folds == fold
        if is_held_out.any() and not is_held_out.all():
            by_fold[fold] = trainer.solve(broken_share, starts[fold], ~is_held_out)
            sums[is_held_out] = trainer.healthy[is_held_out] @ by_fold[fold]
    return _Validation(by_fold, HeldOut(trainer.rows, sums))


def _break_rows(trainer: Trainer, faults: Sequence[Fault], scores: Array) -> Array:
    """Break rows by the faults that harm these scores, and then also the refitted ones."""

    def shares(scores: Array) -> Array:
        squares: Array = trainer.harms([scores] * FOLDS, faults, trainer.weights).clip(1e-4) ** 2
        return squares / float(squares.sum())

    first = shares(scores)
    trainer.break_rows(faults, first)
    scores = trainer.solve(BROKEN_SHARES[1], scores)
    trainer.break_rows(faults, first + shares(scores))
    return scores


def _weakness(trainer: Trainer, faults: Sequence[Fault], validation: _Validation) -> Weakness:
    harms = validation.harms(trainer, faults, trainer.rows.balanced_weights).tolist()
    harm_of = {(f.source_index, f.kind): harm for f, harm in zip(faults, harms, strict=True)}
    worst = faults[harms.index(max(harms))]
    return Weakness(worst, max(harms), harm_of[worst.source_index, "missing"])

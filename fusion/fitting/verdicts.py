"""Unrelated rows of readings through fitted settings, by the kernels that the service runs."""

from typing import NamedTuple

import numpy as np

from fusion.belief.judging import configure_judge
from fusion.engine.configuration import CompiledModels, configure_joint
from fusion.fitting.samples import Array
from fusion.kernels.rows import RowContext, SourceColumn, judge_rows
from fusion.limits import NONE
from fusion.settings import FrameSettings


class Verdicts(NamedTuple):
    """The findings for each row. The first three have a column for each hypothesis."""

    belief: Array
    plausibility: Array
    probability: Array
    disagreement: Array


def judge(settings: FrameSettings, readings: Array) -> Verdicts:
    """`readings` has a column for each of the settings' sources: numbers, or states' indexes.

    With a third axis, it has each source's FEATURES.
    """
    frame = settings.frame
    context = RowContext()
    context.judge_inputs = configure_judge(context.judge, settings)
    context.evidence.size, context.evidence.whole = len(frame), frame.whole
    joint = configure_joint(context.joint, settings)
    models = CompiledModels(frame)
    columns = np.zeros(len(settings.sources), SourceColumn.dtype)
    for index, (name, source) in enumerate(settings.sources.items()):
        if source.model:
            SourceColumn(columns[index : index + 1]).fill(
                {
                    "model": models.add(source.model),
                    "reliability": source.reliability,
                    "range": settings.range_of(source),
                    "joint": joint.get(name, NONE),
                }
            )
    bounds = np.empty((3, len(readings), len(frame)))
    disagreement = np.empty(len(readings))
    features = np.require(np.atleast_3d(readings), np.float64, ["C", "W", "A"])
    judge_rows(context.box, columns, features, bounds, disagreement)
    return Verdicts(bounds[0], bounds[1], bounds[2], disagreement)

"""An evaluation as a picture."""

from typing import Any

import numpy as np

from fusion.errors import FusionError
from fusion.fitting.evaluation import Evaluation

try:
    import matplotlib
    from matplotlib.figure import Figure
except ImportError:
    raise FusionError("a plot needs matplotlib: install dsfusion[plot]") from None

_WORST_SHOWN = 15
_MAX_HYPOTHESES_WITH_COUNTS = 12
"""With more, the cells of the confusion matrix are too small for text."""
_BLUE, _GREY, _RED = "#2a6fb0", "#777777", "#c4432b"


def plot(evaluation: Evaluation) -> Figure:
    """The confusion matrix, the calibration, and the balanced accuracy under the worst faults."""
    with matplotlib.rc_context({"text.parse_math": False}):  # names are the user's own text
        panels = [_confusion, _calibration]
        if evaluation.faults:
            panels.append(_faults)
        figure = Figure(figsize=(5 * len(panels), 4.8), layout="constrained")
        for draw, axes in zip(panels, figure.subplots(1, len(panels)), strict=True):
            draw(axes, evaluation)
        figure.suptitle(
            f"Balanced accuracy {evaluation.balanced_accuracy:.1%}; "
            f"{evaluation.accuracy:.1%} right and {evaluation.abstentions:.1%} undecided, "
            f"of {evaluation.rows:,} rows"
        )
    return figure


def _confusion(axes: Any, evaluation: Evaluation) -> None:
    counts = np.array(evaluation.confusion)
    names = [name[:20] for name in evaluation.hypotheses]
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    if len(names) <= _MAX_HYPOTHESES_WITH_COUNTS:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    rotation = {"rotation": 45, "ha": "right"} if sum(map(len, names)) > 24 else {}
    axes.set_xticks(range(len(names) + 1), [*names, "(none)"], **rotation)
    axes.set_yticks(range(len(names)), names)
    axes.set(title=f"Confusion, in {evaluation.unit}", xlabel="decision", ylabel="truth")


def _calibration(axes: Any, evaluation: Evaluation) -> None:
    bins = evaluation.calibration
    points = [b.probability for b in bins], [b.accuracy for b in bins]
    axes.plot([0, 1], [0, 1], color=_GREY, linestyle=":", label="calibrated")
    axes.plot(*points, color=_BLUE, linewidth=1, label="measured; area shows rows")
    axes.scatter(*points, [12 + 400 * b.rows / evaluation.rows for b in bins], _BLUE, clip_on=False)
    axes.set(xlabel="highest probability", ylabel="share that was right", xlim=(0, 1), ylim=(0, 1))
    axes.set_title(f"Calibration (error {evaluation.calibration_error:.3f})")
    axes.legend(loc="upper left", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)


def _faults(axes: Any, evaluation: Evaluation) -> None:
    worst = evaluation.least_balanced(_WORST_SHOWN)[::-1]
    chance = evaluation.chance
    bars = axes.barh(
        range(len(worst)),
        [100 * score.balanced_accuracy for score in worst],
        tick_label=[f"{score.source[-24:]} {score.fault[:24]}" for score in worst],
        color=[_RED if score.balanced_accuracy <= chance else _BLUE for score in worst],
    )
    axes.bar_label(bars, fmt="%.1f", label_type="center", color="white", fontsize="small")
    axes.axvline(100 * evaluation.balanced_accuracy, color="black", linewidth=1, label="no fault")
    axes.axvline(100 * chance, color="black", linestyle=":", label="commonest class")
    axes.set(title="With one source broken", xlabel="balanced accuracy, %", xlim=(0, 100))
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2, frameon=False)
    axes.spines[["top", "right"]].set_visible(False)

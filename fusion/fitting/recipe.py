"""What `dsfusion fit` does with a table."""

from typing import Literal

from fusion.fitting.chen import fit_chen
from fusion.fitting.draft import with_thresholds, with_timing
from fusion.fitting.evidential import fit_accurate, fit_robust
from fusion.fitting.samples import Samples
from fusion.settings import FrameSettings

Method = Literal["gaussian", "bins", "chen"]


def fit(samples: Samples, method: Method = "gaussian", accurate: bool = False) -> FrameSettings:
    """A frame with a model for each source. Unless `accurate`, it survives one broken source."""
    if method == "chen":
        settings = fit_chen(samples)
    else:
        settings = (fit_accurate if accurate else fit_robust)(samples, method == "bins")
    return with_timing(with_thresholds(settings, samples), samples)

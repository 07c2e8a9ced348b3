"""Dempster-Shafer belief functions, and the engine that fuses a stream of them.

Names are imported on first use, so that a producer that needs only `Frame` loads no compiler.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fusion.belief.batch import Batch as Batch
    from fusion.belief.batch import combine_batch as combine_batch
    from fusion.belief.combination import RULES as RULES
    from fusion.belief.combination import combine as combine
    from fusion.belief.decision import Verdict as Verdict
    from fusion.belief.decision import candidates as candidates
    from fusion.belief.decision import decide as decide
    from fusion.belief.decision import judge as judge
    from fusion.belief.mass import Mass as Mass
    from fusion.belief.measures import conflict as conflict
    from fusion.belief.measures import conflict_matrix as conflict_matrix
    from fusion.belief.measures import conflict_weight as conflict_weight
    from fusion.belief.measures import deng_entropy as deng_entropy
    from fusion.belief.measures import jousselme as jousselme
    from fusion.belief.measures import nonspecificity as nonspecificity
    from fusion.belief.measures import pignistic_distance as pignistic_distance
    from fusion.errors import FusionError as FusionError
    from fusion.errors import InputError as InputError
    from fusion.errors import ReadingError as ReadingError
    from fusion.errors import TooComplexError as TooComplexError
    from fusion.errors import TotalConflictError as TotalConflictError
    from fusion.frame import Frame as Frame
    from fusion.report import Report as Report
    from fusion.result import HealthEvent as HealthEvent
    from fusion.result import Result as Result
    from fusion.settings import FrameSettings as FrameSettings
    from fusion.tracker import Tracker as Tracker

_EXPORTS = {
    "belief.batch": "Batch combine_batch",
    "belief.decision": "Verdict candidates decide judge",
    "errors": "FusionError InputError ReadingError TooComplexError TotalConflictError",
    "frame": "Frame",
    "belief.mass": "Mass",
    "belief.measures": "conflict conflict_matrix conflict_weight deng_entropy jousselme "
    "nonspecificity pignistic_distance",
    "report": "Report",
    "result": "HealthEvent Result",
    "belief.combination": "RULES combine",
    "settings": "FrameSettings",
    "tracker": "Tracker",
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'fusion' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"fusion.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

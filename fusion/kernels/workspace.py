"""The record in which one combination happens: its inputs, its settings and its answer."""

import numpy as np

from fusion.frame import MAX_HYPOTHESES

MAX_INPUTS = 1 << 16
MAX_INPUT_SETS = 1 << 21
"""Focal sets of all inputs together."""
MAX_FUSED_SETS = 1 << 14

UNKNOWN, OK, CONTESTED, CONFLICT = range(4)
"""Statuses, in the order of `fusion.settings.STATUSES`."""
NOBODY = -1

WORKSPACE = np.dtype(
    [
        ("size", "i8"),  # hypotheses in the frame
        ("whole", "u8"),
        # Input i has the focal sets starts[i] to starts[i + 1]: distinct, with masses above 0 that
        # sum to 1. A mass is masses[j] * 2 ** exponents[j]; the exponent is 0 unless it is tiny.
        ("count", "i8"),
        ("starts", "i8", MAX_INPUTS + 1),
        ("sets", "u8", MAX_INPUT_SETS),
        ("masses", "f8", MAX_INPUT_SETS),
        ("exponents", "i8", MAX_INPUT_SETS),
        ("owners", "i8", MAX_INPUTS),  # the source of each input; a source's inputs are adjacent
        ("groups", "i8", MAX_INPUTS),  # 0, or the number of a group that counts as one input
        ("previous", "i8"),  # the decision in force, for hysteresis, or NOBODY
        # The fused mass function, in the form of an input.
        ("fused_count", "i8"),
        ("fused_sets", "u8", MAX_FUSED_SETS),
        ("fused_masses", "f8", MAX_FUSED_SETS),
        ("fused_exponents", "i8", MAX_FUSED_SETS),
        # The verdict.
        ("belief", "f8", MAX_HYPOTHESES),
        ("plausibility", "f8", MAX_HYPOTHESES),
        ("probability", "f8", MAX_HYPOTHESES),
        ("conflict", "f8"),
        ("disagreement", "f8"),
        ("status", "i8"),
        ("decision", "i8"),  # a hypothesis, or NOBODY
        ("candidates", "u8"),  # the hypotheses that interval dominance does not rule out
        ("suspect", "i8"),  # an owner, or NOBODY
        ("rule_used", "i8"),  # an index of `fusion.settings.RULES_USED`
        ("approximate", "i8"),  # 1 when exact work would have passed its bound
    ],
    align=True,
)

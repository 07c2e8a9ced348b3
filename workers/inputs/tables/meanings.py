"""What a whole column of codes means: numbers, states, or the hypotheses that were true."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fusion.errors import InputError, show
from fusion.fitting.samples import UNLABELLED, Array
from fusion.frame import Frame
from fusion.limits import MAX_HYPOTHESES
from fusion.settings import FrameSettings
from fusion.settings.readings import ABSENT, spell
from workers.inputs.tables.cells import is_missing, plain_number
from workers.inputs.tables.matrix import WORD_UNIT, Vocabulary
from workers.inputs.tables.reports import is_model_state

_FEW_STATES = 12
_WITH_UNIT = re.compile(r"[+-]?\d+([.,]\d+\s*[^\d\s]{1,8}|\s+[^\d\s]{1,8}|%)")


class DecodedSource(NamedTuple):
    """One source's cells."""

    readings: Array
    """Numbers or indexes into `states`, and NaN where there is none."""
    states: list[str]
    withdrawals: Array
    """The rows in which it says that it has no reading, as by "unavailable"."""


def read_source(
    source: str,
    codes: Array,
    vocabulary: Vocabulary,
    settings: FrameSettings | None,
    origin: Callable[[int], str],
) -> DecodedSource:
    """`origin` names a row's file and line, for the error that a word among numbers is."""
    word_rows = np.flatnonzero(codes >= WORD_UNIT)
    needs_states = bool(settings and not settings.takes_numbers(source))
    if not len(word_rows) and not needs_states:
        return DecodedSource(codes, [], word_rows)
    distinct, word_of_row = np.unique(codes[word_rows], return_inverse=True)
    words = list(map(vocabulary.word_of, distinct.tolist()))
    gaps = {word for word in words if is_missing(word) or spell(word) in ABSENT}
    if settings:
        gaps = {word for word in gaps if not is_model_state(settings, source, word)}
    elif "+" in words:
        gaps.discard("-")
    withdraws = np.array([word in gaps and not is_missing(word) for word in words], bool)
    withdrawals = word_rows[withdraws[word_of_row]]

    readings = codes.copy()
    readings[word_rows] = np.array([_number(word) for word in words])[word_of_row]
    is_stray = np.array([word not in gaps and math.isnan(_number(word)) for word in words], bool)
    strays = word_rows[is_stray[word_of_row]]
    if not needs_states and not len(strays):
        return DecodedSource(readings, [], withdrawals)
    first_stray = vocabulary.word_of(codes[strays[0]]) if len(strays) else ""
    if needs_states or _are_states(readings, codes[strays], first_stray):
        return DecodedSource(*_states(codes, vocabulary, gaps.__contains__), withdrawals)
    raise InputError(
        f"{origin(strays[0])}: {show(source)} is {show(first_stray)}; "
        "give a finite number with no unit, or nothing"
    )


def _number(word: str) -> float:
    number = float(plain_number(word, ".") or math.nan)
    return number if abs(number) < WORD_UNIT else math.nan


def _are_states(readings: Array, stray_codes: Array, first_stray: str) -> bool:
    """Whether a column with both numbers and words holds states, or else numbers and mistakes."""
    numbers = readings[~np.isnan(readings)]
    count = len(numbers) + len(stray_codes)
    kinds = len(np.unique(numbers)) + len(np.unique(stray_codes))
    if kinds <= _FEW_STATES and 10 * len(stray_codes) > count:
        return True
    return 2 * len(stray_codes) > count and not _WITH_UNIT.fullmatch(first_stray)


def _states(
    codes: Array, vocabulary: Vocabulary, is_gap: Callable[[str], bool]
) -> tuple[Array, list[str]]:
    """Each cell's index among the states, which are in order of first use and as first spelled."""
    distinct, first_rows, code_of_row = np.unique(codes, return_index=True, return_inverse=True)
    names: list[str] = []
    by_spelling: dict[str, int] = {}
    indexes = np.full(len(distinct), np.nan)
    for position in np.argsort(first_rows).tolist():
        code = float(distinct[position])
        word = vocabulary.word_of(code) if code >= WORD_UNIT else repr(code)
        if math.isnan(code) or is_gap(word):
            continue
        spelling = spell(word)
        if spelling not in by_spelling:
            by_spelling[spelling] = len(names)
            names.append(spelling if plain_number(word, ".") else word)
        indexes[position] = by_spelling[spelling]
    return indexes[code_of_row], names


def read_truths(
    target: str, codes: Array, vocabulary: Vocabulary, settings: FrameSettings | None, is_log: bool
) -> tuple[list[str], Array]:
    """The hypotheses, and each cell's index among them, or UNLABELLED."""
    known = set(map(spell, settings.frame if settings else ()))
    if "+" in vocabulary and vocabulary["+"] in codes:
        known.add("-")
    # A device says "unknown" when it has no state, but a person may name a class so.
    absent = ABSENT if is_log or settings else ABSENT - {"unknown"}

    def is_gap(word: str) -> bool:
        return (is_missing(word) or spell(word) in absent) and spell(word) not in known

    indexes, names = _states(codes, vocabulary, is_gap)
    if not names:
        raise InputError(f"--target: every row lacks {show(target)}; name what says the truth")
    frame = settings.frame if settings else _frame_of(target, names)
    label_of = {spell(name): label for label, name in enumerate(frame)}
    for name in names:
        if spell(name) not in label_of:
            raise InputError(
                f"--target: {show(target)} has the value {show(name)}, which is not among the "
                f"config's hypotheses {show(frame.hypotheses, 200)}; add it, or fit again"
            )
    labels = np.array([*(label_of[spell(name)] for name in names), UNLABELLED])
    return list(frame), labels[np.nan_to_num(indexes, nan=-1).astype(np.intp)]


def _frame_of(target: str, names: Sequence[str]) -> Frame:
    if not 2 <= len(names) <= MAX_HYPOTHESES:
        raise InputError(
            f"--target: {show(target)} has the values {show(names[:50], 100)}, {len(names):,} in "
            f"all; name a column with 2 to {MAX_HYPOTHESES}"
        )
    return Frame(sorted(names, key=_natural_order))


def _natural_order(name: str) -> tuple[float, str]:
    return float(plain_number(name, ".") or math.inf), name.casefold()

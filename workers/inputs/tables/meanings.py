"""What a whole column of codes means: numbers, states, or the hypotheses that were true."""

import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from fusion.errors import InputError, show
from fusion.fitting.samples import UNLABELLED, Array
from fusion.frame import Frame
from fusion.limits import MAX_HYPOTHESES
from fusion.settings import FrameSettings
from fusion.settings.readings import ABSENT, spell
from workers.inputs.tables.cells import is_missing, plain_number, split_unit, unit_problem
from workers.inputs.tables.layout import mostly
from workers.inputs.tables.matrix import WORD_UNIT, Vocabulary
from workers.inputs.tables.sources import is_model_state

_FEW_STATES = 12
_NOT_A_NUMBER = "give a finite number, or nothing"


class DecodedSource(NamedTuple):
    """One source's cells."""

    readings: Array
    """Numbers or indexes into `states`, and NaN where there is none."""
    states: list[str]
    withdrawals: Array
    """The rows in which it says that it has no reading, as by "unavailable"."""
    unit: str = ""


def read_source(
    source: str,
    codes: Array,
    vocabulary: Vocabulary,
    settings: FrameSettings | None,
    origin: Callable[[int], str],
) -> DecodedSource:
    """`origin` names a row's file and line, for the error about a word among numbers."""
    word_rows = np.flatnonzero(codes >= WORD_UNIT)
    needs_states = bool(settings and not settings.reads_numbers(source))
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

    if needs_states:
        return DecodedSource(*_states(codes, vocabulary, gaps.__contains__), withdrawals)

    # The other words must all be numbers with one unit, unless the column holds states.
    numbers = np.array(list(map(_number, words)))
    is_text = np.array([word not in gaps for word in words]) & np.isnan(numbers)
    texts = list(compress(words, is_text))
    quantities = [split_unit(text, vocabulary.decimal) for text in texts]
    unit = next((parts[1] for parts in quantities if parts), "")
    problems = [unit_problem(parts[1], unit) if parts else _NOT_A_NUMBER for parts in quantities]
    if not any(problems):
        numbers[is_text] = [float(parts[0]) for parts in quantities if parts]
    readings = codes.copy()
    readings[word_rows] = numbers[word_of_row]
    if not any(problems):
        return DecodedSource(readings, [], withdrawals, unit)
    text_codes = codes[word_rows[is_text[word_of_row]]]
    if not mostly(map(_is_quantity, texts)) and _are_states(readings, text_codes):
        return DecodedSource(*_states(codes, vocabulary, gaps.__contains__), withdrawals)
    text, problem = next(pair for pair in zip(texts, problems, strict=True) if pair[1])
    row = int(np.argmax(codes == vocabulary[text]))
    cause = problem if problem == _NOT_A_NUMBER else f"that is ambiguous: {problem}"
    raise InputError(f"{origin(row)}: {show(source)} is {show(text)}; {cause}")


def _is_quantity(word: str) -> bool:
    """Unlike a state such as "2nd" or "4G"."""
    return split_unit(word, ".") is not None and any(mark in word for mark in " .,%")


def _number(word: str) -> float:
    number = float(plain_number(word, ".") or math.nan)
    return number if abs(number) < WORD_UNIT else math.nan


def _are_states(readings: Array, text_codes: Array) -> bool:
    """Whether a column with both numbers and words holds states, or else numbers and mistakes."""
    numbers = readings[~np.isnan(readings)]
    count = len(numbers) + len(text_codes)
    kinds = len(np.unique(numbers)) + len(np.unique(text_codes))
    are_few_codes = kinds <= _FEW_STATES and not (numbers % 1).any()
    return len(text_codes) > (0.1 if are_few_codes else 0.5) * count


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
    absent = ABSENT.keys() - (() if is_log or settings else ["unknown"])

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

"""Every error the library raises, and the wording they share."""

import difflib
import json
from collections.abc import Iterable
from json.encoder import encode_basestring
from typing import Self

_as_json = json.JSONEncoder(ensure_ascii=False, default=repr).encode
_MAX_SEPARATE_ERRORS = 16
_OF_THE_REPORT = ("future", "expired", "entity_full", "damaged_state", "poison")


class FusionError(Exception):
    """The root of all dsfusion errors. The message is written for the user."""


class InputError(FusionError, ValueError):
    """A value that cannot be used. `reason` is the fixed code that the rejected stream shows."""

    def __init__(self, detail: str, reason: str = "invalid") -> None:
        self.args = (detail,)
        self.reason = reason

    def bare(self) -> Self:
        """Itself without its traceback, which would keep a whole batch alive if it were stored."""
        self.__context__ = self.__traceback__ = None
        return self


class NoInformation(InputError):
    """No source tells the hypotheses apart, so there is nothing to fit."""


class ReadingError(InputError):
    """Readings of a report's `values` that cannot be used. Its other readings count."""

    sources: list[str]
    """Whose readings they are. There are several only if they share one reason."""

    def __str__(self) -> str:
        first, *others = self.sources
        text = f"values[{show(first, 256)}]: {self.args[0].removeprefix('value: ')}"
        return f"{text} (likewise {len(others):,} more: {show(others, 200)})" if others else text


class TotalConflictError(FusionError, ArithmeticError):
    """The inputs leave no hypothesis possible, so the rule is undefined."""


class TooComplexError(FusionError):
    """An exact answer needs more work or memory than the stated bounds allow."""


def add_reading_error(errors: list[ReadingError], source: str, error: InputError) -> None:
    """Add to a report's errors. Each bad value gets its own, until there are very many.

    The readings that fail for their report's time or entity share one.
    """
    if len(errors) >= _MAX_SEPARATE_ERRORS or error.reason in _OF_THE_REPORT:
        for earlier in reversed(errors):
            if earlier.reason == error.reason:
                earlier.sources.append(source)
                return
    errors.append(ReadingError(error.args[0], error.reason))
    errors[-1].sources = [source]


def total_conflict(where: str = "") -> TotalConflictError:
    return TotalConflictError(
        f"{where}the inputs are in total conflict: together they rule out every hypothesis; "
        'discount them, or use a rule such as "discounted", "yager" or "pcr6"'
    )


def show(value: object, width: int = 60) -> str:
    """Quote a user's value for a message: short, on one line, with no control characters."""
    text = encode_basestring(value[:width]) if isinstance(value, str) else _as_json(value)
    if len(text) > width:
        text = text[:width] + "..."
    return printable(text)


def printable(text: str) -> str:
    """The text with its control characters spelled out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that is spelled most like the word, if any is near."""
    known = {choice.casefold(): choice for choice in choices}
    near = difflib.get_close_matches(word[:256].casefold(), known, n=1)
    return known[near[0]] if near else None


def suggest(word: str, choices: Iterable[str], otherwise: str = "use one of those") -> str:
    """The remedy for an unknown name: the nearest known one, if any is near."""
    near = nearest(word, choices)
    return f"did you mean {show(near)}?" if near else otherwise

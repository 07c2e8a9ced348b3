"""Every error the library raises, and the wording they share."""

import difflib
import json
from collections.abc import Iterable
from json.encoder import encode_basestring
from typing import Self

_as_json = json.JSONEncoder(ensure_ascii=False, default=repr).encode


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


class TotalConflictError(FusionError, ArithmeticError):
    """The inputs leave no hypothesis possible, so the rule is undefined."""


class TooComplexError(FusionError):
    """An exact answer needs more work or memory than the stated bounds allow."""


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


def suggest(word: str, choices: Iterable[str], otherwise: str = "use one of those") -> str:
    """The remedy for an unknown name: the nearest known one, if any is near."""
    known = {choice.casefold(): choice for choice in choices}
    near = difflib.get_close_matches(word[:256].casefold(), known, n=1)
    return f"did you mean {show(known[near[0]])}?" if near else otherwise

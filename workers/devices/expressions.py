"""JMESPath over a payload, in which a missing field is told from one that is null."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jmespath
from jmespath import exceptions, functions, visitor
from msgspec import UNSET

from fusion.errors import InputError, show, suggest

_PROJECTIONS = {"projection", "filter_projection", "value_projection"}
_CHAINS = {"subexpression", "index_expression", "pipe", "flatten", *_PROJECTIONS}
"""The nodes of which only the first child reads the payload. The others read its result."""


class _Functions(functions.Functions):
    """JMESPath's own functions, and one more because it has no arithmetic."""

    @functions.signature({"types": ["number", "string"]})
    def _func_percent(self, value: float | str) -> float:
        return float(str(value).removesuffix("%")) / 100


_OPTIONS = jmespath.Options(custom_functions=_Functions())
_PLAIN = visitor.TreeInterpreter(_OPTIONS)


class _NullError(Exception):
    """An expression needs a field that is null."""


class _NullCheck(visitor.TreeInterpreter):
    """Stops at a null field, unless the expression provides for one or it is one of many."""

    def visit(self, node: Any, *args: Any, **_: Any) -> Any:
        (value,) = args
        kind = node["type"]
        if kind in _PROJECTIONS:
            self.visit(node["children"][0], value)
            return _PLAIN.visit(node, value)
        if _provides_for_null(node):
            return _PLAIN.visit(node, value)
        if kind == "or_expression":
            with suppress(_NullError):
                first = self.visit(node["children"][0], value)
                if _is_true(first):
                    return first
            return self.visit(node["children"][1], value)
        result = super().visit(node, value)
        if result is None and _is_present(node, value):
            raise _NullError
        return result


_CHECKED = _NullCheck(_OPTIONS)


def _is_true(value: Any) -> bool:
    return value is not False and value not in (UNSET, None, "", [], {})


def _provides_for_null(node: Any) -> bool:
    if node["type"] == "comparator":
        return any(one["type"] == "literal" and one["value"] is None for one in node["children"])
    return bool(node["type"] == "function_expression" and node["value"] == "not_null")


def _is_present(node: Any, value: Any) -> bool:
    """Whether the node selects a field or an item that the value has."""
    if node["type"] == "index" and type(value) is list:
        return bool(-len(value) <= node["value"] < len(value))
    return node["type"] == "field" and type(value) is dict and node["value"] in value


class Expression:
    """A compiled expression."""

    def __init__(self, text: str) -> None:
        self.text = text
        try:
            self._compiled = jmespath.compile(text)
        except (exceptions.JMESPathError, RecursionError) as error:
            cause = str(error).partition("\n")[0].removesuffix(", for expression:").rstrip(":")
            raise InputError(
                f"{show(text, 200)} is not JMESPath ({cause}); put a field with other characters "
                "than letters, digits and _ in double quotes, text in single quotes, "
                "and a number in backticks"
            ) from None
        _check_functions(self._compiled.parsed)
        self._path = _path_of(self._compiled.parsed)
        self._fields = list(_fields_read(self._compiled.parsed))

    def search(self, content: Any) -> Any:
        """The value: UNSET if the payload lacks it, and None if it needs a field that is null.

        Raises `InputError` for a wrong type.
        """
        if self._path is not None:
            return _pick(content, self._path)
        # Otherwise `!contact` would be true for a message that is only about the battery.
        if self._fields and all(_pick(content, path) is UNSET for path in self._fields):
            return UNSET
        try:
            value = _CHECKED.visit(self._compiled.parsed, content)
        except _NullError:
            return None
        except (ValueError, TypeError, OverflowError) as error:
            if isinstance(error, exceptions.JMESPathTypeError) and error.current_value is None:
                return UNSET
            raise InputError(
                f"{show(self.text, 200)} does not suit the payload ({str(error)[:200]}); "
                "convert the field, as with to_number(), or leave such messages out with `where`"
            ) from None
        return UNSET if value is None else value

    def holds(self, content: Any) -> bool:
        """Whether it is true as JMESPath has it: 0 is, and empty text is not."""
        try:
            value = self._compiled.search(content, _OPTIONS)
        except (ValueError, TypeError, OverflowError):
            value = self.search(content)  # raises, unless the cause is a missing field
        return _is_true(value)


def _pick(content: Any, path: list[str]) -> Any:
    for name in path:
        content = content.get(name, UNSET) if type(content) is dict else UNSET
    return content


def _path_of(node: Any) -> list[str] | None:
    """The names in an expression such as `a.b.c`. None for any that does more."""
    if node["type"] in ("field", "current"):
        return [node["value"]] if "value" in node else []
    if node["type"] == "subexpression" and all(c["type"] == "field" for c in node["children"]):
        return [child["value"] for child in node["children"]]
    return None


def _fields_read(node: Any) -> Iterator[list[str]]:
    if (path := _path_of(node)) is not None:
        yield path
    elif node["type"] in _CHAINS:
        yield from _fields_read(node["children"][0])
    elif node["type"] != "expref":
        for child in node["children"]:
            yield from _fields_read(child)


def _check_functions(node: Any) -> None:
    """The library would find these faults only at the first message."""
    if node["type"] == "function_expression":
        name, known = node["value"], _Functions.FUNCTION_TABLE
        if name not in known:
            raise InputError(f"{show(name)} is not a function of JMESPath; {suggest(name, known)}")
        signature = known[name]["signature"]
        extra = len(node["children"]) - len(signature)
        if extra < 0 or (extra and not signature[-1].get("variadic")):
            raise InputError(f"{name}() has the wrong number of arguments; give {len(signature)}")
    for child in node["children"]:
        if isinstance(child, dict):  # a slice's children are numbers
            _check_functions(child)

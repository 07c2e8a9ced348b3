"""A report's `value`, as sensors really send it, checked and made ready for the kernel.

A reading is parallel keys and numbers: a number is ((0,), (x,)), a state is ((index,), (1.0,)),
and labels are their bitmasks and confidences. Nothing here loads numpy or the compiler.
"""

import math
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fusion.errors import InputError, show, suggest
from fusion.frame import Frame
from fusion.limits import SUM_SLACK, completion
from fusion.memo import Memo

Reading = tuple[Sequence[int], Sequence[float]]
Reader = Callable[[Any], Reading]

WITHDRAWAL: Reading = ((), ())
OFFLINE: Reading = ((0,), (math.nan,))
"""A withdrawal which also says that the device is offline. No other reading holds a NaN."""
UNAVAILABLE = "unavailable"
"""Home Assistant's word for that."""
MAX_TEXT = 512
"""Characters in a state or label."""

ABSENT = dict.fromkeys(("", "null", "nan", "unknown"), WITHDRAWAL) | {UNAVAILABLE: OFFLINE}
"""The values that withdraw, unless a model declares them."""
_SYNONYMS = (("on", "true", "1", "yes"), ("off", "false", "0", "no"))
_A_LABEL = 'a label, or {"label": "car", "confidence": 0.83}'
_NUMBER = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?"
_WITH_CONFIDENCE = re.compile(rf"(.*?)[\s,;:]+({_NUMBER})\s*(%?)")


def spell(text: str) -> str:
    """The one spelling of a state, whatever its letter case or spacing; "1.0" is "1"."""
    text = unicodedata.normalize("NFKC", text).strip().casefold()
    return text.partition(".")[0] if re.fullmatch(r"-?\d+\.0*", text) else text


def state_code(state: str) -> float:
    """What an entity stores for a state. Unlike its index, it is the same under any config."""
    return float(zlib.crc32(spell(state).encode()))


def withdraws(reading: Reading) -> bool:
    return reading is WITHDRAWAL or reading is OFFLINE


def read_number(value: Any) -> Reading:
    """A finite number, which may be written as text."""
    if type(value) is float and value - value == 0:
        return (0,), (value,)
    try:
        if math.isfinite(number := float(value)):
            return (0,), (number,)
    except (TypeError, ValueError, OverflowError):
        pass
    return _absent(value, "a finite number, such as 412 or 21.5")


def state_reader(states: Iterable[str]) -> Reader:
    """Reads one of the states as its index."""
    known: dict[str, Reading] = {
        spell(state): ((index,), (1.0,)) for index, state in enumerate(states)
    }
    memo = Memo[str, Reading](lambda text: _find(text, known, "states"), 1024)

    def read(value: Any) -> Reading:
        return memo[value if type(value) is str else _text(value, "a state")]

    return read


def label_reader(labels: Mapping[str, int], confidence: float) -> Reader:
    """Reads "car", "car, 0.83", ["car", 0.83] or {"label": "car", "confidence": 0.83}."""
    known: dict[str, Reading] = {
        spell(label): ((bits,), (confidence,)) for label, bits in labels.items()
    }

    def parse(text: str) -> Reading:
        parts = len(text) <= MAX_TEXT and _WITH_CONFIDENCE.fullmatch(text.strip())
        if not parts or spell(text) in known:
            return _find(text, known, "labels")
        reading = _find(parts[1], known, "labels")
        share = _share("the confidence", float(parts[2]) / (100 if parts[3] else 1))
        return reading if withdraws(reading) else (reading[0], (share,))

    memo = Memo(parse, 1024)

    def read(value: Any) -> Reading:
        if type(value) is str:
            return memo[value]
        label = value
        share = None
        if type(value) is dict and "label" in value:
            label, share = value["label"], value.get("confidence", value.get("score"))
        elif isinstance(value, list | tuple) and len(value) == 2:
            label, share = value
        reading = memo[label if type(label) is str else _text(label, _A_LABEL)]
        if share is None or reading is WITHDRAWAL or reading is OFFLINE:
            return reading
        if type(share) is not float or not 0 <= share <= 1:
            share = _share("the confidence", share)
        return reading[0], (share,)

    return read


def probability_reader(frame: Frame) -> Reader:
    """Reads probabilities: a list in the frame's order, the same as text, or a table by name."""
    singletons = tuple(1 << index for index in range(len(frame)))
    bits_of = dict(zip(frame, singletons, strict=True)).__getitem__
    most = 1.0 + SUM_SLACK
    expected = f"{len(frame)} probabilities in the order {show(frame.hypotheses, 200)}"

    def read(value: Any) -> Reading:
        """The usual forms at once, and all others by `read_slowly`."""
        try:
            sets, shares = singletons, value
            if type(value) is dict:
                sets, shares = tuple(map(bits_of, value)), tuple(value.values())
            if len(shares) == len(sets) and min(shares) >= 0 and sum(shares) <= most:
                return sets, shares
        except (KeyError, TypeError, ValueError, OverflowError):
            pass
        return read_slowly(value)

    def read_slowly(value: Any) -> Reading:
        if isinstance(value, str) and spell(value) not in ABSENT:
            value = value.strip("[] ").replace(",", " ").replace(";", " ").split()
        if isinstance(value, list | tuple) and len(value) == len(frame):
            value = dict(zip(frame, value, strict=True))
        if not isinstance(value, dict):
            return _absent(value, f"{expected}, or a table of them by name")
        shares: dict[int, float] = {}
        for name, share in value.items():
            bits = frame.bits(str(name).split("|"), "value")
            shares[bits] = shares.get(bits, 0.0) + _share(f"the probability of {show(name)}", share)
        total = sum(shares.values())
        if not completion(total, False)[0] or len(shares) > len(frame) + 1:
            raise InputError(
                f"value: {len(shares)} probabilities sum to {total:.6g}; "
                "give one per hypothesis, with a sum of at most 1",
                "bad_value",
            )
        return tuple(shares), tuple(shares.values())

    return read


def _find(text: str, known: Mapping[str, Reading], what: str) -> Reading:
    spelling = spell(text) if len(text) <= MAX_TEXT else text
    synonyms = next((same for same in _SYNONYMS if spelling in same), ())
    for name in (spelling, *synonyms):
        if name in known:
            return known[name]
    if spelling in ABSENT:
        return ABSENT[spelling]
    raise InputError(
        f"value: {show(text)} is not among the model's {what} {show(list(known), 200)}; "
        + suggest(spelling, known, f"send one of those, or add it to `{what}`"),
        "unmapped_value",
    )


def _text(value: object, expected: str) -> str:
    if value is None:
        return "null"
    if isinstance(value, int | float | str):
        return str(value)
    raise _bad_value(value, expected)


def _share(what: str, value: Any) -> float:
    try:
        is_percent = isinstance(value, str) and value.endswith("%")
        if 0 <= (share := float(value[:-1]) / 100 if is_percent else float(value)) <= 1:
            return share
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(
        f'value: {what} is {show(value)}; give a number from 0 to 1, or text such as "83%" '
        "(in an MQTT input, percent(FIELD) converts one)",
        "bad_value",
    )


def _absent(value: object, expected: str) -> Reading:
    if reading := ABSENT.get(spell(_text(value, expected))):
        return reading
    raise _bad_value(value, expected)


def _bad_value(value: object, expected: str) -> InputError:
    return InputError(
        f"value: {show(value)} does not suit the source's model; give {expected}", "bad_value"
    )

"""A result as JSON, written field by field from the table that `engine/rendering.py` makes."""

import numpy as np

from fusion.kernels.rules.workspace import FusedMasses
from fusion.kernels.runtime.bits import EMPTY, ONE, lowest, singleton
from fusion.kernels.runtime.jit import kernel
from fusion.kernels.runtime.memory import (
    get_byte,
    get_float,
    get_word,
    line_size,
    put_byte,
    put_bytes,
    put_uint32,
    start_of,
    view,
)
from fusion.kernels.runtime.record import (
    Address,
    Array,
    Bits,
    Byte,
    Int16,
    Int32,
    Record,
    Span,
    array,
)
from fusion.kernels.runtime.wide import plain
from fusion.kernels.step.entity import Entity, name_of
from fusion.limits import NONE, Format

MAX_ROWS = 1 << 14
PHRASE_PADDING = 32
"""A phrase up to this long is copied as this many bytes, which needs no call to `memmove`."""

_QUOTE, _COMMA, _COLON, _BAR, _STAR, _POINT, _ZERO = b'",:|*.0'
_END_OBJECT, _END_LIST = b"}]"
_MILLION = 1_000_000
_DECIMALS = [b"%03d" % number for number in range(1000)]
_THREE_DIGITS = np.array([int.from_bytes(digits, "little") for digits in _DECIMALS], np.uint32)
_DIGITS_NEEDED = np.array([len(digits.rstrip(b"0")) or 1 for digits in _DECIMALS], np.uint8)
_NULL = int.from_bytes(b"null", "little")


class Heading(Record):
    """The fields of `fusion.result.Result` that the step knows and the judge does not, by name."""

    entity: Address  # of a line of JSON
    time: int  # in microseconds
    cause: Address  # of a line of JSON, or 0


class ResultField(Record):
    """How to write one field of a result."""

    format: int
    value: Address  # in the heading or the findings
    phrase: int  # the first of its phrases


class ResultRow(Record):
    """One result: where its JSON is, where it goes, and its figures for metrics and ordering."""

    start: int  # of its line in the text; one that never had a route has no line
    size: int  # without the newline
    time_us: int
    conflict: float
    disagreement: float
    event: Int32  # that caused it, or that it came before
    suspect: Int32  # the suspect's policy, or NONE
    route: Int32  # TO_RESULTS and TO_CHANGES
    status: Int16
    decision: Int16


class ResultWriter(Record):
    """How a frame's results are written, and those of the batch so far."""

    field_count: int
    fields: Array[ResultField] = array(256)
    # Phrases are the fixed pieces of the JSON. The first ones are the hypotheses' names.
    phrases: Span[Byte]
    phrase_starts: Span[int]
    heading: Heading

    text: Address
    text_end: Address
    text_limit: Address  # past it, there is still room for the longest result
    row_count: int
    rows: Array[ResultRow] = array(MAX_ROWS)


@kernel
def render(writer: ResultWriter, entity: Entity, fused: FusedMasses, at: Address) -> Address:
    """Write the heading and the findings as a JSON object, and return its end."""
    for index in range(writer.field_count):
        at = _put_field(writer, writer.fields[index], entity, fused, at)
    return int(put_byte(at, _END_OBJECT))


@kernel
def _put_field(
    writer: ResultWriter, field: ResultField, entity: Entity, fused: FusedMasses, at: Address
) -> Address:
    """`engine/rendering.py` lists each format's phrases."""
    if field.format == Format.CHOICE:
        return _put_phrase(writer, at, field.phrase + 1 + get_word(field.value)[0])
    if field.format == Format.PER_HYPOTHESIS:
        for hypothesis in range(entity.layout.size):
            at = _put_phrase(writer, at, field.phrase + hypothesis)
            at = _put_share(at, get_float(field.value + 8 * hypothesis)[0])
        return int(put_byte(at, _END_OBJECT))
    if field.format == Format.FLAG and not get_byte(field.value)[0]:
        return at
    at = _put_phrase(writer, at, field.phrase)
    if field.format == Format.SHARE:
        return _put_share(at, get_float(field.value)[0])
    if field.format == Format.TIME:
        return _put_millionths(at, get_word(field.value)[0])
    if field.format == Format.COUNT:
        return put_integer(at, get_word(field.value)[0])
    if field.format == Format.JSON:
        line = get_word(field.value)[0]
        return int(put_bytes(at, line, line_size(line))) if line else _put_null(at)
    if field.format == Format.SOURCE:
        return _put_source(at, entity, get_word(field.value)[0])
    if field.format == Format.HYPOTHESES:
        return _put_hypotheses(writer, at, np.uint64(get_word(field.value)[0]))
    if field.format == Format.FUSED_MASSES:
        return _put_masses(writer, at, fused, entity.layout.whole)
    return at  # the phrase is all of a FRAME or a FLAG


@kernel
def _put_null(at: Address) -> Address:
    return int(put_uint32(at, _NULL))


@kernel
def _put_source(at: Address, entity: Entity, index: int) -> Address:
    if index == NONE:
        return _put_null(at)
    stored = entity.stored[index]
    at = put_byte(at, _QUOTE)
    at = put_bytes(at, name_of(entity, stored), stored.name_size)
    return int(put_byte(at, _QUOTE))


@kernel
def _put_hypotheses(writer: ResultWriter, at: Address, bits: Bits) -> Address:
    while bits:
        at = _put_set(writer, at, singleton(lowest(bits)), EMPTY)
        at = put_byte(at, _COMMA)
        bits &= bits - ONE
    return _put_closing(at, _END_LIST)


@kernel
def _put_masses(writer: ResultWriter, at: Address, fused: FusedMasses, whole: Bits) -> Address:
    for row in range(fused.count):
        mass = plain(fused.masses[row], fused.exponents[row])
        if mass >= 0.5 / _MILLION:  # or it would be written as 0
            at = _put_set(writer, at, fused.sets[row], whole)
            at = put_byte(at, _COLON)
            at = _put_share(at, mass)
            at = put_byte(at, _COMMA)
    return _put_closing(at, _END_OBJECT)


@kernel
def _put_set(writer: ResultWriter, at: Address, bits: Bits, whole: Bits) -> Address:
    at = put_byte(at, _QUOTE)
    if bits == whole:
        return int(put_byte(put_byte(at, _STAR), _QUOTE))
    while bits:
        at = _put_phrase(writer, at, lowest(bits))
        at = put_byte(at, _BAR)
        bits &= bits - ONE
    return int(put_byte(at - 1, _QUOTE))  # over the last bar


@kernel
def _put_closing(at: Address, bracket: int) -> Address:
    """End a list or an object, over its last comma."""
    if get_byte(at - 1)[0] == _COMMA:
        at -= 1
    return int(put_byte(at, bracket))


@kernel
def _put_phrase(writer: ResultWriter, at: Address, phrase: int) -> Address:
    starts = view(writer.phrase_starts)
    start = starts[np.uint64(phrase)]
    size = starts[np.uint64(phrase + 1)] - start
    source = start_of(view(writer.phrases)) + start
    if size <= PHRASE_PADDING:
        put_bytes(at, source, PHRASE_PADDING)
    else:
        put_bytes(at, source, size)
    return at + size


@kernel
def _put_share(at: Address, share: float) -> Address:
    return _put_millionths(at, int(min(share, 1.0) * _MILLION + 0.5) if share > 0 else 0)


@kernel
def _put_millionths(at: Address, millionths: int) -> Address:
    """A decimal with one to six digits after its point."""
    at = put_integer(at, millionths // _MILLION) if millionths >= _MILLION else put_byte(at, _ZERO)
    at = put_byte(at, _POINT)
    rest = np.uint32(millionths % _MILLION)
    high, low = rest // np.uint32(1000), rest % np.uint32(1000)
    put_uint32(at, _THREE_DIGITS[high])
    put_uint32(at + 3, _THREE_DIGITS[low])
    return int(at + (3 + _DIGITS_NEEDED[low] if low else _DIGITS_NEEDED[high]))


@kernel
def put_integer(at: Address, value: int) -> Address:
    size = 1
    rest = value
    while rest > 9:
        size += 1
        rest //= 10
    for index in range(size - 1, -1, -1):
        put_byte(at + index, _ZERO + value % 10)
        value //= 10
    return at + size

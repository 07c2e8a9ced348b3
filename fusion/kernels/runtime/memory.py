"""Bytes at an address. A reader returns (value, next address), a writer the next address."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numba
import numpy as np

from fusion.kernels.runtime.bits import lowest
from fusion.kernels.runtime.jit import intrinsic, kernel
from fusion.kernels.runtime.record import Array, Span, span_element

T = TypeVar("T")

NEWLINE = ord("\n")
LINE_PADDING = bytes(8)
_ONES = np.uint64(0x0101010101010101)
_NEWLINES = _ONES * np.uint64(NEWLINE)
_TOP_BITS = _ONES << np.uint64(7)


@intrinsic
def start_of(typing_context: Any, buffer: Any) -> Any:
    """The address of an array's or a bytes object's first element."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(buffer)(context, builder, values[0]).data
        return builder.ptrtoint(data, context.get_value_type(numba.int64))

    return numba.int64(buffer), generate


@intrinsic
def address_of(typing_context: Any, record: Any) -> Any:
    """Where a record is."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(values[0], context.get_value_type(numba.int64))

    return numba.int64(record), generate


@intrinsic
def clear_record(typing_context: Any, record: Any) -> Any:
    """Set all of a record's fields to 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        size = context.get_constant(numba.int64, record.size)
        numba.core.cgutils.memset(builder, values[0], size, 0)

    return numba.void(record), generate


def _view(typing_context: Any, span: Any) -> Any:
    element = numba.from_dtype(span_element(span.dtype))
    kind = numba.types.Array(element, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = context.get_value_type(numba.int64)
        fields = builder.bitcast(values[0], word.as_pointer())
        start, size = (builder.load(builder.gep(fields, [word(index)])) for index in range(2))
        data = builder.inttoptr(start, context.get_data_type(element).as_pointer())
        step = word(element.bitwidth // 8)
        array = context.make_array(kind)(context, builder)
        context.populate_array(
            array, data=data, shape=[size], strides=[step], itemsize=step, meminfo=None
        )
        return array._getvalue()

    return kind(span), generate


if TYPE_CHECKING:

    def view(span: Span[T]) -> Array[T]:
        """The array that a span points to."""

else:
    view = intrinsic(_view)


def _accessors(kind: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """A reader and a writer of one machine type, at any alignment."""

    def locate(context: Any, builder: Any, at: Any) -> tuple[Any, Any]:
        pointer = builder.inttoptr(at, context.get_value_type(kind).as_pointer())
        return pointer, builder.add(at, at.type(kind.bitwidth // 8))

    def get(typing_context: Any, at: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointer, after = locate(context, builder, values[0])
            pair = builder.load(pointer, align=1), after
            return context.make_tuple(builder, signature.return_type, pair)

        return numba.types.Tuple((kind, numba.int64))(numba.int64), generate

    def put(typing_context: Any, at: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointer, after = locate(context, builder, values[0])
            builder.store(values[1], pointer, align=1)
            return after

        return numba.int64(numba.int64, kind), generate

    return intrinsic(get), intrinsic(put)


get_byte, put_byte = _accessors(numba.uint8)
get_uint16, put_uint16 = _accessors(numba.uint16)
get_uint32, put_uint32 = _accessors(numba.uint32)
get_word, put_word = _accessors(numba.int64)
get_float, put_float = _accessors(numba.float64)


@intrinsic
def put_bytes(typing_context: Any, at: Any, source: Any, size: Any) -> Any:
    """Copy `size` bytes from the address `source`. The two ranges may overlap."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = context.get_value_type(numba.types.voidptr)
        target, origin = (builder.inttoptr(value, pointer) for value in values[:2])
        numba.core.cgutils.raw_memmove(builder, target, origin, values[2], 1)
        return builder.add(values[0], values[2])

    return numba.int64(numba.int64, numba.int64, numba.int64), generate


@kernel
def put_varint(at: int, value: int) -> int:
    """Seven bits a byte, low bits first. A negative value takes ten bytes."""
    rest = np.uint64(value)
    while rest >= np.uint64(128):
        at = put_byte(at, rest | np.uint64(128))
        rest >>= np.uint64(7)
    return int(put_byte(at, rest))


@kernel
def get_varint(at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte, at = get_byte(at)
        value |= (byte & 127) << shift
        shift += 7
        if byte < 128 or shift > 63:
            return value, at


@kernel
def zigzag(value: int) -> int:
    """0, -1, 1, -2, 2 become 0, 1, 2, 3, 4, so that a small number makes a short varint."""
    return (value << 1) ^ (value >> 63)


@kernel
def unzigzag(value: int) -> int:
    return (value >> 1) ^ -(value & 1)


@kernel
def line_size(at: int) -> int:
    """The bytes before the next newline. It reads ahead, so `LINE_PADDING` must follow."""
    size = 0
    while True:
        word = np.uint64(get_word(at + size)[0]) ^ _NEWLINES
        # This sets the top bit of the word's lowest byte that is 0, and of no byte below it.
        found = (word - _ONES) & ~word & _TOP_BITS
        if found:
            return size + int(lowest(found)) // 8
        size += 8


@kernel
def next_line(at: int) -> int:
    return at + line_size(at) + 1


@kernel
def same_bytes(one: int, other: int, size: int) -> bool:
    while size and get_byte(one + size - 1)[0] == get_byte(other + size - 1)[0]:
        size -= 1
    return size == 0


@kernel
def mix(digest: int, value: int) -> int:
    """Fold a number into a 64-bit digest, with SplitMix64's finaliser. Digests are stored."""
    bits = np.uint64(digest ^ value) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64(bits ^ (bits >> np.uint64(31))))


@kernel
def digest_bytes(at: int, size: int) -> int:
    digest = mix(0, size)
    end = at + size
    while at + 8 <= end:
        word, at = get_word(at)
        digest = mix(digest, word)
    word = 0
    while at < end:
        byte, at = get_byte(at)
        word = word << 8 | byte
    return mix(digest, word)

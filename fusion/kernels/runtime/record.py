"""Records: the structs that kernels work in, declared as classes so that mypy checks each use.

    class Term(Record):
        first: int
        weights: Array[float] = array(64)

A kernel reads and writes the fields directly. In Python, `Term()` allocates one, its fields are
properties, and its `box` is what to pass to a kernel. Nothing here loads the compiler.
"""

import functools
import mmap
import sys
from collections.abc import Iterator, Mapping
from typing import (
    Annotated,
    Any,
    ClassVar,
    Generic,
    Protocol,
    Self,
    SupportsIndex,
    TypeAlias,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")

Byte: TypeAlias = Annotated[int, np.uint8]
Int16: TypeAlias = Annotated[int, np.int16]
Int32: TypeAlias = Annotated[int, np.int32]
UInt16: TypeAlias = Annotated[int, np.uint16]
UInt32: TypeAlias = Annotated[int, np.uint32]
Float32: TypeAlias = Annotated[float, np.float32]
Address: TypeAlias = int
"""Of bytes in memory, or of a function that `jit.address` has compiled."""
Bits: TypeAlias = Annotated[Any, np.uint64]
"""A set of hypotheses as a mask. It must stay unsigned: numba makes a float of uint64 + int64."""

_Index: TypeAlias = SupportsIndex | tuple[SupportsIndex, ...]
_NUMBERS: dict[type, type] = {int: np.int64, float: np.float64, bool: np.bool_}


class Array(Protocol[T]):
    """A numpy array, typed by its elements.

    Only in a kernel is an element of an array of records that record. Python takes a slice, and
    then either reads its columns by name or wraps it: `Term(terms[3:4])`.
    """

    @overload
    def __getitem__(self, index: _Index, /) -> T: ...
    @overload
    def __getitem__(self, index: slice, /) -> NDArray[Any]: ...
    @overload
    def __setitem__(self, index: slice, values: Any, /) -> None: ...
    @overload
    def __setitem__(self, index: _Index, value: T, /) -> None: ...
    def __iter__(self) -> Iterator[T]: ...
    def __len__(self) -> int: ...


class Span(Generic[T]):
    """A field that points to an array whose length is not known until the config is.

    Python gives it the numbers with `Record.fill`. A kernel gets the array from `memory.view`.
    """

    size: int


def array(*shape: int) -> Any:
    """The shape of an `Array` field."""
    return shape


def pages(size: int) -> mmap.mmap:
    """Zeroed bytes that take memory only once written. numpy's own would take 2 MB at a time."""
    if sys.platform == "linux":  # or it refuses a fork once these add up to the machine's memory
        return mmap.mmap(-1, size, mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0x4000))
    return mmap.mmap(-1, size, access=mmap.ACCESS_COPY)


class Record:
    """The base of every record. A new one is all zeros, and takes memory only where written."""

    dtype: ClassVar[np.dtype[Any]]

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls, include_extras=True)
        fields = []
        for name in cls.__annotations__:
            fields.append((name, _dtype_of(hints[name], vars(cls).get(name))))
            setattr(cls, name, _property(cls, name, hints[name]))
        cls.dtype = np.dtype(fields, align=True)

    def __init__(self, box: NDArray[Any] | None = None) -> None:
        self._box = np.frombuffer(pages(self.dtype.itemsize), self.dtype) if box is None else box
        self._spans: dict[str, NDArray[Any]] = {}
        """Kept here so that they live as long as the record that points to them."""

    @property
    def box(self) -> Array[Self]:
        """An array of this one record. numba takes an array ten times faster than a record."""
        return self._box

    @classmethod
    def field_names(cls) -> tuple[str, ...]:
        return cls.dtype.names or ()

    def address(self, field: str | None = None) -> Address:
        """Where the record is, or one of its fields."""
        return int((self._box if field is None else self._box[field]).ctypes.data)

    def fill(self, values: Mapping[str, Any]) -> None:
        """Set every field by name. A value without a field, or the reverse, is a `TypeError`."""
        record = f"{type(self).__name__} in {type(self).__module__}"
        if extra := sorted(values.keys() - self.field_names()):
            raise TypeError(f"{record} has no field for {extra}; add one of the same name")
        if missing := sorted(self.field_names() - values.keys()):
            raise TypeError(f"{record} is given no value for {missing}; give one, or remove it")
        for name, value in values.items():
            self.assign(name, value)

    def assign(self, name: str, value: Any) -> None:
        """Set one field. An `Array` may be given fewer elements than it holds."""
        kind = self.dtype[name]
        if kind.shape:
            given = np.asarray(value, kind.base)
            self._box[name][0][tuple(map(slice, given.shape))] = given
        elif kind.names and kind.names[0].startswith(_SPAN):
            given = self._spans[name] = np.ascontiguousarray(value, kind.names[0][len(_SPAN) :])
            self._box[name] = given.ctypes.data, given.size
        else:
            self._box[name] = value


_SPAN = "address_of_"
"""A span is the two fields `address_of_<type of its numbers>` and `size`."""


def span_element(span: np.dtype[Any]) -> np.dtype[Any]:
    """The type of the numbers that a span points to."""
    assert span.names is not None
    return np.dtype(span.names[0].removeprefix(_SPAN))


def _dtype_of(hint: Any, shape: tuple[int, ...] | None = None) -> np.dtype[Any]:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Array:
        assert shape, "an Array field needs its shape: `= array(length)`"
        return np.dtype((_dtype_of(arguments[0]), shape))
    if origin is Span:
        return np.dtype([(_SPAN + _dtype_of(arguments[0]).name, np.int64), ("size", np.int64)])
    if origin is Annotated:
        number: type = arguments[1]
        return np.dtype(number)
    if hint in _NUMBERS:
        return np.dtype(_NUMBERS[hint])
    record: type[Record] = hint
    return record.dtype


def _property(owner: type[Record], name: str, hint: Any) -> Any:
    if get_origin(hint) is Array:
        part = functools.cached_property(lambda self: self._box[name][0])
    elif isinstance(hint, type) and issubclass(hint, Record):
        part = functools.cached_property(lambda self: hint(self._box[name]))
    else:
        return property(lambda self: self._box[name].item(), lambda self, to: self.assign(name, to))
    part.__set_name__(owner, name)
    return part

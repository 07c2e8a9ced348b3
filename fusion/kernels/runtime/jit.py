"""How kernels are compiled.

Kernels never allocate: they work in records that the caller owns. So they are compiled without
reference counting, and passing a record passes one pointer.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast, get_type_hints

import numba
from llvmlite import ir
from numba.core.ccallback import CFunc
from numba.extending import intrinsic as numba_intrinsic

from fusion.kernels.runtime.cache import use_cache
from fusion.kernels.runtime.compiler import EntryCompiler, InnerKernel
from fusion.kernels.runtime.record import Address

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"_nrt": False, "error_model": "numpy"}


def kernel(function: F) -> F:
    """Compile a function that only other kernels call. It is cached as part of them."""
    vars(function)["_numba_type_"] = InnerKernel(function, _OPTIONS)
    return function


def entry(function: F) -> F:
    """Compile a function that Python calls, on first use, and cache it on disk."""
    compiled = numba.njit(
        nogil=True, no_cfunc_wrapper=True, pipeline_class=EntryCompiler, **_OPTIONS
    )(function)
    use_cache(compiled, function)
    return cast(F, compiled)


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Define an operation in LLVM instructions."""
    return cast(Callable[..., Any], numba_intrinsic(function))


def record_arguments(function: Callable[..., Any]) -> list[Any]:
    """The record classes that a function's arguments are annotated with."""
    return [hint for name, hint in get_type_hints(function).items() if name != "return"]


@functools.cache
def address(function: Callable[..., int | None]) -> Address:
    """Compile a plain function of one or two records for `call`. It returns an integer or None.

    Calling by address lets a kernel use a rule or a model that it was not compiled with, so nobody
    waits for those that they do not use.
    """
    arguments = tuple(numba.from_dtype(record.dtype) for record in record_arguments(function))
    returns = numba.int64 if get_type_hints(function)["return"] is int else numba.void
    compiled: Any = CFunc(function, (arguments, returns), {}, dict(_OPTIONS), EntryCompiler)
    use_cache(compiled, function)
    compiled.compile()
    _ALIVE.append(compiled)
    return int(compiled.address)


_ALIVE: list[object] = []
"""Compiled code is freed with its object, and kernels hold only its address."""


def _call(builder: Any, returns: Any, where: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(where, kind.as_pointer()), arguments)


@intrinsic
def call(typing_context: Any, where: Any, record: Any) -> Any:
    """`call(address(function), record)` runs `function(record)`, and gives its integer."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, ir.IntType(64), *values)

    return numba.int64(numba.int64, record), generate


@intrinsic
def call_with(typing_context: Any, where: Any, record: Any, other_at: Any) -> Any:
    """`call_with(address(function), record, other.address())` runs `function(record, other)`.

    The caller need not know the other record's type.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        other = builder.inttoptr(values[2], values[1].type)
        _call(builder, ir.VoidType(), values[0], values[1], other)

    return numba.void(numba.int64, record, numba.int64), generate

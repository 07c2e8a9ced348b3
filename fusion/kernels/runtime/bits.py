"""Sets as 64-bit masks. Bit i stands for hypothesis i."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir

from fusion.kernels.runtime.jit import intrinsic, kernel
from fusion.kernels.runtime.record import Array, Bits

EMPTY = np.uint64(0)
ONE = np.uint64(1)
LANES = 8
"""How many floats one vector instruction handles. Arrays by hypothesis go in steps of this."""


@intrinsic
def cardinality(typing_context: Any, bits: Any) -> Any:
    """How many hypotheses a set holds."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return numba.int64(numba.uint64), generate


@intrinsic
def lowest(typing_context: Any, bits: Any) -> Any:
    """The first hypothesis of a set that is not empty."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(1))

    return numba.int64(numba.uint64), generate


@intrinsic
def singleton(typing_context: Any, hypothesis: Any) -> Any:
    """The set of one hypothesis."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.shl(ir.IntType(64)(1), values[0])

    return numba.uint64(numba.int64), generate


@intrinsic
def add_lanes(typing_context: Any, vector: Any, start: Any, bits: Any, amount: Any) -> Any:
    """Add `amount` to `vector[start + i]` for each i below 8 in `bits`, without a branch."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = ir.VectorType(ir.DoubleType(), LANES)
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        where = builder.bitcast(builder.gep(data, [values[1]]), lanes.as_pointer())
        byte = builder.trunc(values[2], ir.IntType(LANES))
        chosen = builder.bitcast(byte, ir.VectorType(ir.IntType(1), LANES))
        amounts = zeros = lanes([0.0] * LANES)
        for lane in range(LANES):
            amounts = builder.insert_element(amounts, values[3], ir.IntType(32)(lane))
        added = builder.fadd(builder.load(where, align=8), builder.select(chosen, amounts, zeros))
        builder.store(added, where, align=8)

    return numba.void(vector, numba.int64, numba.uint64, numba.float64), generate


@intrinsic
def clear_lanes(typing_context: Any, vector: Any, start: Any) -> Any:
    """Set the 8 numbers from `vector[start]` to 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = ir.VectorType(ir.DoubleType(), LANES)
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        where = builder.bitcast(builder.gep(data, [values[1]]), lanes.as_pointer())
        builder.store(lanes([0.0] * LANES), where, align=8)

    return numba.void(vector, numba.int64), generate


@kernel
def spread(vector: Array[float], bits: Bits, amount: float) -> None:
    """Add `amount` to `vector[h]` for each hypothesis h of a set."""
    start = 0
    while bits:
        add_lanes(vector, start, bits, amount)
        bits >>= np.uint64(LANES)
        start += LANES


@kernel
def largest_of(vector: Array[float], size: int) -> float:
    """The largest number that any of a frame's hypotheses has."""
    largest = -np.inf
    for hypothesis in range(np.uint64(size)):
        largest = max(largest, vector[hypothesis])
    return largest

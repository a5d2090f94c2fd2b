"""Functions of two or three elements."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnferry.executor.registry import kernel
from nnferry.ir import Array, Op, ops

UFUNCS: dict[type[Op], Callable[..., Array]] = {
    ops.Add: np.add,
    ops.Sub: np.subtract,
    ops.Mul: np.multiply,
    ops.Mod: np.mod,
    ops.Rem: np.fmod,
    ops.Max: np.maximum,
    ops.Min: np.minimum,
    ops.Atan2: np.arctan2,
    ops.BitAnd: np.bitwise_and,
    ops.BitOr: np.bitwise_or,
    ops.BitXor: np.bitwise_xor,
    ops.ShiftLeft: np.left_shift,
    ops.ShiftRight: np.right_shift,
    ops.And: np.logical_and,
    ops.Or: np.logical_or,
    ops.Xor: np.logical_xor,
    ops.Equal: np.equal,
    ops.NotEqual: np.not_equal,
    ops.Less: np.less,
    ops.LessEqual: np.less_equal,
    ops.Greater: np.greater,
    ops.GreaterEqual: np.greater_equal,
}


@kernel(*UFUNCS)
def ufunc(op: Op, a: Array, b: Array) -> Array:
    return UFUNCS[type(op)](a, b)


@kernel(ops.Div)
def divide(op: ops.Div, a: Array, b: Array) -> Array:
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


@kernel(ops.FloorDiv)
def floor_divide(op: ops.FloorDiv, a: Array, b: Array) -> Array:
    # For floats the runtimes round the quotient first, so 1 / 0.1 gives 10, where NumPy's // gives 9.
    return np.asarray(np.floor(a / b) if a.dtype.kind == "f" else a // b)


@kernel(ops.Pow)
def power(op: ops.Pow, a: Array, b: Array) -> Array:
    if a.dtype.kind == "i":
        # NumPy refuses negative exponents. Towards zero, these give 0 for every base but 1 and -1.
        return np.where((b < 0) & (np.abs(a) != 1), 0, a ** np.where(b < 0, b & 1, b))
    if b.size == 1 and b.ndim <= a.ndim and b.item() in (2, 3):
        return np.asarray(a * a if b.item() == 2 else a * a * a)
    return np.asarray(np.power(a, b))


@kernel(ops.SquaredDifference)
def squared_difference(op: ops.SquaredDifference, a: Array, b: Array) -> Array:
    difference: Array = a - b
    difference *= difference
    return difference


@kernel(ops.PRelu)
def prelu(op: ops.PRelu, x: Array, slope: Array) -> Array:
    if not np.isfinite(slope).all():  # zero times that would be NaN
        return np.where(x < 0, x * slope, x)
    # Several times faster than np.where, whose branch is taken at random.
    result: Array = np.minimum(x, 0) * slope
    result += np.maximum(x, 0)
    return result


@kernel(ops.Where)
def where(op: ops.Where, condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)

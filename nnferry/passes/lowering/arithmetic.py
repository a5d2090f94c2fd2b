"""Signs, roots, rounding, powers and division in simpler terms."""

from __future__ import annotations

import numpy as np

from nnferry.ir import Builder, DType, Node, Value, ops
from nnferry.ir.dims import is_nonnegative
from nnferry.ir.queries import uniform_value
from nnferry.passes.lowering.support import LAST_RESORT, SLOWER
from nnferry.passes.rules import rule

_MAX_MULTIPLIED_EXPONENT = 16


@rule(ops.Neg)
def neg_as_product(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    return b.sub(0, x) if x.dtype.is_unsigned else b.mul(x, -1)


@rule(ops.Abs, description="Abs as max(x, -x)")
def abs_as_maximum(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    return x if x.dtype.is_unsigned else b.maximum(x, b.emit(ops.Neg(), x))


@rule(ops.Sign, description="Sign by comparisons")
def sign_by_comparisons(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    if x.dtype.is_integer:
        return b.minimum(x if x.dtype.is_unsigned else b.maximum(x, -1), 1)
    return b.where(b.emit(ops.Greater(), x, 0), 1, b.where(b.emit(ops.Less(), x, 0), -1, x))


@rule(ops.Sub, description="Sub as the sum with the negative", order=SLOWER)
def sub_as_sum(node: Node, b: Builder) -> Value | None:
    x, y = node.inputs
    return None if x.dtype.is_unsigned else b.add(x, b.emit(ops.Neg(), y))


@rule(ops.SquaredDifference, description="SquaredDifference as Sub and Mul")
def squared_difference(node: Node, b: Builder) -> Value:
    difference = b.sub(*node.inputs)
    return b.mul(difference, difference)


@rule(ops.Reciprocal, description="Reciprocal as 1 / x")
def reciprocal(node: Node, b: Builder) -> Value:
    return b.div(1, *node.inputs)


@rule(ops.Rsqrt, description="Rsqrt as 1 / sqrt(x)")
def rsqrt(node: Node, b: Builder) -> Value:
    return b.emit(ops.Reciprocal(), b.emit(ops.Sqrt(), *node.inputs))


@rule(ops.Sqrt, description="Sqrt as Pow(x, 0.5)", order=SLOWER)
def sqrt_as_power(node: Node, b: Builder) -> Value:
    return b.emit(ops.Pow(), *node.inputs, 0.5)


@rule(ops.Floor, ops.Ceil, description="Floor and Ceil by one another")
def mirrored_rounding(node: Node, b: Builder) -> Value:
    other = ops.Ceil() if isinstance(node.op, ops.Floor) else ops.Floor()
    return b.emit(ops.Neg(), b.emit(other, b.emit(ops.Neg(), *node.inputs)))


@rule(ops.Round, description="Round by Floor")
def round_by_floor(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    below = b.emit(ops.Floor(), x)
    fraction, half = b.sub(x, below), b.mul(below, 0.5)
    is_odd = b.emit(ops.Greater(), half, b.emit(ops.Floor(), half))
    tie_up = b.emit(ops.And(), b.emit(ops.GreaterEqual(), fraction, 0.5), is_odd)
    return b.add(below, b.cast(b.emit(ops.Or(), b.emit(ops.Greater(), fraction, 0.5), tie_up), x.dtype))


def _constant_exponent(node: Node) -> float | None:
    x, exponent = node.inputs
    return uniform_value(exponent) if x.type == node.output.type else None


@rule(ops.Pow, description="Pow(x, 0.5) as sqrt")
def pow_as_root(node: Node, b: Builder) -> Value | None:
    roots = {0.5: ops.Sqrt(), -0.5: ops.Rsqrt()}
    exponent = _constant_exponent(node)
    return b.emit(roots[exponent], node.inputs[0]) if exponent is not None and exponent in roots else None


@rule(ops.Pow, description="Pow with a whole exponent as products")
def pow_as_products(node: Node, b: Builder) -> Value | None:
    exponent, x = _constant_exponent(node), node.inputs[0]
    if exponent is None or not 0 < abs(exponent) <= _MAX_MULTIPLIED_EXPONENT or exponent != int(exponent):
        return None
    if exponent < 0 and not x.dtype.is_float:
        return None
    power = x
    for bit in f"{abs(int(exponent)):b}"[1:]:
        power = b.mul(power, power)
        if bit == "1":
            power = b.mul(power, x)
    return power if exponent > 0 else b.div(1, power)


@rule(ops.Pow, description="Pow of a positive constant by Exp", order=SLOWER)
def pow_by_exp(node: Node, b: Builder) -> Value | None:
    base, exponent = node.inputs
    if not (base.dtype.is_float and base.is_constant and (base.array() > 0).all()):
        return None
    return b.emit(ops.Exp(), b.mul(exponent, b.constant(np.log(base.array()))))


@rule(ops.Pow, description="an integer Pow by repeated squaring", order=LAST_RESORT)
def pow_by_squaring(node: Node, b: Builder) -> Value | None:
    base, exponent = node.inputs
    if base.dtype not in (DType.INT32, DType.INT64):
        return None
    # Past 63 only -1, 0 and 1 do not overflow, and for them the parity decides.
    rest = b.emit(ops.Abs(), exponent)
    rest = b.minimum(rest, b.add(b.emit(ops.Mod(), rest, 2), 62))
    power, square = b.constant(1, base.dtype), base
    for _ in range(6):
        power = b.where(b.emit(ops.Equal(), b.emit(ops.Mod(), rest, 2), 1), b.mul(power, square), power)
        rest, square = b.emit(ops.FloorDiv(), rest, 2), b.mul(square, square)
    is_fraction = b.emit(ops.And(), b.emit(ops.Less(), exponent, 0), b.emit(ops.Greater(), b.emit(ops.Abs(), base), 1))
    return b.where(is_fraction, 0, power)


def _is_never_negative(value: Value) -> bool:
    if value.dtype.is_unsigned or value.made_by(ops.Abs):
        return True
    if value.is_constant:
        return bool((value.array() >= 0).all())
    contents = value.type.contents
    return contents is not None and all(item is not None and is_nonnegative(item) for item in contents)


@rule(ops.Div, ops.FloorDiv, ops.Mod, ops.Rem)
def division_without_signs(node: Node, b: Builder) -> Value | None:
    """Rounding down and towards zero differ only for negative operands."""
    twins: dict[type, ops.Binary] = {ops.Mod: ops.Rem(), ops.Rem: ops.Mod()}
    if node.output.dtype.is_integer:
        twins |= {ops.Div: ops.FloorDiv(), ops.FloorDiv: ops.Div()}
    twin = twins.get(type(node.op))
    return b.emit(twin, *node.inputs) if twin and all(map(_is_never_negative, node.inputs)) else None


def _opposes(b: Builder, remainder: Value, divisor: Value) -> Value:
    """Whether a remainder that is not zero has the other sign than the divisor."""
    if _is_never_negative(divisor):
        return b.emit(ops.Less(), remainder, 0)
    return b.emit(ops.Less(), b.mul(remainder, b.emit(ops.Sign(), divisor)), 0)


@rule(ops.FloorDiv, description="FloorDiv by Div")
def floor_div_by_div(node: Node, b: Builder) -> Value:
    x, y = node.inputs
    quotient = b.div(x, y)
    if x.dtype.is_float:
        return b.emit(ops.Floor(), quotient)
    return b.sub(quotient, b.cast(_opposes(b, b.sub(x, b.mul(quotient, y)), y), x.dtype))


@rule(ops.Div, description="an integer Div by FloorDiv")
def div_by_floor_div(node: Node, b: Builder) -> Value | None:
    x, y = node.inputs
    if x.dtype.is_float:
        return None
    quotient = b.emit(ops.FloorDiv(), x, y)
    rounded = b.emit(ops.And(), b.emit(ops.Less(), quotient, 0), b.emit(ops.NotEqual(), b.mul(quotient, y), x))
    return b.add(quotient, b.cast(rounded, x.dtype))


@rule(ops.Div, description="Div by a constant as Mul", order=SLOWER)
def div_as_product(node: Node, b: Builder) -> Value | None:
    x, y = node.inputs
    if not (x.dtype.is_float and y.is_constant):
        return None
    with np.errstate(all="ignore"):
        inverse = np.asarray(1 / y.array())
    is_normal = np.isfinite(inverse) & (np.abs(inverse) >= np.finfo(inverse.dtype).tiny)
    return b.mul(x, b.constant(inverse)) if is_normal.all() else None


@rule(ops.Mod, ops.Rem, description="an integer remainder by division")
def integer_remainder(node: Node, b: Builder) -> Value | None:
    x, y = node.inputs
    if x.dtype.is_float:
        return None
    return b.sub(x, b.mul(b.emit(ops.FloorDiv() if isinstance(node.op, ops.Mod) else ops.Div(), x, y), y))


@rule(ops.Mod, description="Mod by Rem")
def mod_by_rem(node: Node, b: Builder) -> Value:
    x, y = node.inputs
    remainder = b.emit(ops.Rem(), x, y)
    return b.where(_opposes(b, remainder, y), b.add(remainder, y), remainder)


@rule(ops.Rem, description="Rem by Mod")
def rem_by_mod(node: Node, b: Builder) -> Value | None:
    x, y = node.inputs
    if not x.dtype.is_float:
        return None
    magnitude = b.emit(ops.Mod(), b.emit(ops.Abs(), x), b.emit(ops.Abs(), y))
    return b.where(b.emit(ops.Less(), x, 0), b.emit(ops.Neg(), magnitude), magnitude)


@rule(ops.Mod, description="Mod by Floor", order=SLOWER)
def mod_by_floor(node: Node, b: Builder) -> Value | None:
    """Only for powers of two: any other divisor rounds the quotient and the product."""
    x, y = node.inputs
    if not (x.dtype.is_float and y.is_constant and (np.abs(np.frexp(y.array())[0]) == 0.5).all()):
        return None
    return b.sub(x, b.mul(b.emit(ops.Floor(), b.div(x, y)), y))

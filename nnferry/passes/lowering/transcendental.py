"""Transcendental functions by identities, and by rational functions that are as accurate as float32."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnferry.ir import Builder, DType, Node, Value, ops
from nnferry.passes.lowering.support import SLOWER
from nnferry.passes.rules import rule

# x P(x^2) / Q(x^2), highest power first: weighted least-squares fits with a relative error below 3e-8.
_ERF = (
    (2.06646729e-06, 0.0002850632424, 0.003738387555, 0.05266821027, 0.1896677766, 1.128379148),
    (3.827001377e-05, 0.001157386452, 0.01491435972, 0.1138193532, 0.5014214719, 1.0),
)
_ERF_RANGE = 3.9  # beyond it, erf rounds to 1
_ATAN = ((0.1376127721, 0.8983962367, 0.9999999798), (0.012377759, 0.3482219306, 1.231727521, 1.0))  # on 0..1
# Beyond this, asinh and acosh are log(2 x) to the last bit, and x^2 need not be formed.
_HUGE = 1e9


def _odd_rational(b: Builder, x: Value, coefficients: Sequence[Sequence[float]]) -> Value:
    square = b.mul(x, x)

    def polynomial(first: float, second: float, *rest: float) -> Value:
        result = b.add(b.mul(square, first), second)
        for coefficient in rest:
            result = b.add(b.mul(result, square), coefficient)
        return result

    return b.div(b.mul(x, polynomial(*coefficients[0])), polynomial(*coefficients[1]))


def _with_sign_of(b: Builder, magnitude: Value, x: Value) -> Value:
    return b.where(b.emit(ops.Less(), x, 0), b.emit(ops.Neg(), magnitude), magnitude)


@rule(ops.Erf, description="Erf as a rational function", order=SLOWER)
def erf(node: Node, b: Builder) -> Value | None:
    (x,) = node.inputs
    return _odd_rational(b, b.clip(x, -_ERF_RANGE, _ERF_RANGE), _ERF) if x.dtype is DType.FLOAT32 else None


@rule(ops.Expm1, description="Expm1 by Tanh and Exp")
def expm1(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    return b.mul(b.emit(ops.Tanh(), b.mul(x, 0.5)), b.add(b.emit(ops.Exp(), x), 1))


@rule(ops.Log1p, description="Log1p by Log")
def log1p(node: Node, b: Builder) -> Value:
    """Near zero, take back what rounding 1 + x added."""
    (x,) = node.inputs
    near = b.clip(x, -0.5, 1)
    rounded = b.add(near, 1)
    return b.sub(b.emit(ops.Log(), b.add(x, 1)), b.div(b.sub(b.sub(rounded, 1), near), rounded))


@rule(ops.Tan, description="Tan as Sin over Cos")
def tan(node: Node, b: Builder) -> Value:
    return b.div(b.emit(ops.Sin(), *node.inputs), b.emit(ops.Cos(), *node.inputs))


@rule(ops.Cos, description="Cos by Sin")
def cos(node: Node, b: Builder) -> Value:
    sine = b.emit(ops.Sin(), b.mul(node.inputs[0], 0.5))
    return b.sub(1, b.mul(b.mul(sine, sine), 2))


@rule(ops.Asin, ops.Acos, description="Asin and Acos by Atan2")
def inverse_sine(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    sides = [x, b.emit(ops.Sqrt(), b.mul(b.sub(1, x), b.add(x, 1)))]
    return b.emit(ops.Atan2(), *sides if isinstance(node.op, ops.Asin) else sides[::-1])


@rule(ops.Atan, description="Atan as Atan2")
def atan_as_atan2(node: Node, b: Builder) -> Value:
    return b.emit(ops.Atan2(), *node.inputs, 1)


@rule(ops.Atan, description="Atan as a rational function", order=SLOWER)
def atan(node: Node, b: Builder) -> Value | None:
    (x,) = node.inputs
    if x.dtype is not DType.FLOAT32:
        return None
    size = b.emit(ops.Abs(), x)
    angle = _odd_rational(b, b.div(b.minimum(size, 1), b.maximum(size, 1)), _ATAN)
    return _with_sign_of(b, b.where(b.emit(ops.Greater(), size, 1), b.sub(math.pi / 2, angle), angle), x)


@rule(ops.Atan2, description="Atan2 by Atan")
def atan2(node: Node, b: Builder) -> Value | None:
    y, x = node.inputs
    if x.type.integers == (1,):  # it came from Atan
        return None
    rise, run = (b.emit(ops.Abs(), side) for side in (y, x))
    # The quotient of two zeros or two infinities is NaN, but their angle is not.
    level = b.cast(b.emit(ops.Greater(), rise, 0), x.dtype)
    angle = b.emit(ops.Atan(), b.where(b.emit(ops.Equal(), rise, run), level, b.div(rise, run)))
    # Adding the reciprocal shows the sign of a zero.
    is_left, is_below = (b.emit(ops.Less(), b.add(side, b.div(1, side)), 0) for side in (x, y))
    angle = b.where(is_left, b.sub(math.pi, angle), angle)
    return b.where(is_below, b.emit(ops.Neg(), angle), angle)


@rule(ops.Cosh, description="Cosh by Exp")
def cosh(node: Node, b: Builder) -> Value:
    """From e^(x/2), so that it overflows no sooner than the result does."""
    root = b.emit(ops.Exp(), b.mul(b.emit(ops.Abs(), *node.inputs), 0.5))
    half = b.mul(b.mul(root, 0.5), root)
    return b.add(half, b.div(0.25, half))


@rule(ops.Sinh, description="Sinh as Tanh times Cosh")
def sinh(node: Node, b: Builder) -> Value:
    return b.mul(b.emit(ops.Tanh(), *node.inputs), b.emit(ops.Cosh(), *node.inputs))


def _log1p_continued(b: Builder, argument: Value, x: Value) -> Value:
    """log1p of an argument that was computed from x held at `_HUGE`, and what x adds beyond that."""
    return b.add(b.emit(ops.Log1p(), argument), b.emit(ops.Log(), b.maximum(b.mul(x, 1 / _HUGE), 1)))


@rule(ops.Asinh, description="Asinh by Log")
def asinh(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    size = b.emit(ops.Abs(), x)
    held = b.minimum(size, _HUGE)
    square = b.mul(held, held)
    argument = b.add(held, b.div(square, b.add(b.emit(ops.Sqrt(), b.add(square, 1)), 1)))
    return _with_sign_of(b, _log1p_continued(b, argument, size), x)


@rule(ops.Acosh, description="Acosh by Log")
def acosh(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    excess = b.sub(b.minimum(x, _HUGE), 1)
    root = b.mul(b.emit(ops.Sqrt(), excess), b.emit(ops.Sqrt(), b.add(excess, 2)))
    return _log1p_continued(b, b.add(excess, root), x)


@rule(ops.Atanh, description="Atanh by Log")
def atanh(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    return b.mul(b.sub(b.emit(ops.Log1p(), x), b.emit(ops.Log1p(), b.emit(ops.Neg(), x))), 0.5)

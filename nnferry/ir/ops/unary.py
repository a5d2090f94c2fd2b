"""Functions of one element."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnferry.ir.op import Op, Permuted, check_float, require
from nnferry.ir.types import DType, Perm, TensorType
from nnferry.support.records import frozen


class Elementwise(Op):
    """Each element of the result depends on the operands at its position alone. Operands broadcast."""

    def permuted(self, perm: Perm, inputs: Sequence[TensorType]) -> Permuted | None:
        return Permuted.every(self, inputs)


class Unary(Elementwise):
    """One operand, and a result of its type."""

    def infer(self, x: TensorType) -> TensorType:
        return x.without_contents()


class FloatUnary(Unary):
    """A unary operator for floats only."""

    def infer(self, x: TensorType) -> TensorType:
        check_float(x)
        return x.without_contents()


class Rounder(FloatUnary):
    """Leaves whole numbers as they are."""

    def infer(self, x: TensorType) -> TensorType:
        check_float(x)
        return x


@frozen
class Cast(Elementwise):
    """Floats go to integers towards zero; integers wrap; anything but zero is true."""

    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        return x.with_dtype(self.dtype).with_contents(None if self.dtype is DType.BOOL else x.contents)


@frozen
class BitCast(Elementwise):
    """The same bits as another type of equal width."""

    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        require(x.dtype.bits == self.dtype.bits, f"{x.dtype} and {self.dtype} differ in width")
        return x.with_dtype(self.dtype)


class Neg(Unary):
    """-x."""

    def infer(self, x: TensorType) -> TensorType:
        return x.with_contents(x.contents and [None if item is None else -item for item in x.contents])


class Not(Unary):
    """Logical negation."""

    def infer(self, x: TensorType) -> TensorType:
        require(x.dtype is DType.BOOL, f"the operand is {x}, but must be bool")
        return x.with_contents(x.contents and [None if item is None else 1 - item for item in x.contents])


class FloatTest(Elementwise):
    """A question about a float."""

    def infer(self, x: TensorType) -> TensorType:
        check_float(x)
        return x.with_dtype(DType.BOOL)


class IsNaN(FloatTest):
    """Whether x is NaN."""


class IsInf(FloatTest):
    """Whether x is infinite, with either sign."""


class Abs(Unary):
    """|x|."""


class Sign(Unary):
    """-1, 0 or 1."""


class BitNot(Unary):
    """~x, for integers."""


class Floor(Rounder):
    """Round down."""


class Ceil(Rounder):
    """Round up."""


class Round(Rounder):
    """Round to the nearest, ties to even."""


class Sqrt(FloatUnary):
    """The square root."""


class Rsqrt(FloatUnary):
    """1 / sqrt(x)."""


class Reciprocal(FloatUnary):
    """1 / x."""


class Exp(FloatUnary):
    """e^x."""


class Expm1(FloatUnary):
    """e^x - 1, accurate near 0."""


class Log(FloatUnary):
    """The natural logarithm."""


class Log1p(FloatUnary):
    """log(1 + x), accurate near 0."""


class Erf(FloatUnary):
    """The error function."""


class Sin(FloatUnary):
    """The sine."""


class Cos(FloatUnary):
    """The cosine."""


class Tan(FloatUnary):
    """The tangent."""


class Asin(FloatUnary):
    """The inverse sine."""


class Acos(FloatUnary):
    """The inverse cosine."""


class Atan(FloatUnary):
    """The inverse tangent."""


class Sinh(FloatUnary):
    """The hyperbolic sine."""


class Cosh(FloatUnary):
    """The hyperbolic cosine."""


class Tanh(FloatUnary):
    """The hyperbolic tangent."""


class Asinh(FloatUnary):
    """The inverse hyperbolic sine."""


class Acosh(FloatUnary):
    """The inverse hyperbolic cosine."""


class Atanh(FloatUnary):
    """The inverse hyperbolic tangent."""


class Relu(Unary):
    """max(x, 0), which has the bounds of a Clip."""

    low = 0.0
    high = math.inf


class Sigmoid(FloatUnary):
    """1 / (1 + e^-x)."""


class Swish(FloatUnary):
    """x sigmoid(x)."""


class HardSwish(FloatUnary):
    """x clip(x / 6 + 1/2, 0, 1)."""


class Softplus(FloatUnary):
    """log(1 + e^x)."""


class Softsign(FloatUnary):
    """x / (1 + |x|)."""


class Mish(FloatUnary):
    """x tanh(softplus(x))."""


@frozen
class Clip(Unary):
    """min(max(x, low), high), with low <= high. An open side is infinite."""

    low: float
    high: float


@frozen
class LeakyRelu(FloatUnary):
    """x, or alpha x below zero."""

    alpha: float


@frozen
class Elu(FloatUnary):
    """x, or alpha (e^x - 1) below zero."""

    alpha: float = 1.0


@frozen
class HardSigmoid(FloatUnary):
    """clip(alpha x + beta, 0, 1)."""

    alpha: float
    beta: float


@frozen
class Gelu(FloatUnary):
    """x (1 + erf(x / sqrt 2)) / 2, or its usual approximation with tanh."""

    approximate: bool = False

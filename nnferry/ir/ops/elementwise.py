"""Functions of two or three elements. The operands broadcast as in NumPy, and have one type."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from nnferry.ir.dims import Dim, is_nonnegative
from nnferry.ir.op import require, same_dtype
from nnferry.ir.ops.unary import Elementwise
from nnferry.ir.types import DType, TensorType, broadcast


class Binary(Elementwise):
    """Two operands."""

    is_commutative: ClassVar[bool] = False

    def result_dtype(self, operands: DType) -> DType:
        return operands

    def on_sizes(self, a: Dim, b: Dim, dtype: DType) -> Dim | None:
        """The result for two whole numbers, where it is one too."""
        return None

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        result = TensorType(self.result_dtype(same_dtype(a, b)), broadcast(a.shape, b.shape))
        if a.contents is None or b.contents is None or not result.can_hold_contents:
            return result
        pairs = zip(*(side.flat for side in np.broadcast_arrays(a.elements(), b.elements())))
        items = [None if x is None or y is None else self.on_sizes(x, y, a.dtype) for x, y in pairs]
        # A float zero may be negative.
        return result.with_contents(None if item == 0 and result.is_float else item for item in items)


class Add(Binary):
    """a + b."""

    is_commutative = True

    def on_sizes(self, a: Dim, b: Dim, dtype: DType) -> Dim | None:
        return a + b


class Sub(Binary):
    """a - b."""

    def on_sizes(self, a: Dim, b: Dim, dtype: DType) -> Dim | None:
        return a - b


class Mul(Binary):
    """a b."""

    is_commutative = True

    def on_sizes(self, a: Dim, b: Dim, dtype: DType) -> Dim | None:
        return a * b


class Div(Binary):
    """a / b; integers round towards zero."""

    def on_sizes(self, a: Dim, b: Dim, dtype: DType) -> Dim | None:
        if b == 0 or not (is_nonnegative(a) and is_nonnegative(b)):
            return None
        return a // b if dtype.is_integer or a // b * b == a else None


class FloorDiv(Binary):
    """a / b, rounded down."""

    def on_sizes(self, a: Dim, b: Dim, dtype: DType) -> Dim | None:
        return a // b if isinstance(b, int) and b > 0 else None


class Mod(Binary):
    """The remainder with the sign of b, as Python's %."""

    def on_sizes(self, a: Dim, b: Dim, dtype: DType) -> Dim | None:
        return a - a // b * b if isinstance(b, int) and b > 0 and isinstance(a, int) else None


class Max(Binary):
    """The greater."""

    is_commutative = True

    def on_sizes(self, a: Dim, b: Dim, dtype: DType) -> Dim | None:
        return a if is_nonnegative(a - b) else b if is_nonnegative(b - a) else None


class Min(Binary):
    """The lesser."""

    is_commutative = True

    def on_sizes(self, a: Dim, b: Dim, dtype: DType) -> Dim | None:
        return b if is_nonnegative(a - b) else a if is_nonnegative(b - a) else None


class Rem(Binary):
    """The remainder with the sign of a, as C's fmod."""


class Pow(Binary):
    """a to the power of b."""


class Atan2(Binary):
    """The angle of the point (b, a)."""


class SquaredDifference(Binary):
    """(a - b)^2."""


class PRelu(Binary):
    """a, or a b where a is below zero."""


class BitAnd(Binary):
    """a & b, for integers."""


class BitOr(Binary):
    """a | b, for integers."""


class BitXor(Binary):
    """a ^ b, for integers."""


class ShiftLeft(Binary):
    """a << b."""


class ShiftRight(Binary):
    """a >> b, keeping the sign of a signed type."""


class Logical(Binary):
    """Two bool operands."""

    is_commutative = True

    def result_dtype(self, operands: DType) -> DType:
        require(operands is DType.BOOL, f"the operands are {operands}, but must be bool")
        return operands


class And(Logical):
    """Both."""


class Or(Logical):
    """Either."""


class Xor(Logical):
    """One and not the other."""


class Comparison(Binary):
    """A bool result."""

    # The result where a is below, equal to and above b.
    answers: ClassVar[tuple[int, int, int]]

    def result_dtype(self, operands: DType) -> DType:
        return DType.BOOL

    def on_sizes(self, a: Dim, b: Dim, dtype: DType) -> Dim | None:
        possible = (not is_nonnegative(a - b), True, not is_nonnegative(b - a))
        if is_nonnegative(a - b - 1) or is_nonnegative(b - a - 1):
            possible = (possible[0], False, possible[2])
        answers = {answer for answer, can in zip(self.answers, possible) if can}
        return answers.pop() if len(answers) == 1 else None


class Equal(Comparison):
    """a == b."""

    answers = (0, 1, 0)


class NotEqual(Comparison):
    """a != b."""

    answers = (1, 0, 1)


class Less(Comparison):
    """a < b."""

    answers = (1, 0, 0)


class LessEqual(Comparison):
    """a <= b."""

    answers = (1, 1, 0)


class Greater(Comparison):
    """a > b."""

    answers = (0, 0, 1)


class GreaterEqual(Comparison):
    """a >= b."""

    answers = (0, 1, 1)


class Where(Elementwise):
    """a where the condition holds, b elsewhere."""

    def infer(self, condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
        require(condition.dtype is DType.BOOL, f"the condition is {condition}, but must be bool")
        result = TensorType(same_dtype(a, b), broadcast(condition.shape, a.shape, b.shape))
        if condition.contents is None or not all(t.can_hold_contents for t in (result, a, b)):
            return result
        sides = np.broadcast_arrays(condition.elements(), a.elements(), b.elements())
        return result.with_contents({1: x, 0: y}.get(c) for c, x, y in zip(*(side.flat for side in sides)))

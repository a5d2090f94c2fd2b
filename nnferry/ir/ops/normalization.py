"""Normalizations. Batch norm at inference is only a Mul and an Add, and is imported as those."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.ir.op import AlongAxis, OverAxes, Permuted, Spatial, check_axes, check_float, require, same_dtype
from nnferry.ir.types import Perm, TensorType, broadcast
from nnferry.support.records import frozen


class NormalizeAxis(AlongAxis):
    """A float result of the operand's shape."""

    def infer(self, x: TensorType) -> TensorType:
        check_float(x)
        check_axes(x, self.axis)
        return x.without_contents()


class Softmax(NormalizeAxis):
    """e^x over its sum along the axis."""


class LogSoftmax(NormalizeAxis):
    """The logarithm of Softmax."""


@frozen
class L2Normalize(NormalizeAxis):
    """x / max(norm of x along the axis, epsilon)."""

    epsilon: float


@frozen
class LocalResponseNorm(NormalizeAxis):
    """x / (bias + alpha s)^beta, where s sums the squares from (size - 1) // 2 before to size // 2 after."""

    size: int
    alpha: float
    beta: float
    bias: float


@frozen
class InstanceNorm(Spatial):
    """(x - mean) / sqrt(variance + epsilon) over the spatial axes. Operands: x, and scale and bias by channel."""

    epsilon: float

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        check_float(x)
        same_dtype(x, scale, bias)
        require(x.rank >= 3, f"{x} has no spatial axis")
        by_channel = x.with_shape((self.layout.split(x.shape)[1],))
        require(by_channel.admits(scale) and by_channel.admits(bias), f"{scale} and {bias} do not fit {x}")
        return x.without_contents()


@frozen
class LayerNorm(OverAxes):
    """(x - mean) / sqrt(variance + epsilon) over the axes. Operands: x, and a scale and bias that broadcast to it."""

    epsilon: float

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        check_float(x)
        same_dtype(x, scale, bias)
        self.check(x)
        require(x.admits(x.with_shape(broadcast(x.shape, scale.shape, bias.shape))), f"{scale} does not fit {x}")
        return x.without_contents()

    def permuted(self, perm: Perm, inputs: Sequence[TensorType]) -> Permuted | None:
        return Permuted.every(self.moved(perm), inputs)


@frozen
class RmsNorm(OverAxes):
    """x / sqrt(mean of x^2 + epsilon) over the axes. Operands: x, and a scale that broadcasts to it."""

    epsilon: float

    def infer(self, x: TensorType, scale: TensorType) -> TensorType:
        return LayerNorm(self.axes, self.epsilon).infer(x, scale, scale)

    def permuted(self, perm: Perm, inputs: Sequence[TensorType]) -> Permuted | None:
        return Permuted.every(self.moved(perm), inputs)

"""The executor's own operator: elementwise steps that run band by band, right after whatever makes their input."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnferry.executor.bands import Stage, through
from nnferry.executor.kernels.convolution import adding, convolve
from nnferry.executor.kernels.elementwise import UFUNCS
from nnferry.executor.kernels.normalization import standardizing
from nnferry.executor.registry import kernel, kernel_of
from nnferry.ir import Array, Op, TensorType, ops
from nnferry.support.records import frozen

_ZERO = np.zeros((), np.float32)


@frozen
class Link:
    """A binary operator takes one more of the chain's operands, which is its first if `is_swapped`."""

    op: ops.Unary | ops.Binary
    is_swapped: bool = False


@frozen
class Chain(Op):
    """Operands: those of `head`, or without one the first value, and then those of the links.

    All are float32 with channels last, and no link changes the shape.
    """

    head: ops.Conv | ops.InstanceNorm | None
    links: tuple[Link, ...]

    @property
    def link_operands(self) -> int:
        return sum(isinstance(link.op, ops.Binary) for link in self.links)

    def infer(self, *operands: TensorType) -> TensorType:
        own = operands[: len(operands) - self.link_operands]
        return own[0].without_contents() if self.head is None else self.head.infer(*own)


@kernel(Chain)
def chain(op: Chain, *operands: Array) -> Array:
    count = len(operands) - op.link_operands
    (x, *parameters), others = operands[:count], iter(operands[count:])
    stages = [_stage(link, next(others) if isinstance(link.op, ops.Binary) else _ZERO) for link in op.links]
    if isinstance(op.head, ops.Conv):
        filters, bias = (*parameters, None)[:2]
        assert filters is not None
        return convolve(x, filters, op.head.window, op.head.groups, [*adding(bias), *stages])
    if op.head is not None:
        stages[:0] = standardizing(x, op.head.epsilon, *parameters)
    return through(x, stages)


def _stage(link: Link, operand: Array) -> Stage:
    op = link.op
    if isinstance(op, ops.PRelu) and not link.is_swapped and operand.size and 0 < operand.min() <= operand.max() <= 1:
        return Stage(lambda x, slope, out: np.maximum(x, x * slope, out=out), operand)
    may_be_infinite = isinstance(op, ops.PRelu) and (link.is_swapped or not np.isfinite(operand).all())
    direct = None if may_be_infinite else _direct(op)
    if direct is not None:
        return Stage((lambda x, other, out: direct(other, x, out=out)) if link.is_swapped else direct, operand)
    function = kernel_of(op)

    def apply(x: Array, other: Array, out: Array) -> None:
        arguments = (x,) if isinstance(op, ops.Unary) else (other, x) if link.is_swapped else (x, other)
        out[...] = function(op, *arguments)

    return Stage(apply, operand)


def _direct(op: Op) -> Callable[..., object] | None:
    """A form that writes its result in place. A unary operator's second operand is zeros."""
    if isinstance(op, ops.Clip):
        return lambda x, _, out: x.clip(op.low, op.high, out=out)
    if isinstance(op, ops.PRelu):
        return _prelu
    return np.maximum if isinstance(op, ops.Relu) else np.divide if isinstance(op, ops.Div) else UFUNCS.get(type(op))


def _prelu(x: Array, slope: Array, out: Array) -> None:
    negative = x.clip(-np.inf, 0)
    negative *= slope
    x.clip(0, np.inf, out=out)
    out += negative

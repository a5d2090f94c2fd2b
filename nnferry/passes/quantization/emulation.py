"""Quantization on a back end without integer kernels: float arithmetic that rounds as the model does."""

from __future__ import annotations

from nnferry.ir import Builder, DType, Graph, Node, Op, Value, ops
from nnferry.passes.bounds import Bounds
from nnferry.passes.engine import rewrite
from nnferry.passes.quantization.lifting import lifted
from nnferry.passes.quantization.parameters import parameters_of
from nnferry.passes.rules import RewriteLog, rule

# From here to twice as much, float32 has whole numbers only.
_FIRST_WHOLE = 2.0**23


def emulate_rounding(graph: Graph, log: RewriteLog) -> None:
    """Leave no integer tensor between a Quantize and a Dequantize."""
    rewrite(graph, [_lift])
    rewrite(graph, [_rounded_steps], log)


@rule(Op)
def _lift(node: Node, b: Builder) -> list[Value] | None:
    return lifted(node, b)


@rule(ops.Dequantize, description="quantization as float arithmetic")
def _rounded_steps(node: Node, b: Builder) -> Value | None:
    """With equal parameters on both sides, the zero point only moves the limits."""
    rounding = node.inputs[0].node
    q = parameters_of(rounding, ops.Quantize)
    steps = _steps(b, rounding) if rounding and q and q == parameters_of(node) else None
    return None if q is None or steps is None else b.cast(b.mul(steps, q.scales[0]), node.output.dtype)


@rule(ops.Quantize, description="quantization as float arithmetic", order=-1)
def clipped_before_rounding(node: Node, b: Builder) -> Value | None:
    steps, zero_point = _steps(b, node), node.inputs[2]
    return None if steps is None else b.cast(b.add(steps, b.cast(zero_point, DType.FLOAT32)), zero_point.dtype)


def _steps(b: Builder, quantize: Node) -> Value | None:
    """The result less its zero point. It is clipped first, so that the bounds of what is rounded are known."""
    q = parameters_of(quantize)
    if q is None or q.axis is not None or q.dtype.bits > 16:
        return None
    (scale,), (zero_point,), (low, high) = q.scales, q.zero_points, q.dtype.limits
    steps = b.div(b.cast(quantize.inputs[0], DType.FLOAT32), scale)
    return b.emit(ops.Round(), b.clip(steps, low - zero_point, high - zero_point))


@rule(ops.Round, description="Round as a sum that has no room for fractions", order=-1)
def round_by_addition(node: Node, b: Builder) -> Value | None:
    """Only for a back end that neither reorders sums nor computes them more exactly than float32."""
    (x,), limit = node.inputs, _FIRST_WHOLE / 2
    if x.dtype is not DType.FLOAT32 or not Bounds().is_within(x, (-limit, limit)):
        return None
    shift = _FIRST_WHOLE + limit
    return b.sub(b.add(x, shift), shift)

"""Turns a quantized model into a float one."""

from __future__ import annotations

import math

from nnferry.executor.registry import evaluate
from nnferry.ir import Builder, DType, Model, Node, Op, Value, Weights, ops
from nnferry.passes.engine import rewrite
from nnferry.passes.quantization.arithmetic import rescaled, saturated
from nnferry.passes.quantization.lifting import lifted
from nnferry.passes.quantization.parameters import parameters_of, real_range
from nnferry.passes.rules import rule

_RANGES: dict[type[Op], tuple[float, float]] = {
    ops.Sigmoid: (0, 1),
    ops.Softmax: (0, 1),
    ops.Tanh: (-1, 1),
}
_MAX_LOOKED_THROUGH = 16


def dequantize(model: Model) -> None:
    """Make weights float and stop rounding activations, in place. Integer inputs and outputs keep their types."""
    rewrite(model.graph, [rule(Op)(lifted)])
    rewrite(model.graph, [_expand_weights, _keep_only_saturation])
    if any(isinstance(node.op, ops.Affine) for node in model.graph.walk()):
        model.notices.append("integer inputs and outputs are still converted; --io-type float32 makes them float")


@rule(ops.Dequantize, ops.FakeQuantize)
def _expand_weights(node: Node, b: Builder) -> Value | None:
    operands = list(node.inputs)
    if not all(value.is_constant for value in operands):
        return None
    y = node.output
    weights = Weights(y.dtype, y.type.static_shape, lambda: evaluate(node, [value.array() for value in operands])[0])
    return b.constant(weights, name=operands[0].name)


@rule(ops.Dequantize, ops.FakeQuantize, order=1)
def _keep_only_saturation(node: Node, b: Builder) -> Value | None:
    """Quantized models often leave a ReLU or ReLU6 to the range, so the range must stay."""
    if isinstance(node.op, ops.FakeQuantize):
        return rescaled(b, *node.inputs) if node.op.levels >= 2**4 - 1 else None
    rounding = node.inputs[0].node
    if rounding is None or not isinstance(rounding.op, ops.Quantize) or rounding.output.dtype.bits > 16:
        return None
    x, q = rounding.inputs[0], parameters_of(rounding)
    if q is None or q.axis is not None or q != parameters_of(node):
        return saturated(b, rounding, node)
    (low, high), (least, greatest), (step,) = real_range(q), _range_of(x), q.scales
    if low - step <= least and greatest <= high + step:
        return x
    high = 6.0 if low == 0 and abs(high - 6) < step and x.dtype is DType.FLOAT32 else high
    inner = x.node.inputs[0] if x.node and isinstance(x.node.op, ops.Relu | ops.Clip) else x
    low, high = min(max(low, least), high), max(min(high, greatest), low)
    return b.emit(ops.Clip(low, high), inner)


def _range_of(x: Value) -> tuple[float, float]:
    for _ in range(_MAX_LOOKED_THROUGH):
        if x.node is None:
            break
        op = x.node.op
        if isinstance(op, ops.Relu | ops.Clip):
            return op.low, op.high
        if (q := parameters_of(x.node, ops.Dequantize)) and q.axis is None:
            return real_range(q)
        if not (op.moves_data or isinstance(op, ops.MaxPool)):
            return _RANGES.get(type(op), (-math.inf, math.inf))
        x = x.node.inputs[0]
    return -math.inf, math.inf

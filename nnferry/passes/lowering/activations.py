"""Activations in simpler terms."""

from __future__ import annotations

import math

from nnferry.ir import Builder, Node, Value, ops
from nnferry.ir.queries import uniform_value
from nnferry.passes.canonical.identities import uniform_slope_to_leaky_relu
from nnferry.passes.lowering.support import LAST_RESORT, SLOWER
from nnferry.passes.rules import rule


@rule(ops.Relu, description="Relu as a maximum")
def relu_as_maximum(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    return x if x.dtype.is_unsigned else b.maximum(x, 0)


@rule(ops.Clip)
def clip_as_relu(node: Node, b: Builder) -> Value | None:
    return b.emit(ops.Relu(), *node.inputs) if node.op == ops.Clip(0, math.inf) else None


@rule(ops.Clip, description="Clip as a maximum and a minimum")
def clip_as_extremes(node: Node, b: Builder) -> Value:
    op, (x,) = node.op_as(ops.Clip), node.inputs
    lowest, highest = x.dtype.extremes
    if op.low > lowest:
        x = b.maximum(x, min(op.low, highest))
    return b.minimum(x, max(op.high, lowest)) if op.high < highest else x


@rule(ops.Max, ops.Min, description="a maximum or minimum with a constant as Clip")
def extreme_as_clip(node: Node, b: Builder) -> Value | None:
    for x, other in (node.inputs, node.inputs[::-1]):
        bound = uniform_value(other)
        if bound is not None and x.dtype.is_float and x.type == node.output.type:
            return b.clip(x, bound, math.inf) if isinstance(node.op, ops.Max) else b.clip(x, -math.inf, bound)
    return None


@rule(ops.LeakyRelu, description="LeakyRelu as PRelu")
def leaky_relu_as_prelu(node: Node, b: Builder) -> Value:
    return b.emit(ops.PRelu(), *node.inputs, node.op_as(ops.LeakyRelu).alpha)


@rule(ops.PRelu, description="PRelu with one slope as LeakyRelu")
def prelu_as_leaky_relu(node: Node, b: Builder) -> list[Value] | None:
    return uniform_slope_to_leaky_relu(node, b)


@rule(ops.PRelu, description="PRelu as max(x, 0) + slope min(x, 0)", order=SLOWER)
def prelu_by_halves(node: Node, b: Builder) -> Value:
    x, slope = node.inputs
    if slope.is_constant and x.dtype.is_float and ((slope.array() > 0) & (slope.array() <= 1)).all():
        return b.maximum(x, b.mul(x, slope))
    return b.add(b.emit(ops.Relu(), x), b.mul(b.minimum(x, 0), slope))


@rule(ops.Elu, description="Elu with its alpha apart")
def elu_with_unit_alpha(node: Node, b: Builder) -> Value | None:
    alpha, (x,) = node.op_as(ops.Elu).alpha, node.inputs
    return None if alpha == 1 else b.emit(ops.PRelu(), b.emit(ops.Elu(), x), alpha)


@rule(ops.Elu, description="Elu by Exp", order=SLOWER)
def elu_by_exp(node: Node, b: Builder) -> Value | None:
    (x,) = node.inputs
    if node.op != ops.Elu():
        return None
    return b.add(b.emit(ops.Relu(), x), b.sub(b.emit(ops.Exp(), b.minimum(x, 0)), 1))


@rule(ops.Sigmoid, description="Sigmoid by Exp")
def sigmoid_by_exp(node: Node, b: Builder) -> Value:
    return b.div(1, b.add(b.emit(ops.Exp(), b.emit(ops.Neg(), *node.inputs)), 1))


@rule(ops.Tanh, description="Tanh by Sigmoid", order=LAST_RESORT)
def tanh_by_sigmoid(node: Node, b: Builder) -> Value:
    return b.sub(b.mul(b.emit(ops.Sigmoid(), b.mul(node.inputs[0], 2)), 2), 1)


@rule(ops.Swish, description="Swish as x sigmoid(x)")
def swish(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    return b.mul(x, b.emit(ops.Sigmoid(), x))


@rule(ops.HardSwish, description="HardSwish as x HardSigmoid(x)")
def hard_swish(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    return b.mul(x, b.emit(ops.HardSigmoid(1 / 6, 0.5), x))


@rule(ops.HardSigmoid, description="HardSigmoid as a clipped line")
def hard_sigmoid(node: Node, b: Builder) -> Value:
    op, (x,) = node.op_as(ops.HardSigmoid), node.inputs
    if op.alpha <= 0:
        return b.clip(b.add(b.mul(x, op.alpha), op.beta), 0, 1)
    # A clip to 0..6 is the one that back ends fuse into the addition.
    return b.mul(b.clip(b.add(x if op.alpha == 1 / 6 else b.mul(x, 6 * op.alpha), 6 * op.beta), 0, 6), 1 / 6)


@rule(ops.Softplus, description="Softplus by Exp and Log")
def softplus(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    decay = b.emit(ops.Exp(), b.emit(ops.Neg(), b.emit(ops.Abs(), x)))
    return b.add(b.emit(ops.Relu(), x), b.emit(ops.Log1p(), decay))


@rule(ops.Softsign, description="Softsign as x / (1 + |x|)")
def softsign(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    return b.div(x, b.add(b.emit(ops.Abs(), x), 1))


@rule(ops.Mish, description="Mish as x tanh(softplus(x))")
def mish(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    return b.mul(x, b.emit(ops.Tanh(), b.emit(ops.Softplus(), x)))


@rule(ops.Gelu, description="Gelu by its formula")
def gelu(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    if node.op_as(ops.Gelu).approximate:
        slope = math.sqrt(2 / math.pi)
        gate = b.emit(ops.Tanh(), b.mul(x, b.add(b.mul(b.mul(x, x), 0.044715 * slope), slope)))
    else:
        gate = b.emit(ops.Erf(), b.mul(x, math.sqrt(0.5)))
    return b.mul(b.mul(x, 0.5), b.add(gate, 1))

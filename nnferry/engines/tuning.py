"""Rewrites that make a graph faster in our executor, and nowhere else."""

from __future__ import annotations

from nnferry.executor.kernels.chains import Chain, Link
from nnferry.executor.registry import evaluate
from nnferry.ir import Builder, DType, Layout, Node, Value, Weights, ops
from nnferry.passes.rules import rule

# In elements. A smaller tensor fits the cache as it is.
_MIN_CHAINED = 2**15
_MAX_LINKS = 8


@rule(ops.Dequantize, ops.FakeQuantize)
def expand_weights(node: Node, b: Builder) -> Value | None:
    """As a constant, the float form is computed when it is loaded, and not in every run."""
    if not all(value.is_constant for value in node.inputs):
        return None
    operands, result = list(node.inputs), node.output.type
    return b.constant(
        Weights(result.dtype, result.static_shape, lambda: evaluate(node, [value.array() for value in operands])[0])
    )


@rule(ops.Unary, ops.Binary)
def chain_elementwise(node: Node, b: Builder) -> Value | None:
    """Join the node to what makes one of its operands, or start a chain with it."""
    op, result = node.op, node.output.type
    assert isinstance(op, ops.Unary | ops.Binary)
    is_large = result.rank > 2 if not isinstance(result.size, int) else result.size >= _MIN_CHAINED
    # Pow is faster whole, where it sees that its exponent is one number.
    if result.dtype is not DType.FLOAT32 or not is_large or isinstance(op, ops.Pow):
        return None
    starts = [(position, *_chain_of(x)) for position, x in enumerate(node.inputs) if x.type == result]
    if not starts:
        return None
    position, chain, operands = max(starts, key=lambda start: (start[1].head is not None, len(start[1].links)))
    others = [x for index, x in enumerate(node.inputs) if index != position]
    return b.emit(Chain(chain.head, (*chain.links, Link(op, position == 1))), *operands, *others)


def _chain_of(x: Value) -> tuple[Chain, list[Value]]:
    """The chain that gives x, with its operands. It is empty where x must exist as a tensor of its own."""
    if x.node is not None and x.sole_user is not None:
        op = x.node.op
        if isinstance(op, Chain) and len(op.links) < _MAX_LINKS:
            return op, x.node.inputs
        if isinstance(op, ops.Conv | ops.InstanceNorm) and op.layout is Layout.CHANNELS_LAST:
            return Chain(op, ()), x.node.inputs
    return Chain(None, ()), [x]

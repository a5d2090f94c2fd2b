"""Constant folding, done as nodes are built."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

from nnferry.errors import InvalidModelError
from nnferry.executor.registry import evaluate, has_kernel
from nnferry.ir import Array, Builder, DType, Node, Value, Weights, ops
from nnferry.ir.types import axis_after_reshape

# In elements. A result may be this large, or as large as its operands together.
MAX_GROWTH = 2**18
# fp16 weights up to this size may become float32 by folding; larger ones keep the operator beside them.
MAX_WIDENED = 4096
# Folding stays cheap next to running the model.
_MAX_MULTIPLY_ADDS = 2**28
# Larger results are computed when they are written, so that they never are all in memory together.
_MAX_EAGER = 2**20
_MAX_POSTPONED_DEPTH = 6


class FoldingBuilder(Builder):
    """Gives constants in place of nodes whose operands are all constant. Never expands compressed weights."""

    def simplified(self, node: Node) -> list[Value]:
        for value in node.inputs:
            if value.weights is None:
                return (node.op.moves_data and self._moved_in_quantized_form(node)) or super().simplified(node)
        return self._folded(node) or super().simplified(node)

    def transpose(self, x: Value, perm: Iterable[int]) -> Value:
        """A change of layout transposes every filter, so constants take a short cut."""
        order, weights = tuple(map(int, perm)), x.weights
        axes = list(range(x.rank))
        if weights is None or list(order) == axes or sorted(order) != axes or weights.depth >= _MAX_POSTPONED_DEPTH:
            return super().transpose(x, order)
        return self.constant(weights.transposed(order))

    def _folded(self, node: Node) -> list[Value] | None:
        op, operands = node.op, [value.weights for value in node.inputs if value.weights is not None]
        if isinstance(op, ops.Dequantize | ops.FakeQuantize) or op.regions or not op.is_pure:
            return None
        if op == ops.Cast(DType.FLOAT32) and operands[0].dtype in (DType.FLOAT16, DType.BFLOAT16):
            return [self.constant(operands[0].widened(), name=node.inputs[0].name)]
        if isinstance(op, ops.Transpose) and operands[0].depth < _MAX_POSTPONED_DEPTH:
            return [self.constant(operands[0].transposed(op.perm))]
        if isinstance(op, ops.Reshape) and _only_changes_shape(node):
            return [self.constant(operands[0].reshaped(node.output.type.static_shape))]
        if not has_kernel(op) or not _is_affordable(node, operands):
            return None
        copied = operands if isinstance(op, ops.Concat) else operands[:1] if op.moves_data else []
        half = copied[0].half if len({weights.half for weights in copied}) == 1 else None
        if not half and any(w.half and math.prod(w.shape) > MAX_WIDENED for w in operands):
            return None

        def compute() -> list[Array]:
            try:
                return evaluate(node, [weights.array() for weights in operands])
            except IndexError as error:
                if not isinstance(op, ops.INDEXING):  # inference cannot check their indices
                    raise
                raise InvalidModelError(f"{op.name} fails on its constant operands: {error}") from error

        first = node.outputs[0].type
        depth = 1 + max((weights.depth for weights in operands), default=0)
        is_large = len(node.outputs) == 1 and first.is_static and math.prod(first.static_shape) > _MAX_EAGER
        if is_large and depth <= _MAX_POSTPONED_DEPTH:
            results = [Weights(first.dtype, first.static_shape, lambda: compute()[0], half=half, depth=depth)]
        else:
            results = [Weights.of(array, value.dtype, half=half) for array, value in zip(compute(), node.outputs)]
        return [self.constant(weights) for weights in results]

    def _moved_in_quantized_form(self, node: Node) -> list[Value] | None:
        """Rearrange quantized weights as integers, so that they stay directly before their user."""
        op, (x, *settings) = node.op, node.inputs
        dequantized = x.made_by(ops.Dequantize)
        if dequantized is None or not all(value.is_constant for value in (*dequantized[1], *settings)):
            return None
        dequantize, (integers, scale, zero_point) = dequantized
        if dequantize.block:
            return self._moved_with_blocks(node, dequantize, dequantized[1])
        if dequantize.axis is not None:
            axis = _axis_after(node, dequantize.axis)
            if axis is None:
                return None
            dequantize = replace(dequantize, axis=axis)
        moved = self.emit_all(op, integers, *settings)
        if not all(value.is_constant for value in moved):
            return None
        return [self.emit(dequantize, value, scale, zero_point) for value in moved]

    def _moved_with_blocks(self, node: Node, dequantize: ops.Dequantize, operands: list[Value]) -> list[Value] | None:
        """The parameters move with the integers, as long as every block stays a run along one axis."""
        op, (integers, *parameters), axis, block = node.op, operands, dequantize.axis, dequantize.block
        assert axis is not None and block is not None
        if isinstance(op, ops.Transpose):
            moved = [self.transpose(value, op.perm) for value in operands]
            return [self.emit(replace(dequantize, axis=op.perm.index(axis)), *moved)]
        if not isinstance(op, ops.Reshape) or not _only_changes_shape(node):
            return None
        before, after = integers.type.static_shape, node.output.type.static_shape
        stride = math.prod(before[axis + 1 :])
        fits = (n for n, size in enumerate(after) if size % block == 0 and math.prod(after[n + 1 :]) == stride)
        if before[axis] % block or (axis := next(fits, None)) is None:
            return None
        by_block = [size // block if n == axis else size for n, size in enumerate(after)]
        moved = [self.reshape(integers, after), *(self.reshape(value, by_block) for value in parameters)]
        return [self.emit(replace(dequantize, axis=axis), *moved)]


def _only_changes_shape(reshape: Node) -> bool:
    x, y = reshape.inputs[0].type, reshape.output.type
    return y.is_static and x.size == y.size != 0


def _is_affordable(node: Node, operands: list[Weights]) -> bool:
    given = sum(math.prod(weights.shape) for weights in operands)
    types = [value.type for value in node.outputs]
    if not all(type.is_static for type in types):
        # The size depends on the data: safe only where the operands bound it.
        return isinstance(node.op, ops.NonZero | ops.Unique | ops.Slice) or _is_short_range(node)
    if isinstance(node.op, ops.Cast) and given > MAX_WIDENED and types[0].dtype.bits > operands[0].dtype.bits:
        return False
    work = node.op.multiply_adds(node.input_types, types)
    if isinstance(node.op, ops.Pool):
        work = types[0].size * math.prod(node.op.window.kernel)
    size = sum(math.prod(type.static_shape) for type in types)
    return isinstance(work, int) and work <= _MAX_MULTIPLY_ADDS and size <= max(given, MAX_GROWTH)


def _is_short_range(node: Node) -> bool:
    if not isinstance(node.op, ops.Range):
        return False
    start, stop, step = (value.array().item() for value in node.inputs)
    return bool(step and abs((stop - start) / step) <= MAX_GROWTH)


def _axis_after(node: Node, axis: int) -> int | None:
    """Where an axis of the first operand stands in the result, if the operator leaves it whole."""
    op, before, after = node.op, node.inputs[0].shape, node.outputs[0].shape
    if isinstance(op, ops.Transpose):
        return op.perm.index(axis)
    if isinstance(op, ops.Reshape):
        return axis_after_reshape(before, axis, after)
    if isinstance(op, ops.Reverse | ops.Slice):
        return None if axis in op.axes else axis
    if isinstance(op, ops.Split) or (isinstance(op, ops.Gather) and len(before) == len(after)):
        return None if axis == op.axis else axis
    return None

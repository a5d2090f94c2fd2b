"""Recognises an enlargement or a SpaceToDepth however it is cut and joined, by following each element's index."""

from __future__ import annotations

import math

import numpy as np

from nnferry.executor.registry import evaluate
from nnferry.ir import Array, Builder, Layout, Node, Op, Value, ops
from nnferry.passes.rules import rule

_MAX_NODES = 256
_MAX_ELEMENTS = 2**24  # float32 holds every index below this
_COPIES = ops.Concat | ops.Expand | ops.Tile


def _candidate(x: Value, result: Value) -> Op | None:
    """The operator that would give the result's shape from that of x."""
    if x.rank != 4 or not x.type.is_static or x.type.size == 0:
        return None
    for layout in Layout:
        (batch, depth, sizes), (new_batch, new_depth, new_sizes) = (
            layout.split(v.type.static_shape) for v in (x, result)
        )
        scales = tuple(new / old for old, new in zip(sizes, new_sizes))
        block = sizes[0] // max(new_sizes[0], 1)
        if (batch, depth) == (new_batch, new_depth) and all(s.is_integer() and s > 1 for s in scales):
            nearest = ops.Interpolation.NEAREST, ops.Coordinates.ASYMMETRIC, ops.NearestRounding.FLOOR
            return ops.Resize(layout.spatial_axes(4), *nearest, scales)
        deep = (batch, depth * block**2, *sizes)
        if block > 1 and deep == (new_batch, new_depth, *(size * block for size in new_sizes)):
            return ops.SpaceToDepth(layout, block, ops.BlockOrder.DCR)
    return None


def _data_operands(node: Node) -> list[Value] | None:
    if isinstance(node.op, ops.Concat):
        return node.inputs
    is_fixed = node.op.moves_data and all(value.is_constant for value in node.inputs[1:])
    return node.inputs[:1] if is_fixed else None


def _source_of(result: Value) -> tuple[Value, Op] | None:
    """The one tensor that all of the result's elements are copied from, and the operator that might do that."""
    found, seen, pending = None, {result}, [result]
    while pending and len(seen) < _MAX_NODES:
        value = pending.pop()
        if found is None and value is not result and (op := _candidate(value, result)):
            found = value, op
            continue
        operands = _data_operands(value.node) if value.node and value.type.is_static else None
        if operands is None or math.prod(value.type.static_shape) > _MAX_ELEMENTS or len(operands) > _MAX_NODES:
            return None
        pending += [x for x in dict.fromkeys(operands) if x not in seen]
        seen.update(operands)
    copies = any(isinstance(value.node.op, _COPIES) for value in seen if value.node and found and value is not found[0])
    return found if copies and not pending else None


def _traced(result: Value, known: dict[Value, Array]) -> Array:
    if result not in known:
        assert result.node is not None
        operands = [x.array() if x.is_constant else _traced(x, known) for x in result.node.inputs]
        known.update(zip(result.node.outputs, evaluate(result.node, operands)))
    return known[result]


@rule(ops.Reshape, ops.Concat, ops.Transpose, description="slices and copies as one Resize or SpaceToDepth", order=1)
def raise_rearrangement(node: Node, b: Builder) -> Value | None:
    result = node.output
    is_suitable = result.rank == 4 and result.type.is_static and result.dtype.is_float and result.dtype.bits >= 32
    found = _source_of(result) if is_suitable else None
    if found is None:
        return None
    x, op = found
    indices = np.arange(math.prod(x.type.static_shape), dtype=x.dtype.numpy).reshape(x.type.static_shape)
    raised = b.emit(op, x)
    wanted, given = _traced(result, {x: indices}), _traced(raised, {x: indices})
    if np.array_equal(wanted, given):
        return raised
    if not isinstance(op, ops.SpaceToDepth):
        return None
    # The same blocks in another order of channels, which the first pixel shows.
    axis = op.layout.channel_axis(4)
    have, want = (np.moveaxis(array, axis, -1)[0, 0, 0].tolist() for array in (given, wanted))
    position = {index: channel for channel, index in enumerate(have)}
    order = [position.get(index, 0) for index in want]
    return b.gather(raised, order, axis) if np.array_equal(wanted, given.take(order, axis)) else None

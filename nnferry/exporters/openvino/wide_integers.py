"""Finds the 64-bit integers that may not fit the 32 bits in which OpenVINO's plug-in for processors computes them.

Sizes, indices and what is computed from them fit. For other integers, a bound on the magnitude is carried forward.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from nnferry.ir import DType, Graph, Node, Value, ops
from nnferry.passes.refusal import Cause, Refusal
from nnferry.passes.target import Gap

_LIMIT = 2**31
_FAULT = "on a processor, OpenVINO computes 64-bit integers in 32 bits"
_INDEXING = (ops.Gather, ops.GatherElements, ops.GatherND, ops.ScatterElements, ops.ScatterND)
_SIZED = (ops.Expand, ops.Pad, ops.Reshape, ops.Resize, ops.Slice, ops.Tile, ops.TopK)
_ALWAYS_SIZES = (ops.Range, ops.Recurrent, ops.NonMaxSuppression, ops.RoiAlign)
_POSITIONS = (ops.ShapeOf, ops.ArgReduce, ops.ArgMaxPool, ops.NonZero, ops.NonMaxSuppression)
# Where the result is an index, the operands are about as small.
_KEEPING_SCALE = (ops.Add, ops.Sub, ops.Mul, ops.Neg, ops.Abs, ops.Max, ops.Min, ops.Clip, ops.Where, ops.Concat)
_ORDERING = (ops.Comparison, ops.Min, ops.Max)


def narrowing_gaps(graph: Graph) -> list[Gap]:
    """One gap that is not fatal, if any node may meet such an integer."""
    if not any(_is_wide(value) for node in graph.walk() for value in (*node.inputs, *node.outputs)):
        return []
    sizes = _sizes_and_indices(graph)
    ranks = {x.rank for x in graph.inputs if x in sizes and x.rank > 1}
    bounds = [0 if x in sizes else _input_bound(x, ranks) for x in graph.inputs]
    found: list[Node] = []
    _propagate(graph, bounds, sizes, found)
    if not found:
        return []
    name = found[0].sources[0].qualified_op if found[0].sources else found[0].op.name
    detail = f'{_FAULT}: {name} "{found[0].label}" is wrong for numbers beyond {_LIMIT - 1}'
    return [Gap(None, Refusal(Cause.PRECISION, detail), is_fatal=False)]


def narrowed_inputs(inputs: Mapping[str, ArrayLike]) -> list[str]:
    """A sentence for each array of integers that does not fit."""
    arrays = {name: np.asarray(given) for name, given in inputs.items()}
    return [
        f'{_FAULT}: the input "{name}" has numbers beyond {_LIMIT - 1}, so the result is wrong'
        for name, x in arrays.items()
        if x.dtype in (np.int64, np.uint64) and (x.min(initial=0) < -_LIMIT or x.max(initial=0) >= _LIMIT)
    ]


def _is_wide(value: Value) -> bool:
    return value.dtype in (DType.INT64, DType.UINT64)


def _type_bound(value: Value) -> float:
    return max(map(abs, value.dtype.limits)) if value.dtype.is_integer else math.inf if value.dtype.is_float else 0


def _input_bound(x: Value, ranks_of_ids: set[int]) -> float:
    """Beside token ids, an input of their rank is their mask. A single number is a setting, such as a sample rate."""
    if _is_wide(x) and x.rank in ranks_of_ids:
        return 0
    return _LIMIT if _is_wide(x) and x.type.size == 1 else _type_bound(x)


def _size_operands(node: Node) -> Iterator[Value]:
    op, operands = node.op, node.inputs
    if isinstance(op, _INDEXING):
        yield operands[1]
    elif isinstance(op, _SIZED):
        yield from operands[1:3]
    elif isinstance(op, _ALWAYS_SIZES):
        yield from (x for x in operands if x.dtype.is_integer)
    elif isinstance(op, ops.While):  # its counter and its limit
        yield from (x for x in operands if x.dtype.is_integer and x.type.size == 1)


def _sizes_and_indices(graph: Graph) -> set[Value]:
    """The integers that some node takes for sizes or indices, and those that they are made from."""
    pending = [x for node in graph.walk() for x in _size_operands(node)]
    outer = {
        inner: value
        for node in graph.walk()
        for region in node.op.regions
        for inner, value in zip(region.inputs[::-1], node.inputs[::-1])
    }
    found: set[Value] = set()
    while pending:
        value = pending.pop()
        if value in found or not value.dtype.is_integer:
            continue
        found.add(value)
        if value.node is None:
            pending += [outer[value]] if value in outer else []
        elif value.node.op.moves_data or isinstance(value.node.op, (*_KEEPING_SCALE, ops.Cast)):
            pending += value.node.inputs
    return found


def _propagate(graph: Graph, given: Sequence[float], sizes: set[Value], found: list[Node]) -> list[float]:
    """The bounds of the graph's outputs. A bound of 0 stands for a size, an index or a mask."""
    bounds = dict(zip(graph.inputs, given))

    def bound(value: Value, user: Node | None = None) -> float:
        if not value.is_constant:
            return bounds[value]
        if value in sizes or not value.dtype.is_integer or (user is not None and isinstance(user.op, _ORDERING)):
            return 0  # OpenVINO saturates a constant, which keeps its order
        array = value.array()
        return max(-int(array.min(initial=0)), int(array.max(initial=0)))

    for node in graph.nodes():
        operands = [bound(x, node) for x in node.inputs]
        inner = [_propagate(region, operands[-len(region.inputs) :], sizes, found) for region in node.op.regions]
        for index, y in enumerate(node.outputs):
            reach = max(each[index] for each in inner if index < len(each)) if inner else _bound(node, y, operands)
            bounds[y] = 0 if y in sizes or y.type.contents is not None else min(reach, _type_bound(y))
        met = [*zip(node.inputs, operands), *((y, bounds[y]) for y in node.outputs)]
        if not isinstance(node.op, ops.ShapeOf | ops.Opaque) and any(
            _is_wide(x) and reach > _LIMIT for x, reach in met
        ):
            found.append(node)
    return [bound(y) for y in graph.outputs]


def _bound(node: Node, y: Value, operands: list[float]) -> float:
    op, largest = node.op, max(operands, default=0)
    if isinstance(op, (*_POSITIONS, ops.Opaque)) or (
        isinstance(op, ops.TopK | ops.Unique) and y is not node.outputs[0]
    ):
        return 0
    if not y.dtype.is_integer:
        return math.inf if any(reach for x, reach in zip(node.inputs, operands) if not x.is_constant) else 0
    if not any(reach for x, reach in zip(node.inputs, operands) if not x.is_constant):
        return largest if largest > _LIMIT else 0
    if isinstance(op, ops.Add | ops.Sub):
        return sum(operands)
    if isinstance(op, ops.Mul):
        return math.prod(max(reach, 1) for reach in operands)
    if isinstance(op, ops.Pow | ops.ShiftLeft):
        return math.inf
    if isinstance(op, ops.Reduce | ops.Accumulate | ops.MatMul | ops.Linear):
        return largest if getattr(op, "kind", None) in (ops.Reduction.MAX, ops.Reduction.MIN) else 2 * largest
    return largest

"""Finds the 64-bit integers that may not fit the 32 bits in which OpenVINO's plug-in for processors computes them.

Sizes, indices and what is computed from them fit. For other integers, range analysis decides.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from nnferry.ir import DType, Graph, Node, Value, ops
from nnferry.passes.bounds import Bounds
from nnferry.passes.refusal import Cause, Refusal
from nnferry.passes.target import Gap

_LIMIT = 2**31
_FAULT = "on a processor, OpenVINO computes 64-bit integers in 32 bits"
_SIZED = (ops.Expand, ops.Pad, ops.Reshape, ops.Resize, ops.Slice, ops.Tile, ops.TopK)
_ALWAYS_SIZES = (ops.Range, ops.Recurrent, ops.NonMaxSuppression, ops.RoiAlign)
_POSITIONS = (ops.ShapeOf, ops.ArgReduce, ops.ArgMaxPool, ops.NonZero, ops.NonMaxSuppression, ops.Opaque)
# Where the result is an index, the operands are about as small.
_KEEPING_SCALE = (ops.Add, ops.Sub, ops.Mul, ops.Neg, ops.Abs, ops.Max, ops.Min, ops.Clip, ops.Where, ops.Concat)
_ORDERING = (ops.Comparison, ops.Min, ops.Max)


def narrowing_gaps(graph: Graph) -> list[Gap]:
    """One gap that is not fatal, if any node may meet such an integer."""
    if not any(_is_wide(value) for node in graph.walk() for value in (*node.inputs, *node.outputs)):
        return []
    node = next(_Search(graph).too_wide(graph), None)
    if node is None:
        return []
    name = node.sources[0].qualified_op if node.sources else node.op.name
    detail = f'{_FAULT}: {name} "{node.label}" is wrong for numbers beyond {_LIMIT - 1}'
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


def _size_operands(node: Node) -> Iterator[Value]:
    op, operands = node.op, node.inputs
    if isinstance(op, ops.INDEXING):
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


class _Search:
    """A size, an index or a mask is small. Range analysis takes it for 0 or 1, as its true bound says little."""

    def __init__(self, graph: Graph) -> None:
        self._bounds, self._small = Bounds(), _sizes_and_indices(graph)
        ranks_of_ids = {x.rank for x in graph.inputs if x in self._small and x.rank > 1}
        for x in graph.inputs:
            # Beside token ids, an input of their rank is their mask. A single number is a setting, such as a rate.
            if x in self._small or x.dtype is DType.BOOL or (_is_wide(x) and x.rank in ranks_of_ids):
                self._take_as_small(x)
            elif _is_wide(x) and x.type.size == 1:
                self._bounds.assume(x, DType.INT32.limits)

    def too_wide(self, graph: Graph) -> Iterator[Node]:
        for node in graph.nodes():
            for region in node.op.regions:
                for inner, outer in zip(region.inputs[::-1], node.inputs[::-1]):
                    self._pass_on([outer], inner)
                yield from self.too_wide(region)
            for index, y in enumerate(node.outputs):
                if self._gives_small(node, y):
                    self._take_as_small(y)
                elif node.op.regions:
                    regions = [node.op.body] if isinstance(node.op, ops.While) else node.op.regions
                    self._pass_on([region.outputs[index] for region in regions], y)
            # OpenVINO saturates a constant, which keeps its order.
            met = [x for x in node.inputs if not (x.is_constant and isinstance(node.op, _ORDERING))]
            if not isinstance(node.op, ops.ShapeOf | ops.Opaque) and not all(map(self._fits, [*met, *node.outputs])):
                yield node

    def _fits(self, x: Value) -> bool:
        return not _is_wide(x) or x in self._small or self._bounds.is_within(x, (-_LIMIT, _LIMIT))

    def _take_as_small(self, x: Value) -> None:
        self._small.add(x)
        self._bounds.assume(x, (0, 1))

    def _pass_on(self, sources: list[Value], x: Value) -> None:
        """x is one of `sources`, across the edge of a region."""
        if all(each in self._small or (each.is_constant and self._fits(each)) for each in sources):
            self._take_as_small(x)
        else:
            lows, highs = zip(*map(self._bounds.of, sources))
            self._bounds.assume(x, (min(lows), max(highs)))

    def _gives_small(self, node: Node, y: Value) -> bool:
        is_position = isinstance(node.op, ops.TopK | ops.Unique) and y is not node.outputs[0]
        if is_position or isinstance(node.op, _POSITIONS):
            return True
        if y in self._small or y.dtype is DType.BOOL or y.type.contents is not None:
            return True
        return not node.op.regions and all(x in self._small or x.is_constant for x in node.inputs)

"""Operators on tensors of a high rank, done at rank 4 or less by merging axes that they treat alike."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

from nnferry.ir import Builder, Node, Op, Value, ops
from nnferry.ir.builder import Size
from nnferry.ir.graph import dependencies
from nnferry.ir.op import AlongAxis
from nnferry.passes.lowering.movement import expansion, with_unit_axes_changed
from nnferry.passes.lowering.support import GENERIC, LAST_RESORT
from nnferry.passes.rules import rule

_LOW_RANK = 4
_ALONG_AXIS = (ops.NormalizeAxis, ops.Accumulate, ops.ArgReduce, ops.TopK, ops.Concat, ops.Split, ops.Gather)

# A tensor of any shape that holds a result's elements in order, and the sizes of that result.
Shaped = tuple[Value, list[Size]]


@dataclass
class _Merger:
    """Builds low-rank forms of nodes. Those of a chain feed each other, so no high-rank tensor remains between."""

    b: Builder
    done: dict[Value, Shaped] = field(default_factory=dict)

    def sizes(self, x: Value) -> list[Size]:
        return list(self.done[x][1]) if x in self.done else self.b.sizes(x)

    def holder(self, x: Value) -> Value:
        """A tensor with the elements of x in their order: its low-rank form, if it has one."""
        return self.done[x][0] if x in self.done else x

    def view(self, x: Value, sizes: Sequence[Size]) -> Value:
        return self.b.reshaped(self.holder(x), sizes)

    def merged(self, node: Node) -> list[Shaped] | None:
        op = node.op
        if isinstance(op, ops.Elementwise):
            return [self._elementwise(node)]
        if isinstance(op, ops.Affine):
            return self._affine(node, op)
        if isinstance(op, _ALONG_AXIS):
            return self._along_axis(node, op)
        if isinstance(op, ops.Transpose):
            return [self._transpose(node.inputs[0], op)]
        if isinstance(op, ops.Reshape | ops.Squeeze | ops.Unsqueeze):
            return [self._reshape(node)]
        if isinstance(op, ops.MatMul | ops.Linear):
            return [self._product(node)]
        steps = self._steps(node)
        return None if steps is None else [self._axis_by_axis(node, steps)]

    def _reshape(self, node: Node) -> Shaped:
        b, op, x = self.b, node.op, node.inputs[0]
        sizes = self.sizes(x)
        if isinstance(op, ops.Squeeze | ops.Unsqueeze):
            sizes = with_unit_axes_changed(op, sizes)
        else:
            count = b.product(sizes)
            asked = zip(node.output.shape, b.elements(node.inputs[1]))
            sizes = [known if isinstance(known, int) else size for known, size in asked]
            if not node.output.type.is_static:
                sizes = _without_wildcard(b, sizes, count)
        return self.holder(x), sizes

    def _elementwise(self, node: Node) -> Shaped:
        b, rank = self.b, node.output.rank
        operands: list[list[Size]] = [[*[1] * (rank - x.rank), *self.sizes(x)] for x in node.inputs]
        shapes = [(1,) * (rank - x.rank) + x.shape for x in node.inputs]
        result = [_broadcast_size(b, sizes) for sizes in zip(*operands)]

        def pattern(axis: int) -> Hashable:
            """Who is stretched along an axis. Where only run time can tell, the axis merges with no other."""
            dims = [shape[axis] for shape in shapes]
            return tuple(dim == 1 for dim in dims) if len(set(dims) - {1}) == 1 else axis

        groups = _runs([axis for axis in range(rank) if result[axis] != 1], pattern)
        if len(groups) > _LOW_RANK:
            return b.emit(node.op, *(self._stretched(x, s, result) for x, s in zip(node.inputs, operands))), result
        views = [
            self.view(x, [] if x.type.size == 1 else [b.product([sizes[axis] for axis in run]) for run in groups])
            for x, sizes in zip(node.inputs, operands)
        ]
        return b.emit(node.op, *views), result

    def _stretched(self, x: Value, sizes: list[Size], wanted: Sequence[Size]) -> Value:
        """x broadcast to `wanted`, as a vector."""
        b = self.b
        if x.type.size == 1:
            return self.view(x, [])
        sizes, flat = list(sizes), self.view(x, [b.product(sizes)])
        for axis, size in enumerate(wanted):
            if sizes[axis] != size:
                flat = b.expand(b.reshaped(flat, b.around(sizes, axis)), [1, size, 1])
                sizes[axis] = size
        return b.reshaped(flat, [b.product(sizes)])

    def _affine(self, node: Node, op: ops.Affine) -> list[Shaped] | None:
        (x, *parameters), b = node.inputs, self.b
        sizes = self.sizes(x)
        if op.block is not None:
            return None
        if op.axis is None:
            return [(b.emit(op, self.view(x, [b.product(sizes)]), *parameters), sizes)]
        return [(b.emit(replace(op, axis=1), self.view(x, b.around(sizes, op.axis)), *parameters), sizes)]

    def _along_axis(self, node: Node, op: AlongAxis) -> list[Shaped]:
        b, (x, *settings) = self.b, node.inputs
        sizes = self.sizes(x)
        rank = 2 if op.axis == x.rank - 1 else 3
        data = node.inputs if isinstance(op, ops.Concat) else [x]
        views = [self.view(part, b.around(self.sizes(part), op.axis)[:rank]) for part in data]
        picked = self.sizes(settings[0]) if isinstance(op, ops.Gather) else None
        if picked is not None:
            settings = [self.view(settings[0], [b.product(picked)])]
        results = b.emit_all(replace(op, axis=1), *views, *settings[len(data) - 1 :])
        return [
            (y, [*sizes[: op.axis], *([b.size(y, 1)] if picked is None else picked), *sizes[op.axis + 1 :]])
            for y in results
        ]

    def _transpose(self, x: Value, op: ops.Transpose) -> Shaped:
        b, sizes = self.b, self.sizes(x)
        wanted = [axis for axis in op.perm if sizes[axis] != 1]
        order, y = sorted(wanted), self.holder(x)
        while order != wanted:
            # Runs of axes that are already neighbours as they must end up.
            shifts = {axis: wanted.index(axis) - place for place, axis in enumerate(order)}
            runs = _runs(order, shifts.__getitem__)
            perm = sorted(range(len(runs)), key=lambda n: wanted.index(runs[n][0]))
            if len(runs) > _LOW_RANK:
                place = next(n for n, run in enumerate(perm) if run != n)
                bounds = itertools.pairwise([0, place, perm[place], perm[place] + 1, len(runs)])
                runs, perm = [list(itertools.chain(*runs[start:stop])) for start, stop in bounds], [0, 2, 1, 3]
            y = b.transpose(b.reshaped(y, [b.product([sizes[axis] for axis in run]) for run in runs]), perm)
            order = [axis for n in perm for axis in runs[n]]
        return y, [sizes[axis] for axis in op.perm]

    def _product(self, node: Node) -> Shaped:
        b, (x, y, *bias) = self.b, node.inputs
        if isinstance(node.op, ops.Linear):
            *leading, width = self.sizes(x)
            return b.emit(node.op, self.view(x, [b.product(leading), width]), y, *bias), [*leading, b.size(y, 0)]
        rank = node.output.rank
        operands: list[list[Size]] = [[*[1] * (rank - m.rank), *self.sizes(m)] for m in (x, y)]
        batch = [_broadcast_size(b, sizes) for sizes in zip(*(sizes[:-2] for sizes in operands))]
        matrices = [
            self.view(m, sizes[-2:])
            if m.rank == 2
            else b.reshaped(self._stretched(m, sizes, batch), [b.product(batch), *sizes[-2:]])
            for m, sizes in zip((x, y), operands)
        ]
        product = b.emit(node.op, *matrices)
        return product, [*batch, *b.sizes(product)[1:]]

    def _steps(self, node: Node) -> dict[int, Callable[[Value], Value]] | None:
        """For an operator that treats each axis by itself: what it does to each, as the middle one of three."""
        b, op, (_, *settings) = self.b, node.op, node.inputs

        def step(single: Op, *operands: Sequence[Size] | Value) -> Callable[[Value], Value]:
            return lambda x: b.emit_all(single, x, *(o if isinstance(o, Value) else b.vector(o) for o in operands))[0]

        if isinstance(op, ops.Reduce) and not (op.kind is ops.Reduction.MEAN and node.output.dtype.is_integer):
            return dict.fromkeys(op.axes, step(replace(op, axes=(1,))))
        if isinstance(op, ops.Reverse):
            return dict.fromkeys(op.axes, step(ops.Reverse((1,))))
        if isinstance(op, ops.Slice):
            bounds = zip(op.axes, op.steps, *(b.elements(side) for side in settings))
            return {axis: step(ops.Slice((1,), (by,)), [start], [stop]) for axis, by, start, stop in bounds}
        if isinstance(op, ops.Pad):
            sides = enumerate(zip(*(b.elements(side) for side in settings[:2])))
            return {n: step(op, [0, a, 0], [0, z, 0], settings[2]) for n, (a, z) in sides if (a, z) != (0, 0)}
        if isinstance(op, ops.Tile | ops.Expand):
            counts = b.elements(settings[0]) if isinstance(op, ops.Tile) else expansion(b, node)[1]
            return {axis: step(ops.Tile(), [1, count, 1]) for axis, count in enumerate(counts) if count != 1}
        return None

    def _axis_by_axis(self, node: Node, steps: dict[int, Callable[[Value], Value]]) -> Shaped:
        b, x = self.b, node.inputs[0]
        sizes: list[Size] = [*[1] * (node.output.rank - x.rank), *self.sizes(x)]
        y = self.holder(x)
        for axis, step in steps.items():
            y = step(b.reshaped(y, b.around(sizes, axis)))
            sizes[axis] = b.size(y, 1)
        return y, sizes


def _runs(axes: Sequence[int], key: Callable[[int], Hashable]) -> list[list[int]]:
    return [list(run) for _, run in itertools.groupby(axes, key)]


def _broadcast_size(b: Builder, sizes: Sequence[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        if isinstance(size, int) and size != 1:
            return size
        if isinstance(size, Value):
            result = size if result == 1 else b.where(b.emit(ops.Equal(), size, 1), result, size)
    return result


def _without_wildcard(b: Builder, sizes: list[Size], count: Size) -> list[Size]:
    """A Reshape's sizes with what a -1 stands for."""
    if all(size != -1 and (isinstance(size, int) or size.type.contents not in (None, (None,))) for size in sizes):
        return sizes
    # The product is negative exactly if there is a wildcard.
    rest = b.maximum(b.emit(ops.Abs(), b.reshape(b.vector([b.product(sizes)]), [])), 1)
    missing = b.div(count, rest)
    return [
        (missing if size == -1 else size)
        if isinstance(size, int)
        else b.where(b.emit(ops.Less(), size, 0), missing, size)
        for size in sizes
    ]


def _is_high(value: Value) -> bool:
    return value.rank > _LOW_RANK


@rule(Op, description="a high rank as rank 4 or less", order=-7)
def with_merged_axes(node: Node, b: Builder) -> list[Value] | None:
    if not any(map(_is_high, [*node.inputs, *node.outputs])):
        return None
    merger = _Merger(b)
    is_reshape = isinstance(node.op, ops.Reshape | ops.Squeeze | ops.Unsqueeze)
    # A high-rank result needs a Reshape that the target takes, so it takes those of the operands too.
    earlier = [] if any(map(_is_high, node.outputs)) else dependencies(node.inputs, through=_is_high)
    for link in [*earlier, node]:
        merger.done.update(zip(link.outputs, merger.merged(link) or ()))
    if node.outputs[0] not in merger.done or (is_reshape and node.inputs[0] not in merger.done):
        return None
    return [merger.view(y, merger.sizes(y)) for y in node.outputs]


@rule(ops.Binary, ops.Where, order=GENERIC - 2, is_final=True)
def operands_of_one_rank(node: Node, b: Builder) -> Value | None:
    rank = max(node.output.rank, 1)
    if all(x.rank == rank for x in node.inputs):
        return None
    result = b.emit(node.op, *(b.with_rank(x, rank) for x in node.inputs))
    return result if node.output.rank else b.reshape(result, [])


@rule(ops.Binary, ops.Where, description="broadcasting as an Expand", order=LAST_RESORT + 1, is_final=True)
def operands_of_one_shape(node: Node, b: Builder) -> Value | None:
    if all(x.shape == node.output.shape for x in node.inputs) or not node.output.type.is_static:
        return None
    return b.emit(node.op, *(b.expand(x, node.output.type.static_shape) for x in node.inputs))

"""Builds nodes. The helpers skip what would change nothing, and work alike on fixed and free sizes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from nnferry.errors import InvalidModelError
from nnferry.ir import ops, regions
from nnferry.ir.graph import Node, Value, remove_unused
from nnferry.ir.op import Op
from nnferry.ir.source import Source
from nnferry.ir.types import DType, Layout, Shape, TensorType, normalize_axis
from nnferry.ir.weights import Weights

# A plain number becomes a constant of the type of the operand beside it.
Operand: TypeAlias = Value | float
# A size: a number where it is known, else an int64 scalar.
Size: TypeAlias = int | Value
# An int64 vector, or its elements: numbers, and integer values with one element, such as `Builder.dim` gives.
Sizes: TypeAlias = Value | Sequence[Size]


class Builder:
    """Makes nodes that remember `sources`, and lists them in `created`."""

    def __init__(self, sources: tuple[Source, ...] = ()) -> None:
        self.sources = sources
        self.created: list[Node] = []

    def emit_all(self, op: Op, *inputs: Value) -> list[Value]:
        node = Node(op, inputs, self.sources)
        self.created.append(node)
        return self.simplified(node)

    def simplified(self, node: Node) -> list[Value]:
        """The results of a new node, as constants where inference already knows them."""
        results = list(node.outputs)
        for index, result in enumerate(results):
            if result.type.contents is not None and (known := result.type.integers) is not None:
                results[index] = self.constant(np.reshape(known, result.type.static_shape), result.dtype)
        return results

    def emit(self, op: Op, *inputs: Operand) -> Value:
        """Apply an operator that has one result. Numbers take the type of the last operand that is a value."""
        values = [x for x in inputs if isinstance(x, Value)]
        if not values:
            raise InvalidModelError(f"{op.name} lacks an operand")
        if len(values) < len(inputs):
            values = [x if isinstance(x, Value) else self.constant(x, values[-1].dtype) for x in inputs]
        (result,) = self.emit_all(op, *values)
        return result

    def discard_unused(self) -> list[Node]:
        """Remove the created nodes that nothing uses, and hand over the others."""
        remove_unused(self.created)
        kept, self.created = [node for node in self.created if not node.is_removed], []
        return kept

    def constant(self, data: ArrayLike | Weights, dtype: DType | None = None, name: str | None = None) -> Value:
        if not isinstance(data, Weights):
            data = Weights.of(np.asarray(data, dtype and dtype.numpy), dtype)
        return Value(data.type(), name, weights=data)

    def add(self, a: Operand, b: Operand) -> Value:
        return self.emit(ops.Add(), a, b)

    def sub(self, a: Operand, b: Operand) -> Value:
        return self.emit(ops.Sub(), a, b)

    def mul(self, a: Operand, b: Operand) -> Value:
        return self.emit(ops.Mul(), a, b)

    def div(self, a: Operand, b: Operand) -> Value:
        return self.emit(ops.Div(), a, b)

    def maximum(self, a: Operand, b: Operand) -> Value:
        return self.emit(ops.Max(), a, b)

    def minimum(self, a: Operand, b: Operand) -> Value:
        return self.emit(ops.Min(), a, b)

    def sum(self, terms: Iterable[Value]) -> Value:
        return functools.reduce(self.add, terms)

    def clip(self, x: Value, low: float, high: float) -> Value:
        return self.emit(ops.Clip(low, high), x)

    def where(self, condition: Value, a: Operand, b: Operand) -> Value:
        """At least one of `a` and `b` must be a value."""
        return self.emit(ops.Where(), condition, a, b)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype is dtype else self.emit(ops.Cast(dtype), x)

    def shape(self, x: Value) -> Value:
        return self.emit(ops.ShapeOf(), x)

    def size(self, x: Value, axis: int) -> Size:
        size = x.shape[normalize_axis(axis, x.rank)]
        return size if isinstance(size, int) else self.gather(self.shape(x), axis)

    def sizes(self, x: Value) -> list[Size]:
        return [self.size(x, axis) for axis in range(x.rank)]

    def dim(self, x: Value, axis: int) -> Value:
        """One size of x as an int64 scalar: a constant, if it is known."""
        return self.scalar(self.size(x, axis))

    def dims(self, x: Value) -> list[Value]:
        return [self.dim(x, axis) for axis in range(x.rank)]

    def scalar(self, size: Size, dtype: DType = DType.INT64) -> Value:
        return self.cast(size, dtype) if isinstance(size, Value) else self.constant(size, dtype)

    def plus(self, first: Size, second: Size) -> Size:
        if isinstance(first, int) and isinstance(second, int):
            return first + second
        return second if first == 0 else first if second == 0 else self.add(first, second)

    def product(self, sizes: Iterable[Size]) -> Size:
        factors = list(sizes)
        known = math.prod(size for size in factors if isinstance(size, int))
        unknown = [size for size in factors if isinstance(size, Value)]
        if not unknown or known == 0:
            return known
        total = functools.reduce(self.mul, unknown)
        return total if known == 1 else self.mul(total, known)

    def around(self, sizes: Sequence[Size], axis: int) -> list[Size]:
        """Three sizes: all that stands before an axis, the axis, and all that follows it."""
        return [self.product(sizes[:axis]), sizes[axis], self.product(sizes[axis + 1 :])]

    def elements(self, vector: Value) -> list[Size]:
        """Each element of a short int64 vector: a number where it is known, else a scalar."""
        known = vector.type.contents or (None,) * vector.type.static_shape[0]
        return [item if isinstance(item, int) else self.gather(vector, n) for n, item in enumerate(known)]

    def vector(self, sizes: Sizes) -> Value:
        if isinstance(sizes, Value):
            return self.cast(sizes, DType.INT64)
        items = [size.array().item() if isinstance(size, Value) and size.is_constant else size for size in sizes]
        if not any(isinstance(item, Value) for item in items):
            try:
                return self.constant(np.array(items, np.int64))
            except OverflowError:
                raise InvalidModelError(f"the sizes {items} do not fit int64") from None
        parts = [self.reshape(item, [1]) if isinstance(item, Value) else [item] for item in items]
        return self.concat([self.vector(part) for part in parts], 0)

    def reshape(self, x: Value, shape: Sizes) -> Value:
        if x.rank == 1 and shape == [-1]:
            return x
        sizes = self.vector(shape)
        return x if sizes.type.contents == x.shape else self.emit(ops.Reshape(), x, sizes)

    def reshaped(self, x: Value, sizes: Sequence[Size]) -> Value:
        """A Reshape whose shape is a constant if at most one size is free."""
        if sum(isinstance(size, Value) for size in sizes) == 1 and 0 not in sizes:
            sizes = [size if isinstance(size, int) else -1 for size in sizes]
        return self.reshape(x, sizes)

    def squeeze(self, x: Value, axes: Iterable[int]) -> Value:
        return self._with_unit_axes(x, ops.Squeeze(_sorted_axes(axes, x.rank)))

    def unsqueeze(self, x: Value, axes: Sequence[int]) -> Value:
        return self._with_unit_axes(x, ops.Unsqueeze(_sorted_axes(axes, x.rank + len(axes))))

    def _with_unit_axes(self, x: Value, op: ops.Squeeze | ops.Unsqueeze) -> Value:
        if not op.axes:
            return x
        sizes = sizes_for_reshape(op.infer(x.type).shape)
        return self.emit(op, x) if sizes is None else self.reshape(x, sizes)

    def with_rank(self, x: Value, rank: int) -> Value:
        """x with leading axes of size 1, as broadcasting would add them."""
        return x if x.rank >= rank else self.unsqueeze(x, range(rank - x.rank))

    def along(self, vector: Value, axis: int, rank: int) -> Value:
        """A vector shaped to broadcast along `axis` of a tensor of `rank`."""
        return self.reshape(vector, [-1] + [1] * (rank - 1 - normalize_axis(axis, rank)))

    def transpose(self, x: Value, perm: Iterable[int]) -> Value:
        order = tuple(map(int, perm))
        return x if order == tuple(range(x.rank)) else self.emit_all(ops.Transpose(order), x)[0]

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        order = list(range(x.rank))
        order.insert(normalize_axis(destination, x.rank), order.pop(normalize_axis(source, x.rank)))
        return self.transpose(x, order)

    def to_layout(self, x: Value, source: Layout, destination: Layout) -> Value:
        return self.transpose(x, source.perm_to(destination, x.rank))

    def expand(self, x: Value, shape: Sizes) -> Value:
        sizes = self.vector(shape)
        return x if sizes.type.contents == x.shape else self.emit(ops.Expand(), x, sizes)

    def full(self, shape: Sizes, fill: float, dtype: DType) -> Value:
        return self.expand(self.constant(fill, dtype), shape)

    def arange(self, stop: Size) -> Value:
        """0, 1, ... below `stop`, in int64."""
        return self.emit(ops.Range(), 0, self.scalar(stop), 1)

    def positions(self, size: Size, axis: int, rank: int, dtype: DType = DType.INT32) -> Value:
        """0, 1, ... below `size`, shaped to broadcast along `axis`."""
        return self.along(self.cast(self.arange(size), dtype), axis, rank)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if not parts:
            raise InvalidModelError("there is nothing to join")
        return parts[0] if len(parts) == 1 else self.emit(ops.Concat(normalize_axis(axis, parts[0].rank)), *parts)

    def stack(self, parts: Sequence[Value], axis: int) -> Value:
        return self.concat([self.unsqueeze(part, [axis]) for part in parts], axis)

    def split(self, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
        if len(sizes) == 1:
            return [x]
        return self.emit_all(ops.Split(normalize_axis(axis, x.rank), tuple(map(int, sizes))), x)

    def slice(
        self, x: Value, axes: Sequence[int], starts: Sizes, stops: Sizes, steps: Sequence[int] | None = None
    ) -> Value:
        """Python's slicing on several axes; `ops.END` stands for an open bound."""
        if not len(axes):
            return x
        op = ops.Slice(tuple(normalize_axis(a, x.rank) for a in axes), tuple(map(int, steps or [1] * len(axes))))
        return self.emit(op, x, self.vector(starts), self.vector(stops))

    def cut(self, x: Value, axis: int, start: Size, stop: Size = ops.END, step: int = 1) -> Value:
        """x[start:stop:step] along one axis."""
        if start == 0 and step == 1 and stop in (ops.END, x.shape[axis]):
            return x
        return self.slice(x, [axis], [start], [stop], [step])

    def pad(
        self,
        x: Value,
        before: Sizes,
        after: Sizes,
        mode: ops.PadMode = ops.PadMode.CONSTANT,
        fill: Operand = 0,
    ) -> Value:
        amounts = self.vector(before), self.vector(after)
        if all(side.type.integers == (0,) * x.rank for side in amounts):
            return x
        scalar = self.reshape(fill, []) if isinstance(fill, Value) else self.constant(fill, x.dtype)
        return self.emit(ops.Pad(mode), x, *amounts, scalar)

    def pad_axis(self, x: Value, axis: int, before: Size, after: Size, fill: Operand = 0) -> Value:
        first, last = ([amount if n == axis else 0 for n in range(x.rank)] for amount in (before, after))
        return self.pad(x, first, last, fill=fill)

    def gather(self, x: Value, indices: Value | ArrayLike, axis: int = 0, *, wraps: bool = False) -> Value:
        """Constant indices may always be negative; others only with `wraps`."""
        axis = normalize_axis(axis, x.rank)
        picks = indices if isinstance(indices, Value) else self.constant(indices, DType.INT64)
        if picks.is_constant:
            size, array = x.shape[axis], picks.array()
            wraps = bool((array < 0).any())
            if wraps and isinstance(size, int) and array.min() >= -size:
                picks, wraps = self.constant(np.where(array < 0, array + size, array), picks.dtype), False
        return self.emit(ops.Gather(axis, wraps), x, picks)

    def reduce(self, kind: ops.Reduction, x: Value, axes: Iterable[int], *, keep: bool = True) -> Value:
        """With no axes, x itself."""
        over = _sorted_axes(axes, x.rank)
        reduced = self.emit(ops.Reduce(over, kind), x) if over else x
        return reduced if keep else self.squeeze(reduced, over)

    def branch(self, condition: Value, then: regions.Branch, otherwise: regions.Branch) -> list[Value]:
        """An If. The functions build with this builder, and may use any outer value."""
        condition = self.reshape(condition, [])
        if condition.is_constant:
            return list(then() if condition.array() else otherwise())
        first = regions.trace(self.created, [], lambda _: then())
        graphs, captured = regions.close([first, regions.trace(self.created, [], lambda _: otherwise())])
        return self.emit_all(ops.If(*graphs), condition, *captured)

    def loop(
        self, initial: Sequence[Value], condition: Callable[[list[Value]], Value], body: regions.Body
    ) -> list[Value]:
        """A While. `body` is built again while the sizes that it carries turn out to change."""
        types: list[TensorType] = [value.type.without_contents() for value in initial]
        while True:
            traced = regions.trace(self.created, types, body)
            wider = regions.widened(types, [value.type for value in traced.graph.outputs], initial)
            if wider == types:
                break
            traced.discard()
            types = wider
        test = regions.trace(self.created, types, lambda carried: [self.reshape(condition(carried), [])])
        graphs, captured = regions.close([test, traced])
        return self.emit_all(ops.While(*graphs), *initial, *captured)


def sizes_for_reshape(shape: Shape) -> list[int] | None:
    """Constant sizes that give `shape`, with -1 for its one free size."""
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    return sizes if sizes.count(-1) <= (0 if 0 in sizes else 1) else None


def _sorted_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    return tuple(sorted({normalize_axis(axis, rank) for axis in axes}))

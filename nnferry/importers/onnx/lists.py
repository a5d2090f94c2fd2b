"""Sequences whose length is known only at run time, held in plain tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from nnferry.errors import UnsupportedError
from nnferry.importers.onnx.scope import AnyList, ElementType, Item, Packed, Pieces, TensorList
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.builder import Size

T = TypeVar("T")
_SUM = ops.Reduction.SUM


def length(b: Builder, items: AnyList) -> Value:
    if isinstance(items, TensorList):
        return b.scalar(len(items.tensors))
    return b.dim(items.sizes if isinstance(items, Pieces) else items.shapes, 0)


def element_type(items: AnyList) -> ElementType | None:
    """What all elements have in common. None if there is none."""
    if isinstance(items, Packed):
        return items.element
    if isinstance(items, TensorList):
        return common([ElementType.of(tensor.type) for tensor in items.tensors])
    sizes = list(ElementType.of(items.whole.type).sizes)
    sizes[items.axis : items.axis + 1] = [items.size] * items.keeps_axis
    return ElementType(items.whole.dtype, tuple(sizes))


def common(types: Sequence[ElementType | None]) -> ElementType | None:
    known = [type for type in types if type is not None]
    if len({(type.dtype, len(type.sizes)) for type in known}) > 1:
        raise UnsupportedError("a sequence of tensors of several ranks, whose length is known only at run time")
    sizes = (each[0] if len(set(each)) == 1 else None for each in zip(*(type.sizes for type in known)))
    return ElementType(known[0].dtype, tuple(sizes)) if known else None


def from_start(b: Builder, items: AnyList, position: Value) -> Value:
    """A position that may count from the end."""
    position = b.cast(position, DType.INT64)
    return b.where(b.emit(ops.Less(), position, 0), b.add(position, length(b, items)), position)


def element(b: Builder, items: Pieces | Packed, position: Value) -> Value:
    if isinstance(items, Packed):
        shape = b.gather(items.shapes, position)
        sizes = [b.gather(shape, n) if size is None else size for n, size in enumerate(items.element.sizes)]
        start = _start(b, items, position)
        return b.reshape(b.cut(items.flat, 0, start, b.plus(start, b.product(sizes))), sizes)
    if items.size == 1:
        return b.gather(items.whole, b.reshape(position, [1] * items.keeps_axis), items.axis)
    stop = b.gather(b.emit(ops.Accumulate(0), items.sizes), position)
    return b.cut(items.whole, items.axis, b.sub(stop, b.gather(items.sizes, position)), stop)


def _start(b: Builder, items: Packed, position: Value) -> Value:
    """How many numbers the elements before that position have."""
    counts = b.reduce(ops.Reduction.PROD, items.shapes, [1], keep=False)
    is_before = b.emit(ops.Less(), b.arange(b.dim(counts, 0)), position)
    return b.reduce(_SUM, b.where(is_before, counts, 0), [0], keep=False)


def _of(b: Builder, tensors: Sequence[Value], type: ElementType) -> Packed:
    """A row of `shapes` ends with a 1, so that it is not empty for scalars."""
    flat = [b.reshape(tensor, [-1]) for tensor in tensors] or [b.full([0], 0, type.dtype)]
    rows = [b.unsqueeze(b.vector([*b.sizes(tensor), 1]), [0]) for tensor in tensors]
    return Packed(b.concat(flat, 0), b.concat(rows or [b.full([0, len(type.sizes) + 1], 0, DType.INT64)], 0), type)


def packed(b: Builder, items: AnyList, type: ElementType) -> Packed:
    """`type` must fit the elements."""
    if isinstance(items, Packed):
        return replace(items, element=type)
    if isinstance(items, TensorList):
        return _of(b, items.tensors, type)
    return collected(b, length(b, items), [type], lambda position: [element(b, items, position)])[0]


def collected(
    b: Builder, count: Value, types: Sequence[ElementType], make: Callable[[Value], Sequence[Value]]
) -> list[Packed]:
    """For each type, the sequence of what `make` gives for the positions below `count`."""

    def lists(values: Sequence[Value]) -> list[Packed]:
        return [Packed(flat, shapes, type) for flat, shapes, type in zip(values[::2], values[1::2], types)]

    def append(position: Value, values: list[Value]) -> list[Value]:
        return [x for items, tensor in zip(lists(values), make(position)) for x in inserted(b, items, tensor).parts]

    return lists(_for_each(b, 0, count, [x for type in types for x in _of(b, [], type).parts], append))


def _for_each(
    b: Builder, start: int, stop: Value, first: list[Value], step: Callable[[Value, list[Value]], list[Value]]
) -> list[Value]:
    return b.loop(
        [b.scalar(start), *first],
        lambda carried: b.emit(ops.Less(), carried[0], stop),
        lambda carried: [b.add(carried[0], 1), *step(carried[0], carried[1:])],
    )[1:]


def inserted(b: Builder, items: AnyList, tensor: Value, position: Value | None = None) -> Packed:
    """By default at the end."""
    type = common([element_type(items), ElementType.of(tensor.type)])
    assert type is not None
    old, new = packed(b, items, type), _of(b, [tensor], type)
    if position is None:
        return Packed(b.concat([old.flat, new.flat], 0), b.concat([old.shapes, new.shapes], 0), type)
    return _spliced(b, old, position, position, new)


def erased(b: Builder, items: AnyList, position: Value) -> Packed:
    type = element_type(items)
    if type is None:
        raise UnsupportedError("a position in a sequence that is empty")
    return _spliced(b, packed(b, items, type), position, b.add(position, 1), None)


def _spliced(b: Builder, items: Packed, start: Value, stop: Value, new: Packed | None) -> Packed:
    bounds = (_start(b, items, start), _start(b, items, stop)), (start, stop)
    flat, shapes = (
        b.concat([b.cut(part, 0, 0, first), *(new.parts[n : n + 1] if new else ()), b.cut(part, 0, last)], 0)
        for n, (part, (first, last)) in enumerate(zip(items.parts, bounds))
    )
    return Packed(flat, shapes, items.element)


def joined(b: Builder, items: Pieces | Packed, axis: int, *, is_stacked: bool) -> Value:
    """`axis` is not negative."""
    if isinstance(items, Pieces) and items.keeps_axis != is_stacked and (is_stacked or axis == items.axis):
        return b.move_axis(items.whole, items.axis, axis)
    if isinstance(items, Packed) and (is_stacked or axis == 0):
        # The elements agree in their other sizes. With a row of zeros, a sequence without elements has sizes too.
        shape = b.reduce(ops.Reduction.MAX, b.pad_axis(items.shapes, 0, 0, 1), [0], keep=False)
        sizes: list[Size] = [b.gather(shape, n) if size is None else size for n, size in enumerate(items.element.sizes)]
        if is_stacked:
            return b.move_axis(b.reshape(items.flat, [length(b, items), *sizes]), 0, axis)
        return b.reshape(items.flat, [b.reduce(_SUM, b.gather(items.shapes, 0, 1), [0], keep=False), *sizes[1:]])

    def part(position: Value) -> Value:
        return b.unsqueeze(element(b, items, position), [axis] * is_stacked)

    first = [part(b.scalar(0))]
    return _for_each(b, 1, length(b, items), first, lambda n, held: [b.concat([*held, part(n)], axis)])[0]


class _Widened(Exception):
    """A sequence has met an element that does not fit what was taken for its type."""


class Packing:
    """Takes sequences into and out of a loop or a branch, which has tensors only. It learns their types on the way."""

    def __init__(self, b: Builder) -> None:
        self.b = b
        self._types: dict[int, ElementType | None] = {}  # by the position of each sequence
        self._count = 0

    def settled(self, build: Callable[[], T]) -> T:
        """Call `build` until it packs nothing new."""
        while True:
            try:
                return build()
            except _Widened:
                continue

    def pack(self, items: Sequence[Item | None]) -> list[Value]:
        types = {
            n: common([self._types.get(n), element_type(item)])
            for n, item in enumerate(items)
            if isinstance(item, AnyList)
        }
        if not all(isinstance(item, Value | AnyList) for item in items) or (
            self._count and types.keys() != self._types.keys()
        ):
            raise UnsupportedError("an optional that depends on the path taken")
        is_new = self._count and types != self._types
        self._types, self._count = types, len(items)
        if is_new:
            raise _Widened
        values: list[Value] = []
        for n, item in enumerate(items):
            if isinstance(item, Value):
                values.append(item)
            elif isinstance(item, AnyList) and (type := types[n]):
                values += packed(self.b, item, type).parts
        return values

    def unpack(self, values: Sequence[Value]) -> list[Item]:
        """Values beyond those that were packed are passed on."""
        rest, items = iter(values), list[Item]()
        for n in range(self._count):
            if n not in self._types:
                items.append(next(rest))
            else:
                type = self._types[n]
                items.append(Packed(next(rest), next(rest), type) if type else TensorList(()))
        return [*items, *rest]

"""Sequences and optionals. A sequence whose length is known on import leaves no trace in the IR."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.onnx_messages import GraphProto
from nnferry.importers import composites
from nnferry.importers.onnx import lists
from nnferry.importers.onnx.branches import plain_tensors, probe
from nnferry.importers.onnx.call import Call, converts
from nnferry.importers.onnx.scope import AnyList, ElementType, Item, Nothing, Packed, Pieces, TensorList
from nnferry.importers.validation import whole_numbers
from nnferry.ir import DType, TensorType, Value, ops
from nnferry.ir.op import require
from nnferry.ir.queries import is_filled_with

MAX_LENGTH = 2**14


@converts("SequenceEmpty", "SequenceConstruct")
def construct(call: Call) -> TensorList:
    return TensorList(tuple(call.inputs()))


@converts("SequenceLength")
def length(call: Call) -> Value:
    return lists.length(call.b, call.sequence())


def _position(call: Call, index: int) -> Value:
    return lists.from_start(call.b, call.sequence(), call.scalar(index))


def _known_tensors(call: Call, position_index: int) -> list[Value] | None:
    """The sequence's tensors, if its length and the position are known on import."""
    items, position = call.sequence(), call.optional(position_index)
    is_known = position is None or position.is_constant
    return list(items.tensors) if isinstance(items, TensorList) and is_known else None


@converts("SequenceAt")
def element(call: Call) -> Value:
    b, items = call.b, call.sequence()
    if not isinstance(items, TensorList):
        return lists.element(b, items, _position(call, 1))
    tensors, type = items.tensors, lists.element_type(items) if not call.input(1).is_constant else None
    if not tensors:
        raise UnsupportedError("a position in a sequence that is empty")
    if type is None:
        position = call.single_setting("position", 1, 0)
        require(-len(tensors) <= position < len(tensors), f"the sequence has no position {position}")
        return tensors[position]
    if len({tensor.type for tensor in tensors}) == 1:
        return b.gather(b.stack(tensors, 0), call.scalar(1), wraps=True)
    return lists.element(b, lists.packed(b, items, type), _position(call, 1))


@converts("SequenceInsert")
def insert(call: Call) -> AnyList:
    if (tensors := _known_tensors(call, 2)) is None:
        return lists.inserted(call.b, call.sequence(), call.input(1), call.optional(2) and _position(call, 2))
    tensors.insert(call.single_setting("position", 2, len(tensors)), call.input(1))
    return TensorList(tuple(tensors))


@converts("SequenceErase")
def erase(call: Call) -> AnyList:
    b, items = call.b, call.sequence()
    if (tensors := _known_tensors(call, 1)) is None:
        return lists.erased(b, items, _position(call, 1) if call.optional(1) else b.sub(lists.length(b, items), 1))
    position = call.single_setting("position", 1, -1)
    require(-len(tensors) <= position < len(tensors), f"the sequence has no position {position}")
    del tensors[position]
    return TensorList(tuple(tensors))


@converts("SplitToSequence")
def split(call: Call) -> AnyList:
    b, x, axis, given = call.b, call.x, call.axis(0), call.optional(1)
    keeps_axis, size = given is not None or call.flag("keepdims", True), x.shape[axis]
    if given is not None and given.rank == 1:
        if b.vector(given).type.can_hold_contents or (given.is_constant and given.type.static_shape[0] <= MAX_LENGTH):
            sizes = whole_numbers(given) if given.is_constant else b.elements(call.sizes(1))
            return TensorList(tuple(composites.split_into(b, x, axis, sizes)))
        filled = given.made_by(ops.Expand)
        return Pieces(x, axis, b.vector(given), 1 if filled and is_filled_with(filled[1][0], 1) else None)
    each = call.single_setting("split", 1, 1) if given is None or given.is_constant else None
    require(each is None or each > 0, f"it cannot split into parts of {each}")
    if each is None or not isinstance(size, int) or size > each * MAX_LENGTH:
        step, total = call.scalar(1, DType.INT64) if given else b.scalar(1), b.dim(x, axis)
        sizes_left = b.sub(total, b.emit(ops.Range(), 0, total, step))
        return Pieces(x, axis, b.minimum(sizes_left, step), 1 if each == 1 else None, keeps_axis)
    parts = b.split(x, axis, [min(each, size - start) for start in range(0, size, each)])
    return TensorList(tuple(part if keeps_axis else b.squeeze(part, [axis]) for part in parts))


@converts("ConcatFromSequence")
def concat(call: Call) -> Value:
    b, items, is_stacked = call.b, call.sequence(), call.flag("new_axis")
    if isinstance(items, TensorList):
        return (b.stack if is_stacked else b.concat)(items.tensors, call.integer("axis"))
    type = lists.element_type(items)
    assert type is not None
    return lists.joined(b, items, call.axis(rank=len(type.sizes) + is_stacked), is_stacked=is_stacked)


@converts("SequenceMap")
def sequence_map(call: Call) -> Sequence[AnyList]:
    b, body, first = call.b, call.message("body", GraphProto), call.sequence()
    if isinstance(first, TensorList) and not any(isinstance(item, Pieces | Packed) for item in call.items):
        rows = [
            plain_tensors(call.run(body, [x.tensors[n] if isinstance(x, TensorList) else x for x in call.items]))
            for n in range(len(first.tensors))
        ]
        return [TensorList(tuple(row[n] for row in rows)) for n in range(len(body.output))]

    def argument(item: Item | None, position: Value) -> Item | None:
        if isinstance(item, TensorList) and (type := lists.element_type(item)):
            item = lists.packed(b, item, type)
        return lists.element(b, item, position) if isinstance(item, Pieces | Packed) else item

    def mapped(position: Value) -> list[Value]:
        return plain_tensors(call.run(body, [argument(item, position) for item in call.items]))

    types = probe(b, [TensorType(DType.INT64, ())], lambda given: mapped(given[0]))
    if not all(type.is_known for type in types):
        raise UnsupportedError(f"its body has {call.reader.last_refusal}")
    return lists.collected(b, lists.length(b, first), [ElementType.of(type) for type in types], mapped)


@converts("Optional")
def optional(call: Call) -> Item:
    return call.item(0) or Nothing()


@converts("OptionalHasElement")
def has_element(call: Call) -> Value:
    return call.b.constant(not isinstance(call.item(0), Nothing | None), DType.BOOL)


@converts("OptionalGetElement")
def get_element(call: Call) -> Item:
    item = call.item(0)
    if item is None or isinstance(item, Nothing):
        raise InvalidModelError("the optional is empty")
    return item

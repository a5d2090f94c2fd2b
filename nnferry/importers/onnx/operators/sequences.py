"""Sequences and optionals, where their lengths are known on import."""

from __future__ import annotations

from onnx import GraphProto

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.importers import composites
from nnferry.importers.onnx.branches import plain_tensors
from nnferry.importers.onnx.call import Call, converts
from nnferry.importers.onnx.scope import Item, Nothing, TensorList
from nnferry.ir import DType, Value
from nnferry.ir.op import require

MAX_LENGTH = 2**14


@converts("SequenceEmpty", "SequenceConstruct")
def construct(call: Call) -> TensorList:
    return TensorList(tuple(call.inputs()))


@converts("SequenceLength")
def length(call: Call) -> Value:
    return call.b.scalar(len(call.sequence()))


@converts("SequenceAt")
def element(call: Call) -> Value:
    tensors = call.sequence()
    if not call.input(1).is_constant and len({tensor.type for tensor in tensors}) == 1:
        return call.b.gather(call.b.stack(tensors, 0), call.scalar(1), wraps=True)
    return tensors[int(call.constant(1, "a position").item())]


@converts("SequenceInsert")
def insert(call: Call) -> TensorList:
    tensors = call.sequence()
    position = call.single_setting("position", 2, len(tensors))
    tensors.insert(position, call.input(1))
    return TensorList(tuple(tensors))


@converts("SequenceErase")
def erase(call: Call) -> TensorList:
    tensors = call.sequence()
    position = call.single_setting("position", 1, -1)
    require(-len(tensors) <= position < len(tensors), f"the sequence has no position {position}")
    del tensors[position]
    return TensorList(tuple(tensors))


@converts("SplitToSequence")
def split(call: Call) -> TensorList:
    b, x, axis, given = call.b, call.x, call.axis(0), call.optional(1)
    if given is not None and given.rank == 1:
        return TensorList(tuple(composites.split_into(b, x, axis, b.elements(call.sizes(1)))))
    each, size = call.single_setting("split", 1, 1), x.shape[axis]
    require(each > 0, f"it cannot split into parts of {each}")
    if not isinstance(size, int) or size > each * MAX_LENGTH:
        raise UnsupportedError(f"a sequence whose length is known only at run time, or is above {MAX_LENGTH}")
    parts = b.split(x, axis, [min(each, size - start) for start in range(0, size, each)])
    keeps_axis = given is not None or call.flag("keepdims", True)
    return TensorList(tuple(part if keeps_axis else b.squeeze(part, [axis]) for part in parts))


@converts("ConcatFromSequence")
def concat(call: Call) -> Value:
    join = call.b.stack if call.flag("new_axis") else call.b.concat
    return join(call.sequence(), call.integer("axis"))


@converts("SequenceMap")
def sequence_map(call: Call) -> list[TensorList]:
    body, rows = call.message("body", GraphProto), []
    for n in range(len(call.sequence())):
        arguments = [item.tensors[n] if isinstance(item, TensorList) else item for item in call.items]
        rows.append(plain_tensors(call.run(body, arguments)))
    return [TensorList(tuple(row[n] for row in rows)) for n in range(len(body.output))]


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

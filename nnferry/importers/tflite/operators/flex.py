"""Operators of TensorFlow that Keras leaves in a file, for the Flex delegate to run."""

from __future__ import annotations

from dataclasses import replace

from nnferry.errors import UnsupportedError
from nnferry.importers.tflite.call import Call, converts
from nnferry.importers.tflite.lists import TensorList
from nnferry.importers.tflite.node_def import flag_of
from nnferry.ir import Builder, DType, TensorType, Value, ops
from nnferry.ir.op import require
from nnferry.ir.types import differ

_UNEVEN = "a list whose elements may differ in size"


def _list(call: Call) -> TensorList:
    content = call.scope.content(call.tensor(0))
    require(isinstance(content, TensorList), "its first operand is not a list")
    assert isinstance(content, TensorList)
    return content


def _count(call: Call, b: Builder, index: int) -> Value:
    return b.cast(b.reshape(call.raw(index), []), DType.INT64)


def _stacked(call: Call, b: Builder, element_shape: int, dtype: DType) -> Value:
    """Elements that nothing has written are zeros, of the shape that the operand `element_shape` gives."""
    tensors = _list(call)
    if tensors.stacked is not None:
        return tensors.stacked
    shape = call.raw(element_shape)
    known = shape.type.contents or [None]
    if shape.rank != 1 or any(size is None or size == -1 for size in known):
        raise UnsupportedError("a list that is read before its elements have a known shape")
    return b.full([tensors.length(b), *b.elements(b.vector(shape))], 0, dtype)


def _elements(call: Call, b: Builder, element_shape: int, dtype: DType) -> Value:
    """The same for an operator that would see how a single element was broadcast."""
    if not _list(call).is_uniform:
        raise UnsupportedError(_UNEVEN)
    return _stacked(call, b, element_shape, dtype)


def _ready_for(b: Builder, tensors: TensorList, rows: Value) -> tuple[TensorList, Value]:
    """The list and its tensor, with elements of the sizes that each of `rows` has."""
    element = TensorType(rows.dtype, rows.shape[1:])
    tensors.written.type = element
    stacked = (tensors.allocated(b, element, [rows]) if tensors.stacked is None else tensors).stacked
    assert stacked is not None
    if stacked.shape[1:] == element.shape:
        return tensors, stacked
    if stacked.rank != rows.rank or any(
        old != 1 and differ(old, new) for old, new in zip(stacked.shape[1:], element.shape)
    ):
        raise UnsupportedError(_UNEVEN)
    return replace(tensors, is_uniform=False), b.expand(stacked, [b.size(stacked, 0), *b.sizes(rows)[1:]])


def _written(b: Builder, tensors: TensorList, indices: Value, rows: Value, length: Value | None) -> TensorList:
    """With `length`, the list first grows to that."""
    tensors, stacked = _ready_for(b, tensors, rows)
    if length is not None:
        stacked = _grown(b, stacked, length)
    if stacked.shape[0] == rows.shape[0] == 1:
        return tensors.holding(rows)
    return tensors.holding(b.emit(ops.ScatterND(), stacked, b.reshape(indices, [-1, 1]), rows))


def _grown(b: Builder, stacked: Value, length: Value) -> Value:
    missing = b.maximum(b.sub(length, b.dim(stacked, 0)), 0)
    return b.concat([stacked, b.full([missing, *b.sizes(stacked)[1:]], 0, stacked.dtype)], 0)


@converts("custom::FlexTensorListReserve")
def reserve(call: Call, b: Builder) -> TensorList:
    return TensorList(None, _count(call, b, 1))


@converts("custom::FlexEmptyTensorList")
def empty(call: Call, b: Builder) -> TensorList:
    return TensorList(None, b.scalar(0))


@converts("custom::FlexTensorListFromTensor")
def from_tensor(call: Call, b: Builder) -> TensorList:
    require(call.raw(0).rank > 0, "a scalar has no elements")
    return TensorList(call.raw(0))


@converts("custom::FlexTensorListSetItem")
def set_item(call: Call, b: Builder) -> TensorList:
    grows = flag_of(call.operator.custom_options, "resize_if_index_out_of_bounds")
    length = b.add(_count(call, b, 1), 1) if grows else None
    return _written(b, _list(call), call.raw(1), b.unsqueeze(call.raw(2), [0]), length)


@converts("custom::FlexTensorListScatterIntoExistingList")
def scatter_into(call: Call, b: Builder) -> TensorList:
    return _scattered(b, _list(call), call.raw(2), call.raw(1))


@converts("custom::FlexTensorListScatter", "custom::FlexTensorListScatterV2")
def scatter(call: Call, b: Builder) -> TensorList:
    reserved = b.maximum(_count(call, b, 3), 0) if call.has(3) else b.scalar(0)
    return _scattered(b, TensorList(None, reserved), call.raw(1), call.raw(0))


def _scattered(b: Builder, tensors: TensorList, indices: Value, rows: Value) -> TensorList:
    last = b.reduce(ops.Reduction.MAX, b.cast(indices, DType.INT64), [0], keep=False)
    return _written(b, tensors, indices, rows, b.add(last, 1))


@converts("custom::FlexTensorListPushBack")
def push_back(call: Call, b: Builder) -> TensorList:
    row = b.unsqueeze(call.raw(1), [0])
    tensors, stacked = _ready_for(b, _list(call), row)
    return tensors.holding(row if stacked.shape[0] == 0 else b.concat([stacked, row], 0))


@converts("custom::FlexTensorListPopBack")
def pop_back(call: Call, b: Builder) -> list[TensorList | Value]:
    stacked = _elements(call, b, 1, call.operator.outputs[-1].dtype)
    return [_list(call).holding(b.cut(stacked, 0, 0, -1)), b.gather(stacked, b.sub(b.dim(stacked, 0), 1))]


@converts("custom::FlexTensorListResize")
def resize(call: Call, b: Builder) -> TensorList:
    tensors, length = _list(call), _count(call, b, 1)
    if tensors.stacked is None:
        return replace(tensors, reserved=length)
    return tensors.holding(b.cut(_grown(b, tensors.stacked, length), 0, 0, length))


@converts("custom::FlexTensorListLength")
def length(call: Call, b: Builder) -> Value:
    return _list(call).length(b)


@converts("custom::FlexTensorListStack")
def stack(call: Call, b: Builder) -> Value:
    return _stacked(call, b, 1, call.result_dtype)


@converts("custom::FlexTensorListGetItem", "custom::FlexTensorListGather")
def gather(call: Call, b: Builder) -> Value:
    return b.gather(_elements(call, b, 2, call.result_dtype), call.raw(1))


@converts("custom::FlexTensorListConcatV2")
def concat(call: Call, b: Builder) -> list[Value]:
    """The elements joined along their first axis, and each one's size along it."""
    stacked = _elements(call, b, 1, call.result_dtype)
    require(stacked.rank > 1, "scalars cannot be joined")
    count, each, *rest = b.sizes(stacked)
    return [b.reshaped(stacked, [b.product([count, each]), *rest]), b.expand(b.scalar(each), [count])]


@converts("custom::FlexReluGrad")
def relu_gradient(call: Call, b: Builder) -> Value:
    gradients, features = call.input(0), call.input(1)
    return b.mul(gradients, b.cast(b.emit(ops.Greater(), features, 0), gradients.dtype))

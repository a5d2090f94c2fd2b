"""Constants, and operators that read or change a shape."""

from __future__ import annotations

from nnferry.errors import InvalidModelError
from nnferry.formats.onnx_messages import SparseTensorProto, TensorProto
from nnferry.importers import composites
from nnferry.importers.onnx.call import MICROSOFT, Call, converts
from nnferry.importers.onnx.scope import ForeignConstant, Item
from nnferry.importers.onnx.tensors import element_type
from nnferry.importers.unit_axes import without_unit_axes
from nnferry.importers.validation import exactly
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.dims import product


@converts("Constant")
def constant(call: Call) -> Item:
    (name,) = exactly(1, list(call.attributes), "values")
    if name == "value":
        return call.reader.constant(call.message(name, TensorProto))
    if name == "sparse_value":
        return call.b.constant(call.reader.store.dense(call.message(name, SparseTensorProto)))
    if name.startswith("value_string"):
        return ForeignConstant("element type string")
    if name.startswith("value_int"):
        return call.b.constant(call.integers(name) if name == "value_ints" else call.integer(name), DType.INT64)
    return call.b.constant(call.numbers(name) if name == "value_floats" else call.number(name), DType.FLOAT32)


@converts("ConstantOfShape")
def constant_of_shape(call: Call) -> Value:
    b, tensor = call.b, call.message("value", TensorProto) if call.attributes else None
    fill = b.constant(0, DType.FLOAT32) if tensor is None else b.constant(call.reader.store.weights(tensor))
    return b.expand(b.reshape(fill, []), call.sizes(0))


@converts("Shape")
def shape(call: Call) -> Value:
    b, rank = call.b, call.x.rank
    start, stop, _ = slice(call.integer("start", 0), call.integer("end", rank)).indices(rank)
    sizes = b.shape(call.x)
    return sizes if (start, stop) == (0, rank) else b.slice(sizes, [0], [start], [stop])


@converts("Size")
def size(call: Call) -> Value:
    return call.b.scalar(call.b.product(call.b.dims(call.x)))


@converts("Reshape")
def reshape(call: Call) -> Value:
    b, x, sizes = call.b, call.x, call.sizes(1)
    known = sizes.type.contents or (None,) * sizes.type.static_shape[0]
    if call.flag("allowzero") or not any(size is None or size == 0 for size in known[: x.rank]):
        return b.reshape(x, sizes)
    return composites.reshape_copying_zeros(b, x, b.elements(sizes))


def flattened(b: Builder, x: Value, axis: int) -> Value:
    """x as a matrix whose columns are the axes from `axis` on."""
    rows, columns = product(x.shape[:axis]), product(x.shape[axis:])
    if isinstance(columns, int) and columns:
        return b.reshape(x, [rows if isinstance(rows, int) else -1, columns])
    if isinstance(rows, int) and rows:
        return b.reshape(x, [rows, -1])
    sizes = b.dims(x)
    return b.reshape(x, [b.product(sizes[:axis]), b.product(sizes[axis:])])


@converts("Flatten")
def flatten(call: Call) -> Value:
    axis = call.integer("axis", 1)
    return flattened(call.b, call.x, axis if axis == call.x.rank else call.axis(1))


@converts("Squeeze")
def squeeze(call: Call) -> Value:
    x, axes = call.x, call.setting("axes", 1)
    return call.b.squeeze(x, axes) if axes else without_unit_axes(call.reader.session, x)


@converts("Unsqueeze")
@converts("ExpandDims", domain=MICROSOFT)
def unsqueeze(call: Call) -> Value:
    axes = call.setting("axes", 1)
    if axes is None:
        raise InvalidModelError("the axes are missing")
    return call.b.unsqueeze(call.x, axes)


@converts("Range")
@converts("Range", domain=MICROSOFT)
def arange(call: Call) -> Value:
    b, dtype = call.b, call.x.dtype
    inner = DType.FLOAT32 if dtype is DType.FLOAT16 else dtype
    step = call.scalar(2, inner) if call.optional(2) else 1
    return b.cast(b.emit(ops.Range(), call.scalar(0, inner), call.scalar(1, inner), step), dtype)


def diagonal_offsets(b: Builder, x: Value) -> Value:
    """Column minus row, for each element of a matrix with the last two sizes of x."""
    return b.sub(b.arange(b.dim(x, -1)), b.unsqueeze(b.arange(b.dim(x, -2)), [1]))


@converts("EyeLike")
def eye_like(call: Call) -> Value:
    b, code = call.b, call.integer("dtype", 0)
    diagonal = b.emit(ops.Equal(), diagonal_offsets(b, call.x), call.integer("k", 0))
    return b.cast(diagonal, element_type(code) if code else call.x.dtype)


@converts("Trilu")
@converts("Trilu", domain=MICROSOFT)
def triangle(call: Call) -> Value:
    b, compare = call.b, ops.GreaterEqual() if call.flag("upper", True) else ops.LessEqual()
    diagonal = call.scalar(1) if call.optional(1) else b.scalar(0)
    return b.where(b.emit(compare, diagonal_offsets(b, call.x), diagonal), call.x, 0)

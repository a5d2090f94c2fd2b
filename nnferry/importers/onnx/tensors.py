"""Tensors and their types: in the model's file, in external files, or sparse."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.onnx import ELEMENT_TYPES
from nnferry.formats.onnx_messages import SparseTensorProto, TensorProto, TypeProto
from nnferry.importers.files import external_file, map_file
from nnferry.importers.onnx.scope import DamagedError
from nnferry.importers.onnx.wire import SPAN, Content
from nnferry.ir import Array, Dim, DType, TensorType, Weights
from nnferry.ir.packing import unpack

MAX_SPARSE_ELEMENTS = 2**28
# Types that the IR lacks, and whose every value is a float32.
NARROW_FLOATS = frozenset(code for name, code in TensorProto.DataType.items() if name.startswith("FLOAT8"))
# The usual types, whose fields hold the elements as they are.
_PLAIN_FIELDS: dict[int, str] = {
    TensorProto.FLOAT: "float_data",
    TensorProto.INT32: "int32_data",
    TensorProto.INT64: "int64_data",
}
# What exporters call a size that they do not know. Two of these are not the same size.
_PLACEHOLDERS = frozenset({"", "?", "*", "-", "none", "null", "unk", "unknown", "dyn", "dynamic", "any"})


def element_type(code: int) -> DType:
    """The type to compute in."""
    return DType.FLOAT32 if code == TensorProto.BFLOAT16 else stored_type(code)


def stored_type(code: int) -> DType:
    if code in ELEMENT_TYPES:
        return ELEMENT_TYPES[code]
    if code == TensorProto.UNDEFINED or code not in TensorProto.DataType.values():
        raise DamagedError(f"{code} is not an ONNX element type")
    raise UnsupportedError(f"element type {TensorProto.DataType.Name(code).lower()}")


def declared_shape(declared: TypeProto, dim: Callable[[str | None], Dim]) -> list[Dim] | None:
    """`dim` gives the free size of a name, or of none."""
    if not declared.tensor_type.HasField("shape"):
        return None
    shape: list[Dim] = []
    for size in declared.tensor_type.shape.dim:
        if size.HasField("dim_value") and size.dim_value >= 0:
            shape.append(size.dim_value)
        else:
            name = str(size.dim_param)
            shape.append(dim(None if name.lower() in _PLACEHOLDERS or name.lstrip("-").isdigit() else name))
    return shape


class TensorStore:
    """Gives the tensors of one model as lazy weights, after checking their sizes."""

    def __init__(self, path: Path, content: Content) -> None:
        self._path = path
        self._content = content
        self._external: dict[str, Content] = {}
        self.files: list[Path] = []

    def weights(self, tensor: TensorProto) -> Weights:
        if tensor.data_type == TensorProto.BFLOAT16:
            return self.widened(tensor, DType.BFLOAT16)
        dtype = element_type(tensor.data_type)
        shape = TensorType(dtype, tuple(tensor.dims)).static_shape
        count = math.prod(shape)
        raw = self._raw_bytes(tensor, (count * dtype.bits + 7) // 8)
        if raw is None:
            return Weights.of(_from_typed_fields(tensor), dtype)
        if dtype.bits < 8:
            return Weights(dtype, shape, lambda: unpack(raw, dtype)[:count])
        stored = raw if dtype is DType.BOOL else raw.view(dtype.numpy.newbyteorder("<"))
        return Weights(dtype, shape, lambda: stored)

    def widened(self, tensor: TensorProto, half: DType | None = None) -> Weights:
        """A tensor of bfloat16 or one of NARROW_FLOATS, as float32."""
        from onnx import helper

        shape = TensorType(DType.FLOAT32, tuple(tensor.dims)).static_shape
        narrow = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        raw = self._raw_bytes(tensor, math.prod(shape) * narrow.itemsize)
        stored = _from_typed_fields(tensor) if raw is None else raw.view(narrow)
        return Weights(DType.FLOAT32, shape, lambda: stored.astype(np.float32), half=half)

    def dense(self, sparse: SparseTensorProto) -> Weights:
        values, indices = self.weights(sparse.values), self.weights(sparse.indices).array()
        shape = TensorType(values.dtype, tuple(sparse.dims)).static_shape
        size = math.prod(shape)
        if size > MAX_SPARSE_ELEMENTS:
            raise DamagedError(f"a sparse tensor has {size} elements, above the limit of {MAX_SPARSE_ELEMENTS}")
        try:
            if indices.ndim == 2:
                places = np.ravel_multi_index(tuple(indices.T), shape)
            else:
                places = np.ravel_multi_index((indices,), (size,))
        except (ValueError, TypeError) as error:
            raise DamagedError(f'the sparse tensor "{sparse.values.name}" has invalid indices') from error
        if places.shape != values.shape:
            raise DamagedError(f'the sparse tensor "{sparse.values.name}" does not have one index a value')

        def load() -> Array:
            array = np.zeros(size, values.dtype.numpy)
            array[places] = values.array()
            return array

        return Weights(values.dtype, shape, load)

    def _raw_bytes(self, tensor: TensorProto, needed: int) -> Array | None:
        if tensor.external_data or tensor.data_location == TensorProto.EXTERNAL:
            content, offset, length = self._span(tensor, needed)
        elif tensor.HasField("raw_data"):
            content, offset = tensor.raw_data, 0
            length = len(content)
        else:
            return None
        if length != needed:
            raise DamagedError(
                f'the weights "{tensor.name}" have {length} bytes, but their shape {list(tensor.dims)} needs {needed}'
            )
        return np.frombuffer(content, np.uint8, length, offset)

    def _span(self, tensor: TensorProto, needed: int) -> tuple[Content, int, int]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        try:
            if SPAN in entries:
                location, content = self._path.name, self._content
                offset, length = map(int, entries[SPAN].split())
            elif tensor.data_location != TensorProto.EXTERNAL:  # entries left over from an earlier save
                return tensor.raw_data, 0, len(tensor.raw_data)
            else:
                location = entries.get("location", "")
                content = self._external_file(location)
                offset, length = int(entries.get("offset") or 0), int(entries.get("length") or 0) or needed
        except (ValueError, TypeError) as error:
            raise DamagedError(f'the weights "{tensor.name}" have an invalid location or offset') from error
        if min(offset, length) < 0 or offset + length > len(content):
            raise DamagedError(
                f'the external data file "{location}" is too short: it has {len(content)} bytes, '
                f'and "{tensor.name}" takes {length} from offset {offset}',
                "download or export it again",
            )
        return content, offset, length

    def _external_file(self, location: str) -> Content:
        if location not in self._external:
            try:
                path = external_file(self._path, location)
            except InvalidModelError as error:
                raise DamagedError(error.message, error.hint) from None
            self._external[location] = map_file(path)
            self.files.append(path)
        return self._external[location]


def _from_typed_fields(tensor: TensorProto) -> Array:
    try:
        if tensor.data_type in _PLAIN_FIELDS:
            items = getattr(tensor, _PLAIN_FIELDS[tensor.data_type])
            return np.array(items, ELEMENT_TYPES[tensor.data_type].numpy).reshape(tuple(tensor.dims))
        from onnx import numpy_helper

        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, OverflowError) as error:
        raise DamagedError(f'the weights "{tensor.name}" do not match their shape {list(tensor.dims)}') from error

"""Tensors as a TFLite file declares them, and their stored data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from nnferry.errors import InvalidModelError
from nnferry.formats.tflite import BLOCKWISE, BLOCKWISE_CODE
from nnferry.importers.tflite.flatbuffer import Table
from nnferry.importers.tflite.schema import TYPE_NAMES, item
from nnferry.importers.tflite.sparsity import densifier
from nnferry.ir import UNKNOWN, Array, DType, SourceTensor, TensorType, Weights, free, ops
from nnferry.ir.packing import from_bfloat16_bits, unpack

_DTYPES = {dtype.name: dtype for dtype in DType} | {"COMPLEX64": DType.FLOAT32, "COMPLEX128": DType.FLOAT64}


@dataclass(frozen=True)
class Blocks:
    """Quantization by blocks along the last axis. Its parameters are other tensors, by their numbers."""

    scales: int
    zero_points: int  # negative if there are none
    size: int


@dataclass(eq=False)
class Tensor:
    """A complex tensor has the type of its parts, and a further axis for the two."""

    name: str
    type_name: str
    shape: tuple[int, ...]
    signature: tuple[int, ...]  # the shape, with -1 for a free size
    is_variable: bool
    has_rank: bool  # without it, an empty shape is a scalar's only in an old file
    quantization: ops.Quantization | None = None
    blocks: Blocks | None = None
    weights: Weights | None = None
    unsupported: str | None = None  # why the IR cannot hold it

    def __post_init__(self) -> None:
        self.dtype = _DTYPES.get(self.type_name, DType.UNKNOWN)
        self.is_complex = self.type_name.startswith("COMPLEX")
        self.is_resource = self.type_name == "RESOURCE"
        self.is_list = self.type_name == "VARIANT"

    @property
    def may_lack_rank(self) -> bool:
        return not (self.has_rank or self.shape or self.weights)

    def result_type(self) -> TensorType:
        """What is certain of the result of an operator that cannot be read."""
        return UNKNOWN if self.may_lack_rank else self.declared_type()

    def declared_type(self) -> TensorType:
        if self.dtype is DType.UNKNOWN:
            return UNKNOWN
        return TensorType(self.dtype, tuple([free() if size < 0 else size for size in self.signature]))

    @cached_property
    def source(self) -> SourceTensor:
        q = self.quantization
        return SourceTensor(self.name, self.declared_type(), self.weights, *((q.scales, q.zero_points) if q else ()))


def read_tensor(table: Table, index: int, buffers: Sequence[Array]) -> Tensor:
    code, shape, signature = table.number("Type"), table.numbers("Shape"), table.numbers("ShapeSignature")
    tensor = Tensor(
        table.text("Name") or f"tensor_{index}",
        TYPE_NAMES.get(code, f"number {code}"),
        shape,
        tuple(-1 if free < 0 else size for size, free in zip(shape, signature))
        if len(signature) == len(shape)
        else shape,
        table.number("IsVariable"),
        table.number("HasRank"),
    )
    if tensor.is_complex:
        tensor.shape, tensor.signature = (*tensor.shape, 2), (*tensor.signature, 2)
    if tensor.dtype is DType.UNKNOWN:
        tensor.unsupported = f"tensors of type {tensor.type_name.lower()}"
        return tensor
    if parameters := table.table("Quantization", "QuantizationParameters"):
        _read_quantization(tensor, parameters)
    buffer = table.number("Buffer")
    data = item(buffers, buffer, "buffer") if buffer else None
    if data is not None and data.size and not tensor.is_variable:
        tensor.weights = _weights(tensor, data, table.table("Sparsity", "SparsityParameters"))
    return tensor


def _read_quantization(tensor: Tensor, table: Table) -> None:
    if table.number("DetailsType") == BLOCKWISE_CODE and (details := table.table("Details", BLOCKWISE)):
        tensor.blocks = Blocks(*map(details.number, ("Scales", "ZeroPoints", "BlockSize")))
        return
    if table.number("DetailsType"):
        tensor.unsupported = "custom quantization, or scales along several axes"
    scales = table.numbers("Scale")
    if not scales or not tensor.dtype.is_integer or (len(scales) == 1 and scales[0] == 0):
        return
    zero_points = table.numbers("ZeroPoint") or (0,)
    if len(zero_points) == 1:
        zero_points *= len(scales)
    # Old converters gave a depthwise bias the axis of its filters.
    axis = None if len(scales) == 1 else 0 if len(tensor.shape) == 1 else table.number("QuantizedDimension")
    fits = axis is None or (0 <= axis < len(tensor.shape) and tensor.shape[axis] == len(scales))
    low, high = tensor.dtype.limits
    if not fits or len(zero_points) != len(scales):
        raise InvalidModelError(f'the {len(scales)} scales of the tensor "{tensor.name}" do not fit its shape')
    if not (math.isfinite(sum(scales)) and low <= min(zero_points) and max(zero_points) <= high):
        raise InvalidModelError(f'the tensor "{tensor.name}" has an impossible scale or zero point')
    tensor.quantization = ops.Quantization(tensor.dtype, scales, zero_points, axis)


def _weights(tensor: Tensor, data: Array, sparsity: Table | None) -> Weights:
    dtype, shape = tensor.dtype, tensor.shape
    if min(shape, default=0) < 0:
        raise InvalidModelError(f'the constant "{tensor.name}" has the shape {list(shape)}')
    count, densify = densifier(sparsity, shape, data.size) if sparsity else (math.prod(shape), None)
    needed = (count * dtype.bits + 7) // 8
    if data.size < needed:
        problem = f"needs {needed} bytes for the shape {list(shape)}, but has {data.size}"
        raise InvalidModelError(f'the constant "{tensor.name}" {problem}')

    def load() -> Array:
        if dtype.bits < 8:
            elements = unpack(data[:needed], dtype)[:count]
        elif dtype is DType.BFLOAT16:
            elements = from_bfloat16_bits(data[:needed])
        else:
            elements = data[:needed] != 0 if dtype is DType.BOOL else data[:needed].view(dtype.numpy)
        return densify(elements) if densify else elements

    # Tied weights are tensors with one buffer.
    return Weights(dtype, shape, load, key=None if densify else (data.ctypes.data, dtype, count))

"""Tensors as a TFLite file declares them, and their stored data."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

from nnferry.errors import InvalidModelError
from nnferry.formats.tflite import BLOCKWISE, BLOCKWISE_CODE, MULTI_AXIS, MULTI_AXIS_CODE
from nnferry.importers.tflite.flatbuffer import Table
from nnferry.importers.tflite.schema import TYPE_NAMES
from nnferry.importers.tflite.sparsity import densifier
from nnferry.ir import UNKNOWN, Array, DType, SourceTensor, TensorType, Weights, free, ops
from nnferry.ir.packing import from_bfloat16_bits, unpack
from nnferry.support.records import frozen

_DTYPES = {dtype.name: dtype for dtype in DType} | {"COMPLEX64": DType.FLOAT32, "COMPLEX128": DType.FLOAT64}


@frozen
class Blocks:
    """Quantization with one scale for each block. The parameters are other tensors, by their numbers."""

    scales: int
    zero_points: int  # negative if there are none
    shape: tuple[int, ...]  # of a block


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


def read_tensor(table: Table, index: int, data: Array | None) -> Tensor:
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
    parameters, sparsity = (
        table.table("Quantization", "QuantizationParameters"),
        table.table("Sparsity", "SparsityParameters"),
    )
    data = data if data is not None and data.size and not tensor.is_variable else None
    is_scaled = parameters and (parameters.numbers("Scale") or parameters.number("DetailsType"))
    if tensor.type_name.startswith("FLOAT8") and data is not None and not (is_scaled or sparsity):
        tensor.dtype, tensor.weights = DType.FLOAT32, _from_float8(tensor, data)
    elif tensor.dtype is DType.UNKNOWN:
        tensor.unsupported = f"tensors of type {tensor.type_name.lower()}"
    else:
        if parameters:
            _read_quantization(tensor, parameters)
        if data is not None:
            tensor.weights = _weights(tensor, data, sparsity)
    return tensor


def _read_quantization(tensor: Tensor, table: Table) -> None:
    kind = {BLOCKWISE_CODE: BLOCKWISE, MULTI_AXIS_CODE: MULTI_AXIS}.get(table.number("DetailsType"))
    if kind and (details := table.table("Details", kind)):
        _read_blocks(tensor, details, kind)
        return
    if table.number("DetailsType"):
        tensor.unsupported = "custom quantization"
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


def _read_blocks(tensor: Tensor, details: Table, kind: str) -> None:
    size = details.number("BlockSize")
    if kind == BLOCKWISE:
        block = details.numbers("BlockShape") or (*[1] * (len(tensor.shape) - 1), size)
    else:
        axes = details.numbers("QuantizedDimensions")
        if list(axes) != sorted(axes):
            tensor.unsupported = "scales along axes that are out of order"
        block = tuple(1 if axis in axes else length for axis, length in enumerate(tensor.shape))
        block = (*block[:-1], size) if size else block
    tensor.blocks = Blocks(details.number("Scales"), details.number("ZeroPoints"), block)


def _from_float8(tensor: Tensor, data: Array) -> Weights:
    """float16 holds every value of both kinds."""
    import ml_dtypes  # slow to load

    narrow = ml_dtypes.float8_e5m2 if tensor.type_name.endswith("E5M2") else ml_dtypes.float8_e4m3fn
    stored = _weights(replace(tensor, type_name="UINT8"), data, None)
    return Weights(
        DType.FLOAT32, tensor.shape, lambda: stored.array().view(narrow), half=True, key=(stored.key, narrow)
    )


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

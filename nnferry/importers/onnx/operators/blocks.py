"""ONNX Runtime's products and gathers on weights in blocks: each becomes a Dequantize before the float operator."""

from __future__ import annotations

import math

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.importers.onnx.call import MICROSOFT, Call, converts
from nnferry.importers.onnx.operators.quantization import affine
from nnferry.ir import Array, Builder, DType, Value, Weights, ops
from nnferry.ir.op import require
from nnferry.ir.packing import unpack
from nnferry.ir.types import normalize_axis

_UNSIGNED = {2: DType.UINT2, 4: DType.UINT4, 8: DType.UINT8}
_CODEBOOKS = {0: ops.Codebook.FP4, 1: ops.Codebook.NF4}


def _packed_type(call: Call) -> DType:
    bits = call.integer("bits", 4)
    if bits not in _UNSIGNED:
        raise UnsupportedError(f"weights of {bits} bits")
    return _UNSIGNED[bits]


def _block_size(call: Call, default: int | None = None) -> int:
    block = call.integer("block_size") if default is None else call.integer("block_size", default)
    require(block > 0, f"the block size is {block}")
    return block


def _bytes(packed: Value) -> Weights:
    if packed.weights is None:
        raise UnsupportedError("packed weights computed at run time")
    require(packed.dtype is DType.UINT8, f"the packed weights are {packed.type}, and not bytes")
    return packed.weights


def _unpacked(b: Builder, packed: Value, dtype: DType, shape: tuple[int, ...]) -> Value:
    """Each row along the last axis starts at a whole byte, and may be longer than its elements need."""
    stored, rows = _bytes(packed), math.prod(shape[:-1])
    size = math.prod(stored.shape)
    if min(shape) < 1 or size % rows or size // rows * 8 < shape[-1] * dtype.bits:
        raise InvalidModelError(f"the packed weights {packed.type} do not hold {list(shape)} elements of {dtype}")

    def load() -> Array:
        return unpack(stored.array().reshape(rows, -1), dtype)[:, : shape[-1]]

    return b.constant(Weights(dtype, shape, load, key=(stored.key, dtype, rows, shape[-1])), name=packed.name)


def _product(call: Call, weights: Value, bias: Value | None = None) -> Value:
    result = call.b.emit(ops.Linear(), call.b.with_rank(call.x, 2), weights, *filter(None, [bias]))
    return call.b.squeeze(result, [0]) if call.x.rank == 1 else result


@converts("MatMulNBits", domain=MICROSOFT)
def blocked_matmul(call: Call) -> Value:
    b, dtype, block = call.b, _packed_type(call), _block_size(call)
    depth, count = call.integer("K"), call.integer("N")
    call.ignore("accuracy_level")  # exporters read it from the source's node
    if call.optional(4) or (call.optional(3) and call.input(3).type.is_float):
        raise UnsupportedError("group indices or float zero points")
    by_block, given = (count, -(-depth // block)), call.optional(3)
    integers = _unpacked(b, call.input(1), dtype, (count, depth))
    zero_points = _unpacked(b, given, dtype, by_block) if given else b.constant(2 ** (dtype.bits - 1), dtype)
    weights = affine(b, ops.Dequantize, integers, b.reshape(call.input(2), by_block), zero_points, 1, block)
    return _product(call, weights, call.optional(5))


@converts("MatMulBnb4", domain=MICROSOFT)
def codebook_matmul(call: Call) -> Value:
    """Its blocks run on from one row into the next, and the high half of a byte comes first."""
    b, stored, block = call.b, _bytes(call.input(1)), _block_size(call)
    depth, count, kind = call.integer("K"), call.integer("N"), call.integer("quant_type")
    call.ignore("training_mode")
    require(kind in _CODEBOOKS, f"there is no quant_type {kind}")
    size = depth * count
    require(min(depth, count) > 0 and stored.shape == ((size + 1) // 2,), "the packed weights do not fit K and N")

    def load() -> Array:
        return unpack(stored.array(), DType.UINT4).reshape(-1, 2)[:, ::-1].ravel()[:size]

    codes = b.constant(Weights(DType.UINT4, (size,), load, key=(stored.key, "codes", size)), name=call.input(1).name)
    zeros = b.constant(Weights.of(np.zeros((), np.uint8), DType.UINT4).broadcast((-(-size // block),)))
    flat = b.emit(ops.Dequantize(0, block, _CODEBOOKS[kind]), codes, b.reshape(call.input(2), [-1]), zeros)
    weights = b.reshape(flat, [count, depth])
    return _product(call, weights if call.integer("transB", 1) else b.transpose(weights, (1, 0)))


@converts("GatherBlockQuantized", domain=MICROSOFT)
def blocked_gather(call: Call) -> Value:
    b, (table, indices, scales), zero_points = call.b, call.inputs(3), call.optional(3)
    axis = normalize_axis(call.integer("gather_axis", 0), table.rank)
    blocked = normalize_axis(call.integer("quantize_axis", 1), table.rank)
    dtype, block = _packed_type(call), _block_size(call, 128)
    if table.dtype is DType.UINT8:
        if dtype.bits < 8:
            require(blocked == table.rank - 1, "elements that are packed into bytes must have their blocks last")
            *leading, length = table.type.static_shape
            table = _unpacked(b, table, dtype, (*leading, length * 8 // dtype.bits))
            zero_points = zero_points and _unpacked(b, zero_points, dtype, scales.type.static_shape)
        zero_points = zero_points or b.constant(2 ** (dtype.bits - 1), dtype)
    real = affine(b, ops.Dequantize, table, scales, zero_points or b.constant(0, table.dtype), blocked, block)
    return b.gather(real, indices, axis, wraps=True)

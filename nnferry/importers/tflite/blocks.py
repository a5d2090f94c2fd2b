"""Weights that have one scale for each block of any shape, as the IR's blocks along one axis."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.importers.tflite.schema import item
from nnferry.importers.tflite.tensors import Tensor
from nnferry.ir import Array, Builder, DType, Value, Weights, ops


def dequantized_by_blocks(b: Builder, tensor: Tensor, x: Value, tensors: Sequence[Tensor]) -> Value:
    blocks = tensor.blocks
    assert blocks is not None
    if not x.is_constant:
        raise UnsupportedError("block quantization of a tensor that is computed at run time")
    shape, block = x.type.static_shape, blocks.shape
    misfit = InvalidModelError(f'the blocks and scales of the tensor "{tensor.name}" do not fit its shape')
    if len(block) != len(shape) or min(block) < 1 or not x.dtype.is_integer:
        raise misfit
    counts = tuple(-(-size // length) for size, length in zip(shape, block))
    # Runtimes take a layer's weights in blocks along their rows only.
    axis = 1 if len(shape) == 2 else max(range(len(shape)), key=lambda n: (block[n], n))
    spread = (*shape[:axis], counts[axis], *shape[axis + 1 :])

    def parameter(index: int) -> Weights:
        """Repeated along every other axis on which a block is longer than 1."""
        stored = item(tensors, index, "tensor").weights
        if stored is None or math.prod(stored.shape) != math.prod(counts):
            raise misfit
        if counts == spread:
            return stored.reshaped(counts)
        picks = np.ix_(*(np.arange(size) // (1 if n == axis else block[n]) for n, size in enumerate(spread)))
        return Weights(stored.dtype, spread, lambda: stored.array().reshape(counts)[picks])

    scales = parameter(blocks.scales)
    if not scales.dtype.is_float:
        raise misfit
    zeros = Weights.of(np.zeros((), x.dtype.numpy), x.dtype).broadcast(spread)
    if blocks.zero_points >= 0:
        zeros = Weights.of(_whole(parameter(blocks.zero_points).array(), x.dtype), x.dtype)
    return b.emit(ops.Dequantize(axis, block[axis]), x, b.cast(b.constant(scales), DType.FLOAT32), b.constant(zeros))


def _whole(zero_points: Array, dtype: DType) -> Array:
    held = np.nan_to_num(zero_points).clip(*dtype.limits).astype(dtype.numpy)
    if not np.array_equal(held, zero_points):
        raise UnsupportedError(f"zero points that {dtype} does not hold")
    return held

"""Quantized weights as LiteRT's dynamic kernels take them: signed, with positive scales and no zero point."""

from __future__ import annotations

import numpy as np

from nnferry.ir import Array, DType, Weights
from nnferry.passes.quantization.matrices import Matrix, with_sign
from nnferry.support.records import frozen

# XNNPACK takes multiples of this. LiteRT's own kernel for other sizes is a hundred times slower.
_BLOCK_MULTIPLE = 32
_HALF = np.finfo(np.float16)


@frozen
class Centred:
    """real = scale integer + offset. Scales and offsets are [rows, blocks], and by block they are float16."""

    integers: Weights
    scales: Weights
    offsets: Weights | None
    block: int | None
    name: str | None


def centred(matrix: Matrix) -> Centred | None:
    """None if there is no kernel for such weights. A block with a negative scale has its integers mirrored."""
    source, block = with_sign(matrix.integers, signed=True), matrix.block if matrix.has_blocks else None
    if matrix.codebook or (block and (source.dtype.bits > 4 or block % _BLOCK_MULTIPLE or matrix.is_ragged)):
        return None
    given = matrix.scales.array().astype(np.float32)
    zero_points = with_sign(matrix.zero_points, signed=True).array().astype(np.float32)
    largest = np.abs(given).max()
    if not np.isfinite(largest) or (block and not _HALF.smallest_normal <= largest <= _HALF.max / 16):
        return None
    stored = np.float16 if block else np.float32
    sizes = np.abs(given).astype(stored)
    is_used, is_mirrored = (
        sizes >= (_HALF.smallest_subnormal if block else np.finfo(stored).tiny),
        np.asarray(given < 0),
    )
    offsets = (np.where(is_mirrored, zero_points + 1, -zero_points) * sizes * is_used).astype(stored)
    dtype = DType.INT8 if source.dtype.bits == 8 else DType.INT4

    def load() -> Array:
        integers = source.array().reshape(*given.shape, -1)
        integers = (integers ^ -is_mirrored.astype(np.int8)[..., None]) * np.expand_dims(is_used, -1)
        # TFLite's weights end at -127: its own kernel for x86 gives wrong sums with -128.
        return np.asarray(np.maximum(integers, -127))

    def parameter(array: Array, role: str) -> Weights:
        weights = Weights(DType.of(stored), array.shape, lambda: array, key=(key, role))
        return weights.widened() if block else weights

    key = source.key, matrix.scales.key, matrix.zero_points.key
    return Centred(
        Weights(dtype, source.shape, load, key=key),
        parameter(np.where(is_used, sizes, stored(1)), "scales"),
        parameter(offsets, "offsets") if offsets.any() else None,
        block,
        matrix.name,
    )

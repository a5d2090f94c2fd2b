"""Three ways to multiply the windows of a band of rows by a convolution's filters. Channels are last."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from nnferry.ir import Array, ops
from nnferry.support.records import frozen

# What it costs to gather and pack one element of a window, in multiply-adds; and how many outputs BLAS does at once.
_GATHER_COST, _LANES = 20, 8
_BLOCKS = (1, 2, 4, 8, 16)
# Widening the filters is repaid only by this many positions.
_MIN_BLOCKED_POSITIONS = 2048


@frozen
class Product:
    """`multiply(rows, out)` fills `out`, as [positions..., outputs], from padded and contiguous rows of the input."""

    multiply: Callable[[Array, Array], None]
    gathered: float  # how many elements it copies for each position
    block: int = 1  # the width of `out` must be a multiple of this


def choose(filters: Array, window: ops.Window, groups: int, counts: tuple[int, ...], may_block: bool) -> Product:
    if groups > 1 and groups == len(filters) and filters.shape[-1] == 1:
        return _depthwise(filters, window, counts[-1])
    if groups > 1:
        return _grouped(filters, window, groups)
    may_block &= window.rank > 1 and window.dilations[-1] == 1 and math.prod(counts) >= _MIN_BLOCKED_POSITIONS

    def cost(block: int) -> float:
        taps = window.kernel[-1] + (block - 1) * window.strides[-1]
        computed = math.ceil(counts[-1] / block) * taps
        return computed * (math.ceil(block * len(filters) / _LANES) * _LANES + _GATHER_COST)

    return _dense(filters, window, min(_BLOCKS, key=cost) if may_block else 1)


def _windows(rows: Array, counts: tuple[int, ...], kernel: tuple[int, ...], steps: tuple[int, ...]) -> Array:
    """A view as [positions..., taps..., channels]. `steps` are the strides, and then the dilations."""
    *spatial, channel = rows.strides
    strides = [stride * step for stride, step in zip(spatial * 2, steps)]
    return np.ndarray((*counts, *kernel, rows.shape[-1]), rows.dtype, rows, 0, (*strides, channel))


def _dense(filters: Array, window: ops.Window, block: int) -> Product:
    """With few outputs, BLAS runs at a fraction of its speed, so `block` neighbours count as one wider position."""
    *outer, taps = window.kernel
    stride = window.strides[-1]
    kernel = (*outer, taps + (block - 1) * stride)
    if block > 1:
        wide = np.zeros((block, len(filters), *kernel, filters.shape[-1]), filters.dtype)
        for position in range(block):
            wide[position, ..., position * stride : position * stride + taps, :] = filters
        filters = wide.reshape(-1, *wide.shape[2:])
    matrix = filters.reshape(len(filters), -1).T
    steps = (*window.strides[:-1], stride * block, *window.dilations)

    def multiply(rows: Array, out: Array) -> None:
        patches = _windows(rows, (*out.shape[:-2], out.shape[-2] // block), kernel, steps)
        columns = np.ascontiguousarray(patches).reshape(-1, len(matrix))
        np.matmul(columns, matrix, out=out.reshape(len(columns), -1))

    return Product(multiply, len(matrix) / block, block)


def _grouped(filters: Array, window: ops.Window, groups: int) -> Product:
    depth, taps = filters.shape[-1], math.prod(window.kernel)
    matrices = filters.reshape(groups, -1, taps * depth).swapaxes(1, 2)

    def multiply(rows: Array, out: Array) -> None:
        patches = _windows(rows, out.shape[:-1], window.kernel, window.strides + window.dilations)
        by_group = np.moveaxis(patches.reshape(*patches.shape[:-1], groups, depth), -2, 0)
        columns = by_group.reshape(groups, -1, taps * depth)
        np.matmul(columns, matrices, out=out.reshape(-1, groups, matrices.shape[-1]).swapaxes(0, 1))

    return Product(multiply, groups * taps * depth)


def _depthwise(filters: Array, window: ops.Window, width: int) -> Product:
    """Nothing is copied. The filters are repeated along the row, so that einsum's inner loop runs over all of it."""
    rank = window.rank
    weights = np.ascontiguousarray(np.moveaxis(filters[..., 0], 0, -1))
    positions, taps, channel = list(range(rank)), list(range(rank, 2 * rank)), 2 * rank
    weight_axes = [*taps, channel]
    if rank > 1 and window.strides[-1] == 1:
        weights, weight_axes = weights[..., None, :].repeat(width, -2), [*taps, rank - 1, channel]

    def multiply(rows: Array, out: Array) -> None:
        patches = _windows(rows, out.shape[:-1], window.kernel, window.strides + window.dilations)
        np.einsum(patches, [*positions, *taps, channel], weights, weight_axes, [*positions, channel], out=out)

    return Product(multiply, 4 * len(filters))

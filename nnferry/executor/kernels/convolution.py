"""Convolutions, as matrix products over bands of the result that are small enough to stay in the cache."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nnferry.executor import threads
from nnferry.executor.arrays import channels_last, in_layout, padded, widened
from nnferry.executor.registry import kernel
from nnferry.executor.windows import floored, output_sizes
from nnferry.ir import Array, ops

_BAND_BYTES = 2**20
# BLAS repacks the filters for every product, which a band of fewer positions does not repay.
_MIN_BAND_POSITIONS = 512


def _patches(x: Array, window: ops.Window) -> Array:
    """A view of each window of x, as [batch, positions..., taps..., channels]."""
    sizes = x.shape[1:-1]
    x = padded(x, ((0, 0), *floored(window, sizes).pads, (0, 0)))
    batch, *spatial, channel = x.strides
    steps = [stride * step for stride, step in zip(spatial * 2, window.strides + window.dilations)]
    shape = (len(x), *output_sizes(window, sizes), *window.kernel, x.shape[-1])
    return as_strided(x, shape, (batch, *steps, channel), writeable=False)


def _convolve(x: Array, filters: Array, bias: Array | None, window: ops.Window, groups: int) -> Array:
    if x.shape[-1] != filters.shape[-1] * groups:
        raise ValueError(f"the input has {x.shape[-1]} channels, but the filters take {filters.shape[-1] * groups}")
    patches = _patches(np.ascontiguousarray(x), window)
    result = np.empty((*patches.shape[: window.rank + 1], len(filters)), x.dtype)
    if not result.size:
        return result
    multiply = _matrix_product(filters, groups)
    row = math.prod(result.shape[2:-1])
    rows = max(_BAND_BYTES // max(patches[0, 0].nbytes, 1), -(-_MIN_BAND_POSITIONS // row))

    def compute(band: tuple[int, slice]) -> None:
        multiply(patches[band], result[band])
        if bias is not None:
            result[band] += bias

    bands = [slice(start, start + rows) for start in range(0, result.shape[1], rows)]
    threads.for_each(compute, list(itertools.product(range(len(result)), bands)))
    return result


def _matrix_product(filters: Array, groups: int) -> Callable[[Array, Array], None]:
    outputs, depth, taps = len(filters), filters.shape[-1], math.prod(filters.shape[1:-1])
    matrices = filters.reshape(groups, outputs // groups, taps * depth).transpose(0, 2, 1)

    def multiply(patches: Array, out: Array) -> None:
        positions = out.size // outputs
        columns = patches.reshape(positions, taps, groups, depth).transpose(2, 0, 1, 3)
        by_group = out.reshape(positions, groups, -1).transpose(1, 0, 2)
        np.matmul(columns.reshape(groups, positions, taps * depth), matrices, out=by_group)

    return multiply


@kernel(ops.Conv)
def conv(op: ops.Conv, x: Array, filters: Array, bias: Array | None = None) -> Array:
    x, filters = (channels_last(widened(array), op.layout) for array in (x, filters))
    return in_layout(_convolve(x, filters, bias, op.window, op.groups), op.layout)


@kernel(ops.ConvTranspose)
def conv_transpose(op: ops.ConvTranspose, x: Array, filters: Array, bias: Array | None = None) -> Array:
    x, filters = (channels_last(widened(array), op.layout) for array in (x, filters))
    window, sizes = op.window, x.shape[1:-1]
    counts = [(n - 1) * s + e - sum(p) for n, s, e, p in zip(sizes, window.strides, window.extents, window.pads)]
    result = np.zeros((len(x), *counts, len(filters)), x.dtype)
    one = ops.Window.of([1] * window.rank)
    for tap in np.ndindex(window.kernel):
        sources, targets = [slice(None)], [slice(None)]
        for k, n, count, s, d, (before, _) in zip(tap, sizes, counts, window.strides, window.dilations, window.pads):
            offset = k * d - before
            first, last = max(0, -(offset // s)), min(n - 1, (count - 1 - offset) // s)
            sources.append(slice(first, max(last + 1, first)))
            targets.append(slice(first * s + offset, max(last * s + offset + 1, 0), s))
        if x[tuple(sources)].size:
            part = filters[(slice(None), *(slice(k, k + 1) for k in tap))]
            result[tuple(targets)] += _convolve(x[tuple(sources)], part, None, one, op.groups)
    if bias is not None:
        result += bias
    return in_layout(result, op.layout)

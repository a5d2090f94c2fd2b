"""Convolutions, as matrix products over bands of the result that are small enough to stay in the cache."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from nnferry.executor import patch_products, threads
from nnferry.executor.arrays import channels_last, in_layout, padded, widened
from nnferry.executor.bands import Stage, assign, contiguous, finisher
from nnferry.executor.registry import kernel
from nnferry.executor.windows import floored, output_sizes
from nnferry.ir import Array, ops
from nnferry.ir.types import fixed

_BAND_ELEMENTS = 2**19
# BLAS packs the filters anew for every product, which a band of fewer positions does not repay.
_MIN_BAND_POSITIONS = 512


def convolve(x: Array, filters: Array, window: ops.Window, groups: int, stages: Sequence[Stage]) -> Array:
    """With channels last. The stages apply to each band of the result while it is still in the cache."""
    if x.shape[-1] != filters.shape[-1] * groups:
        raise ValueError(f"the input has {x.shape[-1]} channels, but the filters take {filters.shape[-1] * groups}")
    counts, pads = output_sizes(window, x.shape[1:-1]), floored(window, x.shape[1:-1]).pads
    result = np.empty((len(x), *counts, len(filters)), x.dtype)
    finish = finisher(stages, result.shape)
    if not (result.size and filters.size):
        finish((), np.zeros_like(result), result)
        return result
    if 1 < groups < len(filters) and filters.shape[-1] == 1:
        x, groups = x.repeat(len(filters) // groups, -1), len(filters)
    x = contiguous(x)
    product = patch_products.choose(filters, window, groups, counts, may_block=True)
    spare = -counts[-1] % product.block
    inner_pads = (*pads[1:-1], (pads[-1][0], pads[-1][1] + spare * window.strides[-1])) if window.rank > 1 else ()

    def compute(band: tuple[int, slice]) -> None:
        out = sums = result[band]
        first = band[1].start * window.strides[0] - pads[0][0]
        rows = _padded_rows(x[band[0]], first, (len(out) - 1) * window.strides[0] + window.extents[0], inner_pads)
        if spare:
            wide = np.empty((*out.shape[:-2], counts[-1] + spare, len(filters)), x.dtype)
            product.multiply(rows, wide)
            sums = wide[..., : counts[-1], :]
        else:
            product.multiply(rows, out)
        if product.block > 1 and np.isnan(sums.max()):
            # An infinity would spread to its neighbours through the zeros in the widened filters.
            patch_products.choose(filters, window, groups, counts, may_block=False).multiply(rows, sums := out)
        finish(band, sums, out)

    height = _band_height(product, counts, len(x), filters)
    bands = [slice(start, start + height) for start in range(0, counts[0], height)]
    threads.for_each(compute, list(itertools.product(range(len(x)), bands)))
    return result


def _band_height(product: patch_products.Product, counts: tuple[int, ...], batch: int, filters: Array) -> int:
    row = math.prod(counts[1:])
    positions = max(_BAND_ELEMENTS / (product.gathered + len(filters)), _MIN_BAND_POSITIONS)
    parts = math.ceil(counts[0] * row / positions)
    if batch == 1:
        parts += -parts % threads.worth(counts[0] * row * filters.size)
    return math.ceil(counts[0] / parts)


def _padded_rows(x: Array, first: int, count: int, inner_pads: tuple[tuple[int, int], ...]) -> Array:
    """`count` rows of x from `first` on, with zeros for those that it lacks."""
    inside = x[max(first, 0) : max(first + count, 0)]
    above = min(max(-first, 0), count)
    return padded(inside, ((above, count - above - len(inside)), *inner_pads, (0, 0)))


def adding(bias: Array | None) -> list[Stage]:
    return [] if bias is None else [Stage(np.add, widened(bias))]


@kernel(ops.Conv)
def conv(op: ops.Conv, x: Array, filters: Array, bias: Array | None = None) -> Array:
    x, filters = (channels_last(widened(array), op.layout) for array in (x, filters))
    return in_layout(convolve(x, filters, op.window, op.groups, adding(bias)), op.layout)


@kernel(ops.ConvTranspose)
def conv_transpose(op: ops.ConvTranspose, x: Array, filters: Array, bias: Array | None = None) -> Array:
    x, filters = (channels_last(widened(array), op.layout) for array in (x, filters))
    window = op.window
    counts = fixed(op.spatial_sizes(x.shape[1:-1]))
    # The faster way pads the filters with zeros, which must not meet an infinity.
    method = _by_phases if max(window.dilations) == 1 and x.size and np.isfinite(x.sum()) else _by_taps
    return in_layout(
        method(op, x, filters, np.zeros(len(filters), x.dtype) if bias is None else bias, counts), op.layout
    )


def _by_phases(op: ops.ConvTranspose, x: Array, filters: Array, bias: Array, counts: Sequence[int]) -> Array:
    """One plain convolution gives every position within a stride as more channels, which are then interleaved."""
    window, rank, groups = op.window, op.window.rank, op.groups
    strides, sizes = window.strides, x.shape[1:-1]
    taps = [-(-k // s) for k, s in zip(window.kernel, strides)]
    filters = padded(filters, ((0, 0), *((0, t * s - k) for t, s, k in zip(taps, strides, window.kernel)), (0, 0)))
    # To [group, phases..., outputs, reversed taps..., inputs].
    filters = filters.reshape(groups, -1, *itertools.chain(*zip(taps, strides)), filters.shape[-1])
    filters = np.flip(filters, tuple(range(2, 2 * rank + 2, 2)))
    filters = filters.transpose(0, *range(3, 2 * rank + 2, 2), 1, *range(2, 2 * rank + 3, 2))
    biases = np.broadcast_to(bias.reshape(groups, *[1] * rank, -1), filters.shape[: rank + 2])

    # Negative padding reaches past the taps, by whole strides here.
    extra = [[-(min(pad, 0) // s) for pad in pads] for pads, s in zip(window.pads, strides)]
    plain = ops.Window.of(taps, pads=[(t - 1 + a, t - 1 + b) for t, (a, b) in zip(taps, extra)])
    phases = convolve(x, filters.reshape(-1, *taps, filters.shape[-1]), plain, groups, adding(biases.reshape(-1)))
    blocks = output_sizes(plain, sizes)
    phases = phases.reshape(len(x), *blocks, groups, *strides, -1)
    order = itertools.chain(*((1 + axis, rank + 2 + axis) for axis in range(rank)))
    whole = contiguous(phases.transpose(0, *order, rank + 1, 2 * rank + 2))
    whole = whole.reshape(len(x), *(n * s for n, s in zip(blocks, strides)), len(bias))
    starts = [before + more * s for (before, _), (more, _), s in zip(window.pads, extra, strides)]
    return whole[(slice(None), *(slice(start, start + count) for start, count in zip(starts, counts)))]


def _by_taps(op: ops.ConvTranspose, x: Array, filters: Array, bias: Array, counts: Sequence[int]) -> Array:
    window, sizes = op.window, x.shape[1:-1]
    result = np.empty((len(x), *counts, len(filters)), x.dtype)
    assign(result, np.broadcast_to(bias, result.shape))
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
            result[tuple(targets)] += convolve(x[tuple(sources)], part, one, op.groups, ())
    return result

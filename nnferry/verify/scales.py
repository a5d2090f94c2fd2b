"""The scale that each element's error is measured against, so that large elements do not hide small ones."""

from __future__ import annotations

import functools
import math

import numpy as np

from nnferry.ir import Array

_MIN_SLICE = 8  # elements; fewer say little about a scale
_SAMPLED = 48  # elements of a slice
_MAX_OVER_QUARTILE = 30  # beyond this, an element is a mask or an outlier, and sets no scale for the others
_LEAST_SHARE = 2**-10  # of an element's magnitude: an offset leaves the signal on it only so many bits
_SAME = 2**-21
_SMALL_TENSOR, _MAX_OVER_OWN = 4096, 100


def scales_of(x: Array, elsewhere: Array | None = None, keeps_offsets: bool = False) -> Array:
    """For each element of a finite tensor, the least spread among the rows and channels that it lies in.

    `elsewhere` is the same tensor on another input. What the two have in common is an offset too.
    """
    shape, x = x.shape, np.atleast_1d(np.squeeze(x))
    magnitudes = np.abs(x)
    scales = np.full_like(x, magnitudes.max(initial=0))
    axes: list[int | None] = [axis for axis, size in enumerate(x.shape) if x.size >= _MIN_SLICE * size]
    for axis in axes or [None]:
        centre, spread = _statistics(x, axis, keeps_offsets)
        own = np.minimum(np.abs(x - centre), magnitudes)
        np.minimum(scales, np.maximum(own, spread, out=own), out=scales)
    if keeps_offsets:
        return scales.reshape(shape)
    if x.size <= _SMALL_TENSOR:  # each element may mean something else
        np.minimum(scales, _MAX_OVER_OWN * magnitudes, out=scales, where=magnitudes > 0)
    if (
        elsewhere is not None
        and elsewhere.shape == shape
        and (change := np.abs(x - elsewhere.reshape(x.shape)).max()) > 0
    ):
        np.minimum(scales, change, out=scales)
    return np.maximum(scales, _LEAST_SHARE * magnitudes, out=scales).reshape(shape)


def _statistics(x: Array, axis: int | None, keeps_offsets: bool) -> tuple[Array, Array]:
    """The median and the spread of each slice along `axis`, or of the whole. Zeros alone have no spread: infinity."""
    slices = x[None] if axis is None else x.transpose(axis, *(n for n in range(x.ndim) if n != axis))
    sample = np.sort(slices[:, *sampled_places(slices.shape[1:], _SAMPLED)])  # type: ignore[arg-type]
    size = sample.shape[1]
    centre = sample[:, size // 2, None] * (not keeps_offsets)
    deviations = np.minimum(np.abs(sample - centre), np.abs(sample))
    deviations[deviations <= _SAME * np.abs(sample)] = 0
    deviations.sort()
    counts = (deviations != 0).sum(axis=1)
    quartiles = deviations[np.arange(len(sample)), np.minimum(size - counts + counts // 4, size - 1)]
    spread = np.where(counts, np.minimum(deviations[:, -1], _MAX_OVER_QUARTILE * quartiles), np.abs(centre[:, 0]))
    spread[spread == 0] = np.inf
    shape = [-1 if n == axis else 1 for n in range(x.ndim)]
    return centre.reshape(shape), spread.reshape(shape)


@functools.lru_cache(256)
def sampled_places(shape: tuple[int, ...], count: int) -> tuple[Array, ...]:
    """The indices of so many elements, or of all if there are no more. They are the same in every call."""
    size = math.prod(shape)
    flat = np.arange(size) if size <= count else np.random.default_rng(size).integers(0, size, count)
    return np.unravel_index(flat, shape)

"""Array helpers that the kernels share."""

from __future__ import annotations

import numpy as np

from nnferry.ir import Array, Layout


def widened(x: Array) -> Array:
    """float16 as float32, which NumPy computes faster and rounds less. The registry narrows the result again."""
    return x.astype(np.float32) if x.dtype == np.float16 else x


def along(axis: int, index: slice | int) -> tuple[slice | int, ...]:
    """An index that applies to one axis only."""
    return (*[slice(None)] * axis, index)


def channels_last(x: Array, layout: Layout) -> Array:
    """A view of x, which is in `layout`, with the channels last."""
    return x if layout is Layout.CHANNELS_LAST else x.transpose(layout.perm_to(Layout.CHANNELS_LAST, x.ndim))


def in_layout(x: Array, layout: Layout) -> Array:
    """A view of x, which has its channels last, in `layout`."""
    return x if layout is Layout.CHANNELS_LAST else x.transpose(Layout.CHANNELS_LAST.perm_to(layout, x.ndim))


def padded(x: Array, pads: tuple[tuple[int, int], ...], fill: float | Array = 0) -> Array:
    """x with `fill` around it. Unlike np.pad, this costs little on small arrays, and nothing without padding."""
    if not any(before or after for before, after in pads):
        return x
    result = np.empty([before + size + after for size, (before, after) in zip(x.shape, pads)], x.dtype)
    for axis, (before, after) in enumerate(pads):
        if before:
            result[along(axis, slice(before))] = fill
        if after:
            result[along(axis, slice(-after, None))] = fill
    result[tuple(slice(before, before + size) for size, (before, _) in zip(x.shape, pads))] = x
    return result

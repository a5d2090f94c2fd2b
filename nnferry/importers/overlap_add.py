"""Frames or patches that are added up where they overlap."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.ir import Builder, Layout, Value, ops
from nnferry.ir.builder import Size
from nnferry.ir.op import require

MAX_TAPS = 2**11


def overlap_add(b: Builder, frames: Value, step: int) -> Value:
    """From [rows, count, length], with a fixed length, to [rows, (count - 1) step + length]."""
    rows, count, length = b.sizes(frames)
    assert isinstance(length, int)
    hops = -(-length // step)
    pieces = b.reshaped(b.pad_axis(frames, 2, 0, hops * step - length), [rows, count, hops, step])
    # Read with rows that are one shorter, each row of pieces starts one piece later than the one before.
    padded, total = b.pad_axis(b.transpose(pieces, [0, 2, 1, 3]), 2, 0, hops), b.plus(count, hops - 1)
    flat = b.cut(b.reshaped(padded, [rows, b.product([hops, b.plus(total, 1), step])]), 1, 0, -hops * step)
    sums = b.reduce(ops.Reduction.SUM, b.reshaped(flat, [rows, hops, b.product([total, step])]), [1], keep=False)
    return b.cut(sums, 1, 0, length - hops * step or ops.END)


def columns_to_image(b: Builder, x: Value, sizes: Sequence[Size], window: ops.Window) -> Value:
    """From [batch, channels times taps, places], by a transposed convolution whose filters each put a tap in place."""
    taps = math.prod(window.kernel)
    if taps > MAX_TAPS:
        raise UnsupportedError(f"a block of more than {MAX_TAPS} elements")
    require(x.rank == 3 and len(sizes) == window.rank, f"{x.type} and {len(sizes)} sizes do not fit the block")
    counts: list[Size] = []
    for size, step, reach, pads in zip(sizes, window.strides, window.extents, window.pads):
        room = b.plus(size, sum(pads) - reach)
        counts.append(room // step + 1 if isinstance(room, int) else b.add(b.emit(ops.FloorDiv(), room, step), 1))
    # Less than a stride is left behind the last block. Where the size is free, that much is added, and cut off again.
    margins = [
        (
            before,
            (count - 1) * step + reach - before - size
            if isinstance(count, int) and isinstance(size, int)
            else 1 - step,
        )
        for count, size, step, reach, (before, _) in zip(counts, sizes, window.strides, window.extents, window.pads)
    ]
    op = ops.ConvTranspose(
        Layout.CHANNELS_FIRST, ops.Window.of(window.kernel, window.strides, window.dilations, margins)
    )
    y = b.emit(
        op, b.reshape(x, [-1, taps, *counts]), b.constant(np.eye(taps).reshape(1, taps, *window.kernel), x.dtype)
    )
    for axis, size in enumerate(sizes, 2):
        y = b.cut(y, axis, 0, size)
    return b.reshape(y, [b.dim(x, 0), b.div(b.dim(x, 1), taps), *sizes])

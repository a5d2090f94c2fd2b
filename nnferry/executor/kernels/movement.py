"""Operators that reorder, repeat, cut or join elements. Where they can, they return views."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

import numpy as np

from nnferry.executor.arrays import along, channels_last, in_layout, padded
from nnferry.executor.bands import assign, contiguous
from nnferry.executor.registry import kernel
from nnferry.ir import Array, Layout, ops
from nnferry.ir.block_shuffles import shuffle_of
from nnferry.ir.types import fixed

# In elements. Less is copied before another thread has woken.
_MIN_SHARED = 2**18


@kernel(ops.Transpose)
def transpose(op: ops.Transpose, x: Array) -> Array:
    return x.transpose(op.perm)


@kernel(ops.Expand)
def expand(op: ops.Expand, x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.tolist())))


@kernel(ops.Tile)
def tile(op: ops.Tile, x: Array, repeats: Array) -> Array:
    return np.tile(x, repeats.tolist())


@kernel(ops.Concat)
def concat(op: ops.Concat, *parts: Array) -> Array:
    if sum(part.size for part in parts) < _MIN_SHARED:
        return np.concatenate(parts, op.axis)
    shape = np.concatenate([part[along(op.axis, slice(0))] for part in parts], op.axis).shape
    bounds = [0, *itertools.accumulate(part.shape[op.axis] for part in parts)]
    result = np.empty((*shape[: op.axis], bounds[-1], *shape[op.axis + 1 :]), parts[0].dtype)
    for part, (start, stop) in zip(parts, itertools.pairwise(bounds)):
        assign(result[along(op.axis, slice(start, stop))], part)
    return result


@kernel(ops.Split)
def split(op: ops.Split, x: Array) -> list[Array]:
    bounds = [0, *itertools.accumulate(op.sizes)]
    if bounds[-1] != x.shape[op.axis]:
        raise ValueError(f"the parts {list(op.sizes)} do not add up to the size {x.shape[op.axis]}")
    return [x[along(op.axis, slice(start, stop))] for start, stop in itertools.pairwise(bounds)]


@kernel(ops.Slice)
def strided_slice(op: ops.Slice, x: Array, starts: Array, stops: Array) -> Array:
    index = [slice(None)] * x.ndim
    for axis, start, stop, step in zip(op.axes, starts.tolist(), stops.tolist(), op.steps):
        index[axis] = slice(start, stop, step)
    return x[tuple(index)]


@kernel(ops.Pad)
def pad(op: ops.Pad, x: Array, before: Array, after: Array, fill: Array) -> Array:
    pads = tuple(zip(before.tolist(), after.tolist()))
    if any(min(pair) < 0 for pair in pads):
        raise ValueError(f"the padding {list(pads)} is negative")
    if op.mode is ops.PadMode.CONSTANT or not pads:
        return padded(x, pads, fill)
    return np.pad(x, pads, op.mode.value)


@kernel(ops.Reverse)
def reverse(op: ops.Reverse, x: Array) -> Array:
    return np.flip(x, op.axes)


@kernel(ops.DepthToSpace, ops.SpaceToDepth)
def move_blocks(op: ops.DepthToSpace | ops.SpaceToDepth, x: Array) -> Array:
    x = channels_last(x, op.layout)
    split, perm, result = shuffle_of(replace(op, layout=Layout.CHANNELS_LAST), x.shape)
    return in_layout(contiguous(x.reshape(fixed(split)).transpose(perm)).reshape(fixed(result)), op.layout)


@kernel(ops.SpaceToBatch)
def space_to_batch(op: ops.SpaceToBatch, x: Array) -> Array:
    x = padded(channels_last(x, op.layout), ((0, 0), *op.pads, (0, 0)))
    (n, *sizes, c), rank = x.shape, len(op.blocks)
    counts = [size // block for size, block in zip(sizes, op.blocks)]
    blocks = x.reshape(n, *itertools.chain(*zip(counts, op.blocks)), c)
    moved = blocks.transpose(*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank + 2, 2))
    return in_layout(moved.reshape(n * math.prod(op.blocks), *counts, c), op.layout)


@kernel(ops.BatchToSpace)
def batch_to_space(op: ops.BatchToSpace, x: Array) -> Array:
    x = channels_last(x, op.layout)
    (batch, *counts, c), rank = x.shape, len(op.blocks)
    n, sizes = batch // math.prod(op.blocks), [count * block for count, block in zip(counts, op.blocks)]
    order = itertools.chain(*((rank + 1 + axis, axis) for axis in range(rank)))
    whole = x.reshape(*op.blocks, n, *counts, c).transpose(rank, *order, 2 * rank + 1).reshape(n, *sizes, c)
    crops = [slice(before, size - after) for size, (before, after) in zip(sizes, op.crops)]
    return in_layout(whole[(slice(None), *crops)], op.layout)

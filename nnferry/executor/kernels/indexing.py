"""Operators that pick or place elements by index. NumPy checks the bounds."""

from __future__ import annotations

import numpy as np

from nnferry.executor.arrays import along
from nnferry.executor.registry import kernel
from nnferry.ir import Array, ops

_COMBINERS: dict[ops.Combine, np.ufunc] = {
    ops.Combine.ADD: np.add,
    ops.Combine.MUL: np.multiply,
    ops.Combine.MAX: np.maximum,
    ops.Combine.MIN: np.minimum,
}


@kernel(ops.Gather)
def gather(op: ops.Gather, x: Array, indices: Array) -> Array:
    return x.take(indices, op.axis)


def _element_positions(indices: Array, axis: int) -> tuple[Array, ...]:
    positions: list[Array] = list(np.indices(indices.shape, sparse=True))
    positions[axis] = indices
    return tuple(positions)


def _slice_positions(indices: Array, batch_axes: int) -> tuple[Array, ...]:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_axes]
    return (*batches, *np.moveaxis(indices, -1, 0))


@kernel(ops.GatherElements)
def gather_elements(op: ops.GatherElements, x: Array, indices: Array) -> Array:
    return x[_element_positions(indices, op.axis)]


@kernel(ops.GatherND)
def gather_nd(op: ops.GatherND, x: Array, indices: Array) -> Array:
    shape = indices.shape[:-1] + x.shape[op.batch_axes + indices.shape[-1] :]
    if indices.shape[-1] == 0:
        return np.broadcast_to(np.expand_dims(x, tuple(range(op.batch_axes, indices.ndim - 1))), shape)
    return x[_slice_positions(indices, op.batch_axes)]


def _scatter(x: Array, positions: tuple[Array, ...], updates: Array, combine: ops.Combine) -> Array:
    result = x.copy()
    if combine is ops.Combine.REPLACE:
        result[positions] = updates
    else:
        _COMBINERS[combine].at(result, positions, updates)
    return result


@kernel(ops.ScatterElements)
def scatter_elements(op: ops.ScatterElements, x: Array, indices: Array, updates: Array) -> Array:
    return _scatter(x, _element_positions(indices, op.axis), updates, op.combine)


@kernel(ops.ScatterND)
def scatter_nd(op: ops.ScatterND, x: Array, indices: Array, updates: Array) -> Array:
    # A leading axis gives an index of length 0, which means the whole tensor, a position too.
    whole = np.zeros(indices.shape[:-1], np.intp)
    return np.asarray(_scatter(x[None], (whole, *_slice_positions(indices, 0)), updates, op.combine)[0])


@kernel(ops.TopK)
def top_k(op: ops.TopK, x: Array, k: Array) -> tuple[Array, Array]:
    size = x.shape[op.axis]
    if not 0 <= k <= size:
        raise ValueError(f"k is {k}, but the axis has {size} elements")
    if op.largest:
        # Sorting the reversed axis keeps ties in their order without negating, which overflows integers.
        order = size - 1 - np.flip(np.argsort(np.flip(x, op.axis), op.axis, kind="stable"), op.axis)
    else:
        order = np.argsort(x, op.axis, kind="stable")
    order = order[along(op.axis, slice(int(k)))]
    return np.take_along_axis(x, order, op.axis), order


@kernel(ops.NonZero)
def non_zero(op: ops.NonZero, x: Array) -> Array:
    return np.argwhere(x)


@kernel(ops.Unique)
def unique(op: ops.Unique, x: Array) -> tuple[Array, ...]:
    _, first, inverse, counts = np.unique(x, True, True, True, op.axis)
    inverse = inverse.reshape(-1)
    if not op.is_sorted:
        order = np.argsort(first)
        first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
    return x.take(first, op.axis), first, inverse, counts

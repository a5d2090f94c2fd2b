"""Sparse weights: a tree with one level an axis, each dense or compressed, and further levels within blocks."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from nnferry.errors import InvalidModelError
from nnferry.importers.tflite.flatbuffer import Table
from nnferry.importers.tflite.schema import names_of
from nnferry.ir import Array

# The dense tensor may have this many elements, or this many for each stored byte.
_MAX_ELEMENTS, _MAX_GROWTH = 2**24, 256


def densifier(table: Table, shape: tuple[int, ...], stored_bytes: int) -> tuple[int, Callable[[Array], Array]]:
    """How many elements are stored, and a function from those to the dense tensor."""
    order, blocked = table.numbers("TraversalOrder"), table.numbers("BlockMap")
    levels, rank, total = table.tables("DimMetadata", "DimensionMetadata"), len(shape), math.prod(shape)
    _check(0 < total <= max(_MAX_ELEMENTS, _MAX_GROWTH * stored_bytes))
    _check(sorted(order) == list(range(rank + len(blocked))) and len(levels) == len(order))
    _check(len(set(blocked)) == len(blocked) and all(0 <= axis < rank for axis in blocked))
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for n, axis in enumerate(blocked):
        block = levels[order.index(rank + n)].number("DenseSize")
        _check(block > 0 and shape[axis] % block == 0)
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block

    places = np.zeros(1, np.int64)
    for level, axis in zip(levels, order):
        _check(places.size <= total)
        if names_of("DimensionType").get(level.number("Format")) == "DENSE":
            _check(level.number("DenseSize") == sizes[axis])
            places = np.add.outer(places, np.arange(sizes[axis]) * strides[axis]).ravel()
            continue
        segments, indices = _vector(level, "ArraySegments"), _vector(level, "ArrayIndices")
        counts = np.diff(segments)
        _check(counts.size == places.size and segments[0] == 0 and segments[-1] == indices.size)
        _check(((counts >= 0) & (counts <= sizes[axis])).all() and ((indices >= 0) & (indices < sizes[axis])).all())
        places = np.repeat(places, counts) + indices * strides[axis]

    def densify(elements: Array) -> Array:
        dense = np.zeros(total, elements.dtype)
        dense[places] = elements
        return dense

    return places.size, densify


def _vector(level: Table, name: str) -> Array:
    kind = names_of("SparseIndexVector").get(level.number(f"{name}Type"), "NONE")
    table = level.table(name, kind) if kind != "NONE" else None
    return np.array(table.numbers("Values") if table else (), np.int64)


def _check(condition: object) -> None:
    if not condition:
        raise InvalidModelError("the indices of a sparse constant do not fit its shape")

"""Works on a large tensor band by band: each stays in the cache through several steps, and threads share them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from nnferry.executor import threads
from nnferry.ir import Array
from nnferry.support.records import frozen

# Positions along the leading axes, and then a range of the next one.
Band: TypeAlias = tuple[int | slice, ...]

# Smaller bands keep threads waiting for the interpreter lock, and larger ones fall out of the cache.
_BAND_ELEMENTS = 2**17
# NumPy's inner loop is slow on runs that are shorter than this.
_SHORT_RUN = 512


@frozen
class Stage:
    """An elementwise step that `apply(x, operand, out=out)` writes to `out`, which may be x itself."""

    apply: Callable[..., object]
    operand: Array


def bands_of(shape: Sequence[int]) -> list[Band]:
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= _BAND_ELEMENTS)
    rows = _BAND_ELEMENTS // max(math.prod(shape[axis + 1 :]), 1)
    ranges = [slice(start, start + rows) for start in range(0, shape[axis], rows)]
    return [(*outer, inner) for outer in np.ndindex(*shape[:axis]) for inner in ranges]


def spread(operand: Array, shape: Sequence[int]) -> Array:
    """The operand broadcast to `shape`. One that is by channel is repeated along the row, to lengthen the runs."""
    is_by_channel = len(shape) > 1 and operand.shape[-2:-1] in ((), (1,))
    if is_by_channel and operand.size * shape[-2] <= _BAND_ELEMENTS and (shape[-1] < _SHORT_RUN or operand.size == 1):
        operand = np.broadcast_to(operand, (*operand.shape[:-2], *shape[-2:])).copy()
    return np.broadcast_to(operand, shape)


def finisher(stages: Sequence[Stage], shape: Sequence[int]) -> Callable[[Band, Array, Array], None]:
    """A function that takes one band of a tensor of `shape` through the stages, from a source to a destination."""
    steps = [(stage.apply, spread(stage.operand, shape)) for stage in stages]

    def finish(band: Band, x: Array, out: Array) -> None:
        for apply, operand in steps:
            apply(x, operand[band], out=out)
            x = out
        if x is not out:
            out[...] = x

    return finish


def through(x: Array, stages: Sequence[Stage]) -> Array:
    """x after the stages, whose operands broadcast to it."""
    result = np.empty(x.shape, x.dtype)
    finish = finisher(stages, x.shape)
    threads.for_each(lambda band: finish(band, x[band], result[band]), bands_of(x.shape))
    return result


def assign(destination: Array, source: Array) -> None:
    """destination[...] = source, for arrays of one shape."""
    if destination.size <= _BAND_ELEMENTS:
        _assign_band(destination, source)
    else:
        threads.for_each(lambda band: _assign_band(destination[band], source[band]), bands_of(destination.shape))


def _assign_band(destination: Array, source: Array) -> None:
    is_interleaving = not (source.flags.c_contiguous and destination.flags.c_contiguous)
    if (
        source.size > _SHORT_RUN
        and source.shape[-1] <= 4
        and is_interleaving
        and not _has_long_runs(destination, source)
    ):
        for channel in range(source.shape[-1]):
            destination[..., channel] = source[..., channel]
    else:
        destination[...] = source


def _has_long_runs(*arrays: Array) -> bool:
    return all(x.ndim > 1 and x.strides[-2:] == (x.shape[-1] * x.itemsize, x.itemsize) for x in arrays)


def copied(x: Array) -> Array:
    """A contiguous copy."""
    result = np.empty(x.shape, x.dtype)
    assign(result, x)
    return result


def contiguous(x: Array) -> Array:
    return x if x.flags.c_contiguous else copied(x)

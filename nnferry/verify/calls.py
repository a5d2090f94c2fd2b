"""What verification asks of an engine, through `Engine.apply`. Inputs have an extra first axis, one entry a call."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnferry.engines.base import Engine
from nnferry.engines.file_engine import Array

SAMPLE_SIZE = 2**14


@dataclass(frozen=True)
class TensorSample:
    """An inner tensor's elements, or some that are taken at the same places in every tensor of that size."""

    shape: tuple[int, ...]
    views: list[Array]  # as it is; then with axis 1 moved last, and with the last axis moved to 1


def run_calls(engine: Engine, inputs: Sequence[Array]) -> list[Array]:
    """Each output with the extra axis, or only its last value if its shape changes."""
    outputs = zip(*_calls(engine, inputs))
    return [np.stack(arrays if len({array.shape for array in arrays}) == 1 else arrays[-1:]) for arrays in outputs]


def sample_outputs(engine: Engine, inputs: Sequence[Array]) -> dict[str, TensorSample]:
    """Every output of the last call, exposed tensors among them, under each of its names."""
    samples: dict[str, TensorSample] = {}
    for tensor, array in zip(engine.outputs, _calls(engine, inputs)[-1]):
        if array.dtype.kind in "fiub":
            samples.update(dict.fromkeys(tensor.names, _sample(array)))
    return samples


def meets_nan(engine: Engine, inputs: Sequence[Array]) -> bool:
    """Whether any output or exposed tensor has a NaN or has overflowed."""
    return any(is_not_finite(array) for results in _calls(engine, inputs) for array in results)


def is_not_finite(array: Array) -> bool:
    """Whether there is a NaN or an overflow. Minus infinity is neither: masks are made of it."""
    return array.dtype.kind == "f" and not (array < np.inf).all()


def _calls(engine: Engine, inputs: Sequence[Array]) -> list[list[Array]]:
    engine.reset()
    return [engine.run([np.asarray(array[n]) for array in inputs]) for n in range(len(inputs[0]) if inputs else 1)]


def _sample(array: Array) -> TensorSample:
    views = [array, np.moveaxis(array, 1, -1), np.moveaxis(array, -1, 1)] if array.ndim > 2 else [array]
    size = math.prod(array.shape)
    if size <= SAMPLE_SIZE:
        return TensorSample(array.shape, [view.flatten() for view in views])
    places = np.random.default_rng(size).integers(0, size, SAMPLE_SIZE)
    return TensorSample(array.shape, [view[np.unravel_index(places, view.shape)] for view in views])

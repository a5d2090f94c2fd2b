"""What verification asks of an engine, through `Engine.apply`. Arrays have an extra first axis, one entry a call."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.engines.base import Engine
from nnferry.engines.file_engine import Array


def run_calls(engine: Engine, inputs: Sequence[Array]) -> list[Array]:
    """Each output with the extra axis, or only its last value if its shape changes."""
    engine.reset()
    count = len(inputs[0]) if inputs else 1
    calls = [engine.run([np.asarray(array[n]) for array in inputs]) for n in range(count)]
    return [_stacked(arrays) for arrays in zip(*calls)]


def is_not_finite(array: Array) -> bool:
    """Whether there is a NaN or an overflow. Minus infinity is neither: masks are made of it."""
    return array.dtype.kind == "f" and not array.max(initial=0) < np.inf


def _stacked(arrays: Sequence[Array]) -> Array:
    return np.stack(arrays) if arrays[1:] and len({array.shape for array in arrays}) == 1 else arrays[-1][None]

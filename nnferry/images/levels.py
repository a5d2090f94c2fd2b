"""Pictures of 32-bit numbers, whose files do not say what white is."""

from __future__ import annotations

import numpy as np

from nnferry.images.preprocessing import Range
from nnferry.ir import Array

_WHITES = (255, 65535, 2**31 - 1, 2**32 - 1)
_OVERSHOOT = 0.1  # which filters leave beyond black and white


def real_range(values: Array) -> Range:
    """The usual range that the values fill to a quarter at least, or else their own."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    for n, white in enumerate((1, *_WHITES) if values.dtype.kind == "f" else _WHITES):
        if low >= -_OVERSHOOT * high and high <= white * (1 + _OVERSHOOT * (values.dtype.kind == "f")):
            if n == 0 or high > white / 4:
                return 0, white
            break
    return min(low, 0), max(high, 0) if high > low else max(high, 1)


def as_sixteen_bits(values: Array, bounds: Range) -> Array:
    levels = (values.astype(np.float32) - bounds[0]) * np.float32(65535 / (bounds[1] - bounds[0]))
    return np.asarray(np.rint(np.nan_to_num(levels).clip(0, 65535)), np.uint16)

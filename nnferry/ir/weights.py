"""Constant data that is read or computed only when somebody needs it."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from nnferry.errors import InvalidModelError
from nnferry.ir.types import MAX_CONTENTS, Array, DType, TensorType

# No file's length bounds the other sizes of an empty tensor, yet NumPy must be able to multiply them.
_MAX_SPAN = 2**48


class Weights:
    """The elements of a constant.

    Nothing is cached: `array()` is a view of a mapped file, or is computed again at each call, so that a
    writer holds one tensor at a time.

    `half` marks float32 values that are stored as float16, which holds every one of them exactly.
    Rewrites see plain float32; exporters write float16 and a widening operator.
    """

    __slots__ = ("_load", "depth", "dtype", "half", "shape")

    def __init__(
        self,
        dtype: DType,
        shape: tuple[int, ...],
        load: Callable[[], Array],
        *,
        half: bool = False,
        depth: int = 0,
    ) -> None:
        if 0 in shape and math.prod(size for size in shape if size) > _MAX_SPAN:
            raise InvalidModelError(f"an empty constant has the impossible shape {list(shape)}")
        self.dtype = dtype
        self.shape = shape
        self.half = half
        self.depth = depth  # how many postponed computations `load` goes through
        self._load = load

    @staticmethod
    def of(array: Array, dtype: DType | None = None, *, half: bool = False) -> Weights:
        return Weights(dtype or DType.of(array.dtype), array.shape, lambda: array, half=half)

    def widened(self) -> Weights:
        """These float16 values as float32, still stored as float16."""
        return Weights(DType.FLOAT32, self.shape, self._load, half=True, depth=self.depth)

    def array(self) -> Array:
        """The elements. Never write to them."""
        return np.asarray(self._load(), self.dtype.numpy).reshape(self.shape)

    def stored(self) -> Array:
        """The elements as a file holds them: contiguous, and float16 if `half`."""
        dtype = np.float16 if self.half else self.dtype.numpy
        return np.asarray(self._load(), dtype, order="C").reshape(self.shape)

    def type(self) -> TensorType:
        plain = TensorType(self.dtype, self.shape)
        if math.prod(self.shape) > MAX_CONTENTS or not plain.can_hold_contents:
            return plain
        items = self.array().ravel().tolist()
        # A float zero stays out: as an integer it would lose its sign.
        if self.dtype.is_float and not all(item and item.is_integer() for item in items):
            return plain
        return plain.with_contents(int(item) for item in items)

"""Constant data that is read or computed only when somebody needs it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable

import numpy as np
from numpy.typing import DTypeLike

from nnferry.errors import InvalidModelError
from nnferry.ir.packing import bfloat16_bits
from nnferry.ir.types import MAX_CONTENTS, Array, DType, Perm, TensorType, permute

# No file's length bounds the other sizes of an empty tensor, yet NumPy must be able to multiply them.
_MAX_SPAN = 2**48
_LARGE_MATRIX, _STRIP, _LONGEST_STRIP = 2**18, 16, 2**14


class Weights:
    """The elements of a constant.

    Nothing is cached: `array()` is a view of a mapped file, or is computed again at each call, so that a
    writer holds one tensor at a time.

    `half` is the type that float32 values are stored in, float16 or bfloat16, which holds every one of them exactly.
    Rewrites see plain float32; exporters write that type and a widening operator.

    Weights with equal `key` hold the same elements in the same order, in whatever shape, and are stored once.
    """

    __slots__ = ("_load", "depth", "dtype", "half", "key", "shape", "transposes")

    def __init__(
        self,
        dtype: DType,
        shape: tuple[int, ...],
        load: Callable[[], Array],
        *,
        half: DType | bool | None = None,
        depth: int = 0,
        key: Hashable = None,
    ) -> None:
        if 0 in shape and math.prod(size for size in shape if size) > _MAX_SPAN:
            raise InvalidModelError(f"an empty constant has the impossible shape {list(shape)}")
        self.dtype = dtype
        self.shape = shape
        self.half = DType.FLOAT16 if half is True else half or None
        self.depth = depth  # how many postponed computations `load` goes through
        self.key = object() if key is None else key
        self.transposes: tuple[Weights, Perm] | None = None  # the weights that these are a transposition of
        self._load = load

    @staticmethod
    def of(array: Array, dtype: DType | None = None, *, half: DType | bool | None = None) -> Weights:
        return Weights(dtype or DType.of(array.dtype), array.shape, lambda: array, half=half)

    def widened(self) -> Weights:
        """These 16-bit values as float32, still stored as they are."""
        if self.transposes:
            return self.transposes[0].widened().transposed(self.transposes[1])
        return Weights(
            DType.FLOAT32, self.shape, self._load, half=self.dtype, depth=self.depth, key=(self.key, "widened")
        )

    def reshaped(self, shape: tuple[int, ...]) -> Weights:
        if shape == self.shape:
            return self
        return Weights(self.dtype, shape, self._load, half=self.half, depth=self.depth, key=self.key)

    def transposed(self, perm: Perm) -> Weights:
        """Transposing back gives the first weights again."""
        if self.transposes:
            return self.transposes[0].transposed(permute(self.transposes[1], perm))
        if perm == tuple(sorted(perm)):
            return self
        result = self._derived(perm, self.dtype, permute(self.shape, perm), lambda array: array.transpose(perm))
        result.transposes = self, perm
        return result

    def broadcast(self, shape: tuple[int, ...]) -> Weights:
        if shape == self.shape:
            return self
        result = self._derived(("broadcast", shape), self.dtype, shape, lambda array: np.broadcast_to(array, shape))
        if not self.shape:  # as the zero points that two operators on one table each imply
            result.key = self.dtype, self.half, self.array().tobytes(), math.prod(shape)
        return result

    def shifted(self, dtype: DType, shift: int) -> Weights:
        """Integers plus `shift`, in a type that holds the sums."""
        if dtype is self.dtype and not shift:
            return self
        if self.transposes:
            return self.transposes[0].shifted(dtype, shift).transposed(self.transposes[1])
        step = np.array(shift).astype(dtype.numpy)  # both terms may wrap, and their sum is right
        return self._derived((dtype, shift), dtype, self.shape, lambda array: array.astype(dtype.numpy) + step)

    def _derived(self, how: Hashable, dtype: DType, shape: tuple[int, ...], make: Callable[[Array], Array]) -> Weights:
        def load() -> Array:
            return make(np.reshape(self._load(), self.shape))

        return Weights(dtype, shape, load, half=self.half, depth=self.depth + 1, key=(self.key, self.shape, how))

    def array(self) -> Array:
        """The elements. Never write to them."""
        return np.asarray(self._load(), self.dtype.numpy).reshape(self.shape)

    def stored(self) -> Array:
        """The elements as a file holds them: contiguous, and of the type `half` if there is one."""
        if DType.BFLOAT16 in (self.dtype, self.half):
            return np.asarray(bfloat16_bits(self.array()), order="C")
        return _contiguous(np.asarray(self._load()), np.float16 if self.half else self.dtype.numpy).reshape(self.shape)

    def type(self) -> TensorType:
        plain = TensorType(self.dtype, self.shape)
        if math.prod(self.shape) > MAX_CONTENTS or not plain.can_hold_contents:
            return plain
        items = self.array().ravel().tolist()
        # A float zero stays out: as an integer it would lose its sign.
        if self.dtype.is_float and not all(item and item.is_integer() for item in items):
            return plain
        return plain.with_contents(int(item) for item in items)


def _contiguous(array: Array, dtype: DTypeLike) -> Array:
    """NumPy copies a large transposed matrix three times faster in strips, which stay in the cache."""
    if array.ndim != 2 or array.size < _LARGE_MATRIX or array.flags.c_contiguous or len(array) > _LONGEST_STRIP:
        return np.asarray(array, dtype, order="C")
    result = np.empty(array.shape, dtype)
    for start in range(0, array.shape[1], _STRIP):
        result[:, start : start + _STRIP] = array[:, start : start + _STRIP]
    return result

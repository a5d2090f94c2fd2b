"""Element types and tensor types."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable, Sequence
from dataclasses import field
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.ir.dims import Dim, Free, free
from nnferry.support.records import frozen

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[Dim, ...]
Perm: TypeAlias = tuple[int, ...]
T = TypeVar("T")

MAX_RANK = 32
MAX_CONTENTS = 64


class DType(enum.Enum):
    """An element type. In memory, each element of 2 or 4 bits takes a whole int8 or uint8, and a bfloat16 a float32.

    Importers compute in float32 what a file computes in bfloat16, so only inputs, outputs and casts have that type.
    """

    BOOL = "bool"
    INT2 = "int2"
    UINT2 = "uint2"
    INT4 = "int4"
    UINT4 = "uint4"
    INT8 = "int8"
    UINT8 = "uint8"
    INT16 = "int16"
    UINT16 = "uint16"
    INT32 = "int32"
    UINT32 = "uint32"
    INT64 = "int64"
    UINT64 = "uint64"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"
    UNKNOWN = "unknown"

    def __init__(self, label: str) -> None:
        is_packed = label[:-1] in ("int", "uint")
        stored = f"{label[:-1]}8" if is_packed else {"bfloat16": "float32", "unknown": "object"}.get(label, label)
        self.numpy: np.dtype[Any] = np.dtype(stored)
        self.bits: int = int(label[-1]) if is_packed else 16 if label == "bfloat16" else self.numpy.itemsize * 8
        self.is_float: bool = self.numpy.kind == "f"
        self.is_integer: bool = self.numpy.kind in "iu"
        self.is_unsigned: bool = self.numpy.kind == "u"

    __hash__ = object.__hash__  # Enum's own is written in Python, and slow

    @staticmethod
    def of(dtype: DTypeLike) -> DType:
        found = _BY_NUMPY.get(np.dtype(dtype))
        if found is None:
            raise UnsupportedError(f"element type {np.dtype(dtype).name}")
        return found

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        if self.is_unsigned:
            return 0, 2**self.bits - 1
        return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1

    @property
    def extremes(self) -> tuple[float, float]:
        """Values that lose every comparison for the greatest, and for the least."""
        return (-math.inf, math.inf) if self.is_float else (0, 1) if self is DType.BOOL else self.limits

    def __str__(self) -> str:
        return self.value


_BY_NUMPY = {dtype.numpy: dtype for dtype in DType if dtype.numpy.name == dtype.value}
# The types that shape arithmetic is written in, with the integers that each holds exactly.
_EXACT_RANGE = {
    DType.BOOL: (0, 1),
    DType.INT32: DType.INT32.limits,
    DType.INT64: DType.INT64.limits,
    DType.FLOAT32: (-(2**24), 2**24),
}


@frozen
class TensorType:
    """An element type and a shape.

    `contents` is what is known of a small tensor's elements, flattened: whole numbers, sizes, or None
    for an element that is not known. It takes no part in equality.
    """

    dtype: DType
    shape: Shape
    contents: tuple[Dim | None, ...] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        for dim in self.shape:
            if isinstance(dim, int) and not 0 <= dim < 2**63:
                raise InvalidModelError(f"the shape {list(self.shape)} has the impossible size {dim}")
        if len(self.shape) > MAX_RANK:
            raise InvalidModelError(f"rank {len(self.shape)} is above the limit of {MAX_RANK}")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.is_float

    @property
    def is_known(self) -> bool:
        return self.dtype is not DType.UNKNOWN

    @property
    def is_static(self) -> bool:
        return Free not in map(type, self.shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        if Free in map(type, self.shape):
            raise UnsupportedError(f"free dimensions in {self}")
        return cast("tuple[int, ...]", self.shape)

    @property
    def size(self) -> Dim:
        return math.prod(self.shape)

    @property
    def integers(self) -> tuple[int, ...] | None:
        """The elements, if every one is a known whole number."""
        if self.contents is None or not all(isinstance(item, int) for item in self.contents):
            return None
        return cast("tuple[int, ...]", self.contents)

    @property
    def can_hold_contents(self) -> bool:
        return self.dtype in _EXACT_RANGE and self.is_static and cast(int, self.size) <= MAX_CONTENTS

    def elements(self) -> Array:
        """The contents of a small static tensor as an array of objects, with None where unknown."""
        items = np.full(cast(int, self.size), None, object)
        if self.contents is not None:
            items[:] = self.contents
        return items.reshape(self.static_shape)

    def with_shape(self, shape: Iterable[Dim]) -> TensorType:
        return TensorType(self.dtype, tuple(shape))

    def with_dtype(self, dtype: DType) -> TensorType:
        return TensorType(dtype, self.shape)

    def with_size(self, axis: int, size: Dim) -> TensorType:
        return self.with_shape((*self.shape[:axis], size, *self.shape[axis + 1 :]))

    def without_contents(self) -> TensorType:
        return self if self.contents is None else TensorType(self.dtype, self.shape)

    def with_contents(self, items: Iterable[Dim | None] | None) -> TensorType:
        if items is None or not self.can_hold_contents:
            return self.without_contents()
        low, high = _EXACT_RANGE[self.dtype]
        exact = tuple(None if isinstance(item, int) and not low <= item <= high else item for item in items)
        return TensorType(self.dtype, self.shape, exact)

    def admits(self, other: TensorType) -> bool:
        """Whether one tensor could have both types."""
        if self.dtype is not other.dtype or self.rank != other.rank:
            return False
        return self.shape == other.shape or not any(map(differ, self.shape, other.shape))

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]" if self.is_known else "unknown"


UNKNOWN = TensorType(DType.UNKNOWN, ())


class Layout(enum.Enum):
    """Where the channel axis stands among batch and spatial axes, at any rank."""

    CHANNELS_FIRST = "channels first"
    CHANNELS_LAST = "channels last"

    __hash__ = object.__hash__

    @property
    def other(self) -> Layout:
        return Layout.CHANNELS_LAST if self is Layout.CHANNELS_FIRST else Layout.CHANNELS_FIRST

    def split(self, items: Sequence[T]) -> tuple[T, T, tuple[T, ...]]:
        """Batch, channels and the spatial items."""
        if self is Layout.CHANNELS_FIRST:
            return items[0], items[1], tuple(items[2:])
        return items[0], items[-1], tuple(items[1:-1])

    def join(self, batch: T, channels: T, spatial: Iterable[T]) -> tuple[T, ...]:
        return (batch, channels, *spatial) if self is Layout.CHANNELS_FIRST else (batch, *spatial, channels)

    def channel_axis(self, rank: int) -> int:
        return self.split(range(rank))[1]

    def spatial_axes(self, rank: int) -> tuple[int, ...]:
        return self.split(range(rank))[2]

    def perm_to(self, layout: Layout, rank: int) -> Perm:
        """The transposition that takes a tensor from this layout to `layout`."""
        return layout.join(*self.split(range(rank)))

    def __str__(self) -> str:
        return self.value


def fixed(sizes: Iterable[Dim]) -> tuple[int, ...]:
    """Sizes that must be known, whatever a tensor's other ones are."""
    known = tuple(sizes)
    if Free in map(type, known):
        raise UnsupportedError(f"free dimensions in [{','.join(map(str, known))}]")
    return cast("tuple[int, ...]", known)


def inverse(perm: Perm) -> Perm:
    return tuple(map(perm.index, range(len(perm))))


def permute(items: Sequence[T], perm: Perm) -> tuple[T, ...]:
    return tuple([items[axis] for axis in perm])


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidModelError(f"axis {axis} is outside a tensor of rank {rank}")
    return int(axis) % rank


def differ(a: Dim, b: Dim) -> bool:
    """Whether two sizes are known to be unequal."""
    return isinstance(a, int) and isinstance(b, int) and a != b


def unify(a: Dim, b: Dim, what: str) -> Dim:
    """The better known of two sizes that must be equal."""
    if differ(a, b):
        raise InvalidModelError(f"{what} differ: {a} and {b}")
    return b if isinstance(b, int) else a


def broadcast(*shapes: Shape) -> Shape:
    """The shape that NumPy's broadcasting gives."""
    if all(shape == shapes[0] or not shape for shape in shapes):
        return shapes[0]
    rank = max(map(len, shapes))
    result: list[Dim] = []
    for dims in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)):
        sizes = {dim for dim in dims if dim != 1}
        known = [dim for dim in sizes if isinstance(dim, int)]
        if len(known) > 1:
            raise InvalidModelError(f"the shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast")
        # Of two different unknowns either may be 1, so the result is neither.
        result.append(known[0] if known else free() if len(sizes) > 1 else next(iter(sizes), 1))
    return tuple(result)


def axis_after_reshape(before: Shape, axis: int, after: Shape) -> int | None:
    """Where an axis stands after a Reshape, if that neither splits it nor merges it."""
    outer = math.prod(before[:axis])
    return next((n for n, size in enumerate(after) if size == before[axis] and math.prod(after[:n]) == outer), None)

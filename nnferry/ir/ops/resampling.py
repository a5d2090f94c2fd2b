"""Operators that read a tensor between its elements."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from nnferry.ir.dims import Dim, free
from nnferry.ir.op import Op, Permuted, Spatial, check_axes, check_float, check_rank, require, vector
from nnferry.ir.types import Perm, TensorType, unify
from nnferry.support.records import frozen


class Interpolation(enum.Enum):
    NEAREST = "nearest"
    LINEAR = "linear"
    CUBIC = "cubic"


class Coordinates(enum.Enum):
    """Where an output position lies in the input. The names and formulas are those of ONNX's Resize."""

    HALF_PIXEL = "half_pixel"
    HALF_PIXEL_SYMMETRIC = "half_pixel_symmetric"
    PYTORCH_HALF_PIXEL = "pytorch_half_pixel"
    TF_HALF_PIXEL_FOR_NN = "tf_half_pixel_for_nn"
    ALIGN_CORNERS = "align_corners"
    ASYMMETRIC = "asymmetric"
    TF_CROP_AND_RESIZE = "tf_crop_and_resize"


class NearestRounding(enum.Enum):
    FLOOR = "floor"
    CEIL = "ceil"
    ROUND_PREFER_FLOOR = "round_prefer_floor"
    ROUND_PREFER_CEIL = "round_prefer_ceil"


@frozen
class Resize(Op):
    """Resample along `axes`, which may be in any order.

    Operands: x, and an int64 vector with the new size of each of `axes`, which may be left out when there
    are `scales`: a size is then floor(size scale). Coordinates use `scales` if given, else the sizes' ratio.
    """

    axes: tuple[int, ...]
    interpolation: Interpolation
    coordinates: Coordinates = Coordinates.HALF_PIXEL
    rounding: NearestRounding = NearestRounding.ROUND_PREFER_FLOOR
    scales: tuple[float, ...] | None = None
    cubic_coefficient: float = -0.75
    excludes_outside: bool = False
    antialias: bool = False
    crop: tuple[tuple[float, float], ...] | None = None  # for TF_CROP_AND_RESIZE, with `fill` outside the input
    fill: float = 0.0

    def infer(self, x: TensorType, sizes: TensorType | None = None) -> TensorType:
        check_axes(x, *self.axes)
        if self.scales is not None:
            valid = len(self.scales) == len(self.axes) and all(0 < scale < 2**31 for scale in self.scales)
            require(valid, f"the scales {list(self.scales)} are not valid")
        shape = list(x.shape)
        if sizes is not None:
            for axis, size in zip(self.axes, vector(sizes, "the new sizes", len(self.axes))):
                shape[axis] = free() if size is None else size
        else:
            require(self.scales is not None, "there are neither sizes nor scales")
            for axis, scale in zip(self.axes, self.scales or ()):
                shape[axis] = _scaled(shape[axis], scale)
        return x.with_shape(shape)

    def permuted(self, perm: Perm, inputs: Sequence[TensorType]) -> Permuted | None:
        return Permuted.first(replace(self, axes=tuple(perm.index(axis) for axis in self.axes)), inputs)


def may_keep_size(scale: float) -> bool:
    """Whether a scale other than 1 leaves some size above 1 as it is."""
    return 1 < scale < 1.5


def _scaled(size: Dim, scale: float) -> Dim:
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))  # in float32, as the runtimes do
    ratio = Fraction(scale)
    return size * ratio.numerator // ratio.denominator if ratio.denominator <= 256 else free()


class Border(enum.Enum):
    ZEROS = "zeros"
    BORDER = "border"
    REFLECTION = "reflection"


@frozen
class GridSample(Spatial):
    """Operands: x, and a grid [batch, output sizes..., spatial rank] of positions in -1..1, last axis first."""

    interpolation: Interpolation
    border: Border
    aligns_corners: bool

    def infer(self, x: TensorType, grid: TensorType) -> TensorType:
        check_float(grid)
        require(x.rank >= 3, f"{x} has no spatial axis")
        check_rank(grid, x.rank, "the grid")
        unify(grid.shape[-1], x.rank - 2, "the grid's last size and the number of spatial axes")
        batch, channels, _ = self.layout.split(x.shape)
        batch = unify(batch, grid.shape[0], "the batches of the input and the grid")
        return x.with_shape(self.layout.join(batch, channels, grid.shape[1:-1]))


@frozen
class RoiAlign(Spatial):
    """ONNX's RoiAlign. Operands: x, boxes as [count, 4] of x1 y1 x2 y2, and each box's int64 batch index."""

    size: tuple[int, int]
    samples: int  # along each side of a bin; 0 takes as many as the bin has pixels
    scale: float
    takes_max: bool
    half_pixel: bool

    def infer(self, x: TensorType, boxes: TensorType, batches: TensorType) -> TensorType:
        check_rank(x, 4, "the input")
        check_rank(boxes, 2, "the box tensor")
        check_rank(batches, 1, "the batch index")
        return x.with_shape(self.layout.join(boxes.shape[0], self.layout.split(x.shape)[1], self.size))

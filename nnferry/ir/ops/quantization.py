"""Quantization, as nodes between float operators until a target fuses them."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from nnferry.ir.dims import Dim, ceil_div
from nnferry.ir.op import Op, Permuted, check_axes, check_float, require, same_dtype
from nnferry.ir.ops.unary import Elementwise, Unary
from nnferry.ir.types import Array, DType, Perm, TensorType, broadcast
from nnferry.support.records import frozen


@frozen
class Affine(Op):
    """real = scale (integer - zero point). Operands: x, the float scale, and the zero point in the integer type.

    The parameters are scalars; or with `axis`, vectors along it; or with `block` too, of the rank of x, with
    one element for each `block` elements along `axis`.
    """

    axis: int | None = None
    block: int | None = None

    def check(self, x: TensorType, scale: TensorType, zero_point: TensorType) -> None:
        check_float(scale)
        require(zero_point.dtype.is_integer, f"the zero point is {zero_point}, but must be an integer")
        shape: tuple[Dim, ...] = ()
        if self.axis is not None:
            check_axes(x, self.axis)
            size = x.shape[self.axis]
            shape = x.with_size(self.axis, ceil_div(size, self.block)).shape if self.block else (size,)
        for parameter in (scale, zero_point):
            require(parameter.with_shape(shape).admits(parameter), f"the parameter {parameter} does not fit {x}")

    def permuted(self, perm: Perm, inputs: Sequence[TensorType]) -> Permuted | None:
        moved = self if self.axis is None else replace(self, axis=perm.index(self.axis))
        return Permuted.every(moved, inputs) if self.block else Permuted.first(moved, inputs)


class Quantize(Affine):
    """round(x / scale) + zero point, with ties to even, saturated to the zero point's type."""

    def infer(self, x: TensorType, scale: TensorType, zero_point: TensorType) -> TensorType:
        same_dtype(x, scale)
        self.check(x, scale, zero_point)
        return x.with_dtype(zero_point.dtype)


class Codebook(enum.Enum):
    """The numbers that sixteen codes stand for."""

    # Quantiles of a normal distribution, as QLoRA defines them.
    NF4 = (
        *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
        *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
        *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
        *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
    )
    # bitsandbytes' floats of 4 bits, over their largest.
    FP4 = tuple(sign * number / 12 for sign in (1, -1) for number in (0.0, 0.0625, 8, 12, 4, 6, 2, 3))

    def array(self) -> Array:
        return np.array(self.value, np.float32)

    def __str__(self) -> str:
        return self.name


@frozen
class Dequantize(Affine):
    """(x - zero point) scale, in the scale's type. With a codebook, x holds codes, and the zero point is 0."""

    codebook: Codebook | None = None

    def infer(self, x: TensorType, scale: TensorType, zero_point: TensorType) -> TensorType:
        same_dtype(x, zero_point)
        require(not self.codebook or bool(self.block), "a codebook needs blocks")
        self.check(x, scale, zero_point)
        return x.with_dtype(scale.dtype)


@frozen
class FakeQuantize(Elementwise):
    """OpenVINO's: round x to `levels` steps of one range, and map these onto another.

    Operands: x, input low, input high, output low and output high. A pass turns it into Quantize and Dequantize.
    """

    levels: int

    def infer(self, x: TensorType, *bounds: TensorType) -> TensorType:
        check_float(x)
        require(len(bounds) == 4 and self.levels >= 2, "there must be four bounds and at least two levels")
        return TensorType(same_dtype(x, *bounds), broadcast(x.shape, *(bound.shape for bound in bounds)))


@frozen
class Quantization:
    """The constant parameters of one tensor: one scale and zero point, or one for each position along `axis`."""

    dtype: DType
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None

    @staticmethod
    def of(dtype: DType, scale: ArrayLike, zero_point: ArrayLike, axis: int | None = None) -> Quantization:
        """Scales are rounded to float32, as files hold them."""
        scales, zero_points = np.broadcast_arrays(np.asarray(scale, np.float32), np.asarray(zero_point, np.int64))
        return Quantization(dtype, tuple(scales.ravel().tolist()), tuple(zero_points.ravel().tolist()), axis)

    def arrays(self) -> tuple[Array, Array]:
        """The scale and the zero point as operands of Quantize and Dequantize."""
        shape = () if self.axis is None else (-1,)
        scale, zero_point = np.array(self.scales, np.float32), np.array(self.zero_points, self.dtype.numpy)
        return scale.reshape(shape), zero_point.reshape(shape)


class Identity(Unary):
    """x. It stands only inside Fused, which then changes the scale, the zero point or the integer type."""


@frozen
class Fused(Op):
    """An integer kernel: Dequantize, `op`, an optional activation and Quantize, in one.

    An operand or result whose parameters are None is taken or given as it is: sizes, indices, or the float
    activations of a kernel that has only its weights quantized. The activation is Relu or Clip, and a layer's
    integer bias has the input's scale times the weights'.
    """

    op: Op
    inputs: tuple[Quantization | None, ...]
    outputs: tuple[Quantization | None, ...]
    activation: Op | None = None

    @property
    def name(self) -> str:
        return "Requantize" if isinstance(self.op, Identity) else f"Quantized{self.op.name}"

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        require(len(operands) == len(self.inputs), "each operand needs its quantization")
        require(all(q is None or q.dtype is x.dtype for x, q in zip(operands, self.inputs)), "the types differ")
        real = self.op.infer(*(x.with_dtype(DType.FLOAT32) if q else x for x, q in zip(operands, self.inputs)))
        results = (real,) if isinstance(real, TensorType) else real
        return tuple(y.with_dtype(q.dtype) if q else y for y, q in zip(results, self.outputs, strict=True))

    def multiply_adds(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return self.op.multiply_adds(inputs, outputs)

"""Convolutions and pools, with any number of spatial axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from nnferry.errors import InvalidModelError
from nnferry.ir.dims import Dim, product
from nnferry.ir.op import Spatial, check_rank, require, same_dtype
from nnferry.ir.ops.window import Padding, Window
from nnferry.ir.types import DType, TensorType, differ, unify
from nnferry.support.records import frozen


@frozen
class Filtering(Spatial):
    """Operands: x, filters, and optionally a bias vector.

    The filters are laid out like x, with output channels for the batch and a group's input channels for the
    channels: OIHW beside NCHW, and OHWI beside NHWC. That holds for ConvTranspose too.
    """

    window: Window
    groups: int = 1

    laid_out = 2

    def spatial_sizes(self, sizes: Sequence[Dim]) -> tuple[Dim, ...]:
        raise NotImplementedError

    def infer(self, x: TensorType, filters: TensorType, bias: TensorType | None = None) -> TensorType:
        return self._result(x, filters, bias)

    # A network repeats a few shapes, and a conversion builds each node several times.
    @functools.lru_cache(maxsize=256)  # noqa: B019
    def _result(self, x: TensorType, filters: TensorType, bias: TensorType | None) -> TensorType:
        same_dtype(x, filters, bias)
        check_rank(x, self.window.rank + 2, "the input")
        check_rank(filters, x.rank, "the filter")
        batch, channels, sizes = self.layout.split(x.shape)
        outputs, depth, kernel = self.layout.split(filters.shape)
        require(self.groups >= 1, f"there are {self.groups} groups")
        if (
            differ(channels, depth * self.groups)
            or differ(outputs // self.groups * self.groups, outputs)
            or any(differ(a, b) for a, b in zip(kernel, self.window.kernel))
        ):
            raise InvalidModelError(f"the filter {filters} does not fit the input {x} in {self.groups} group(s)")
        if bias is not None:
            check_rank(bias, 1, "the bias")
            unify(bias.shape[0], outputs, "the length of the bias and the number of filters")
        return x.with_shape(self.layout.join(batch, outputs, self.spatial_sizes(sizes)))


class Conv(Filtering):
    """Cross-correlation, padded with zeros."""

    def spatial_sizes(self, sizes: Sequence[Dim]) -> tuple[Dim, ...]:
        return self.window.output_sizes(sizes)

    def multiply_adds(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return outputs[0].size * product(inputs[1].shape[1:])


class ConvTranspose(Filtering):
    """Input position i adds filter tap k to output position i stride + k dilation - padding before.

    The padding is explicit, and crops. A negative amount extends the result, as output padding does.
    """

    def spatial_sizes(self, sizes: Sequence[Dim]) -> tuple[Dim, ...]:
        window = self.window
        require(window.padding is Padding.EXPLICIT, "a transposed convolution needs explicit padding")
        return tuple(size - sum(pads) for size, pads in zip(window.spanned_sizes(sizes), window.pads))

    def multiply_adds(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return inputs[0].size * (inputs[1].shape[0] // self.groups) * math.prod(self.window.kernel)


@frozen
class Pool(Spatial):
    """One result for each window and channel."""

    window: Window

    def infer(self, x: TensorType) -> TensorType:
        check_rank(x, self.window.rank + 2, "the input")
        batch, channels, sizes = self.layout.split(x.shape)
        return x.with_shape(self.layout.join(batch, channels, self.window.output_sizes(sizes)))


class MaxPool(Pool):
    """The greatest element of each window. Padding never wins."""


@frozen
class AveragePool(Pool):
    """The mean of each window. What ceil rounding lets hang over the declared padding never counts."""

    counts_padding: bool = False


class ArgMaxPool(Pool):
    """Where MaxPool finds each result: the int64 row-major position among the spatial axes, the first on ties."""

    def infer(self, x: TensorType) -> TensorType:
        return super().infer(x).with_dtype(DType.INT64)

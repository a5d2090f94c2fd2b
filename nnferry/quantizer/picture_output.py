"""A model's result as a picture, so that a quantized model can be held against the float one in decibels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from nnferry.errors import Error
from nnferry.executor.scheduler import execute
from nnferry.images.colours import to_bytes, to_unit
from nnferry.images.preprocessing import Preprocessing
from nnferry.images.sizing import SizedModel
from nnferry.images.tiling import Size
from nnferry.ir import Array, Model
from nnferry.support.records import frozen

# Layers are ranked on a part of the picture with this side.
_CENTRE = 160


@frozen
class PictureOutput:
    model: Model  # in float
    sized: SizedModel
    preprocessing: Preprocessing

    def pixels(self, outputs: Sequence[Array]) -> Array:
        """The bytes that `run` would write."""
        return to_bytes(self._decoded(outputs))

    def run(self, model: Model, inputs: Sequence[Array]) -> Array:
        """Pixels in 0..1 that are not rounded, so that small errors show. The inputs may come from `centre_of`."""
        return np.nan_to_num(self._decoded(execute(model.graph, inputs))).clip(0, 1)

    def centre_of(self, inputs: list[Array]) -> list[Array]:
        """A smaller sample, if the graph takes one: the executor's kernels go by the sizes of their operands."""
        sized, (first, *_) = self.sized, self.sized.feeds
        whole = [inputs[first].shape[axis] for axis in sized.subject.axes]
        height, width = (min(side.rounded_up(_CENTRE), n) for side, n in zip(sized.sides, whole))
        if 3 * height * width > math.prod(whole) or self.model.states:
            return inputs
        top, left = (
            (n - part) // 2 // side.stride * side.stride for n, part, side in zip(whole, (height, width), sized.sides)
        )
        cropped = [self._cropped(index, array, (top, left), (height, width)) for index, array in enumerate(inputs)]
        expected = tuple(int(length * side.scale) - side.trim for side, length in zip(sized.sides, (height, width)))
        with suppress(Error):
            if self.run(self.model, cropped).shape[:2] == expected:
                return cropped
        return inputs

    def _cropped(self, index: int, array: Array, corner: Size, size: Size) -> Array:
        feed = self.sized.feeds.get(index)
        if feed is not None and feed.is_aligned:
            for axis, start, length in zip(feed.port.axes, feed.size_for(corner), feed.size_for(size)):
                array = array.take(range(start, start + length), axis)
        return array

    def _decoded(self, outputs: Sequence[Array]) -> Array:
        return self.sized.output.decode(outputs[self.sized.output_index], self.preprocessing)


def squared_error(pixels: Array, exact: Array) -> float:
    """The mean, with white at 1."""
    first, second = (x if x.dtype.kind == "f" else to_unit(x) for x in (pixels, exact))
    return float(np.square(first - second).mean(dtype=np.float64))


def decibels(squared_error: float) -> float:
    return -10 * math.log10(squared_error) if squared_error else math.inf
